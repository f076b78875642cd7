"""The package as users install it: from a wheel or a git URL, and used outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import required

ROOT = Path(__file__).parents[1]


def command(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    command(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the files as they are now, committed or not."""
    git = required("git")
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", "build", "*_cache", "workflow-runs"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], [*identity, "commit", "--message", "Snapshot"]):
        command(git, *step, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_quickstart(source, workspace):
    site = workspace / "site"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    command(sys.executable, "-m", "pip", "install", *offline, "--target", site, source(workspace / "source"))
    environment = os.environ | {"PYTHONPATH": str(site)}
    imported = command(sys.executable, "-c", "import workflow_magics; print(workflow_magics.__file__)", env=environment)
    assert Path(imported.strip()).with_name("py.typed") == next(site.rglob("py.typed"))

    notebooks = ROOT / "notebooks"
    report = command(sys.executable, notebooks / "execute.py", notebooks / "quickstart.ipynb", env=environment)
    assert report.startswith("# code-review: completed")
    assert "1 fresh, 12 replayed" in report
