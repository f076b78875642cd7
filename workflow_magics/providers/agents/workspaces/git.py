"""Runs git. Everything here blocks, so it is called in a thread."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

# Set inside a git hook, where they would turn our commands, and an agent's, on the user's own repository.
REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
_AS_BYTES = "* -text -filter -ident -working-tree-encoding"


class GitFailed(OSError):
    """Its message is what git printed."""


@dataclass(frozen=True, slots=True)
class Git:
    """Runs git in one folder, with some further environment variables."""

    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *words: str | Path, given: bytes = b"", check: bool = True) -> bytes:
        environment = {name: value for name, value in os.environ.items() if name not in REDIRECTS}
        try:
            done = subprocess.run(
                ["git", "-C", self.folder, "-c", "core.fsmonitor=false", *words],
                input=given,
                capture_output=True,
                check=False,
                env=environment | dict(self.variables),
                start_new_session=True,  # or the kernel's interrupt would reach it
            )
        except FileNotFoundError:
            raise GitFailed("git is not installed") from None
        if check and done.returncode:
            raise GitFailed(done.stderr.decode(errors="replace").strip())
        return done.stdout

    def path(self, name: str) -> Path:
        """Gives the place of one of the repository's own files, such as `objects`."""
        return self.folder / os.fsdecode(self("rev-parse", "--git-path", name).rstrip(b"\n"))

    def private(self, repository: Path, *options: str) -> "Git":
        """Makes a repository elsewhere for the same files. It takes them byte for byte, whatever their attributes."""
        self("init", "--quiet", "--bare", "--template=", *options, repository)
        (repository / "info").mkdir()
        (repository / "info/attributes").write_text(f"{_AS_BYTES} !diff\n")
        return Git(self.folder, {**self.variables, "GIT_DIR": str(repository), "GIT_WORK_TREE": "."})


def root_of(folder: Path) -> Path | None:
    """Gives the top of the git repository that this folder is part of. One that git ignores is part of none."""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    ignored = (
        root not in (None, folder) and Git(folder)("check-ignore", ".", check=False) and not Git(folder)("ls-files")
    )
    return None if ignored else root
