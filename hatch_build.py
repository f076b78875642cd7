"""Builds the Lab extension into the package. Without Node, the package is built without it."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXTENSION = Path(__file__).parent / "labextension"
BUILT = EXTENSION / "built"
STAMP = EXTENSION / ".built-from"
SOURCES = ("package*.json", "tsconfig.json", "schema/*", "src/*", "style/*")


class LabExtension(BuildHookInterface):
    def initialize(self, version, build_data):
        try:
            build()
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"Leaving out the JupyterLab extension, which needs Node 20.19 or later: {error}")
            return
        if self.target_name == "sdist":  # so that a wheel can be made from it without Node
            build_data["artifacts"] += ["/labextension/built", "/labextension/.built-from"]
        else:
            build_data["shared_data"][str(BUILT)] = "share/jupyter/labextensions/workflow-magics"


def build():
    """Only what is out of date. By content, since an archive does not keep files' times."""
    sources = digest()
    if BUILT.is_dir() and STAMP.exists() and STAMP.read_text() == sources:
        return
    install_tools()
    STAMP.unlink(missing_ok=True)
    npm("run", "build")
    STAMP.write_text(sources)


def install_tools():
    installed = EXTENSION / "node_modules" / ".package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (EXTENSION / "package-lock.json").stat().st_mtime:
        npm("ci")


def npm(*words):
    subprocess.run([shutil.which("npm") or "npm", *words], cwd=EXTENSION, stdin=subprocess.DEVNULL, check=True)


def digest():
    paths = sorted(path for pattern in SOURCES for path in EXTENSION.glob(pattern) if path.is_file())
    return hashlib.sha256(b"\0".join(path.name.encode() + path.read_bytes() for path in paths)).hexdigest()
