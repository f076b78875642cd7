"""The package as users get it: a wheel, made by way of the sdist, and installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from tests.support import ROOT
from tests.support.programs import required

EXTENSION = Path("share", "jupyter", "labextensions", "workflow-magics")


def command(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, site, **options):
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check")
    command(sys.executable, "-m", "pip", "install", *offline, "--no-compile", "--target", site, source, **options)


def installed(tmp_path_factory):
    """Made once for all of pytest's workers. The extension is built again only if its sources have changed."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "wheel"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "site").exists():
            shutil.rmtree(folder, ignore_errors=True)
            command(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
            install(next(folder.glob("*.whl")), folder / "site")
    return folder / "site"


def with_extension(tmp_path_factory):
    """The same, for a test that is skipped where there is no Node that can build the extension."""
    required("npm")
    version = command(required("node"), "--version").strip()
    if tuple(map(int, re.findall(r"\d+", version))) < (20, 19):
        required(f"Node 20.19 or later (this is {version})")
    return installed(tmp_path_factory)
