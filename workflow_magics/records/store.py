"""Run folders on disk: naming, locking, finding and reading them."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from workflow_magics.records import events, fold, journal
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.state import RunState

# The start in UTC, down to the microsecond in hex, so that ids sort by age.
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{5}")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def script(self) -> Path:
        return self.path / "script.py"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def report(self) -> Path:
        return self.path / "outputs" / "README.md"

    def lock(self) -> FileLock:
        """Held for a run's life. The system frees it when the process dies, which is how a crash shows."""
        return FileLock(self.path / ".lock", thread_local=False)

    def is_live(self) -> bool:
        lock = self.lock()
        try:
            if Path(lock.lock_file).exists():
                with lock.acquire(blocking=False):
                    pass
        except Timeout:
            return True
        except OSError:  # a read-only copy
            pass
        return False

    def read(self) -> RunState:
        live = self.is_live()  # asked first, or a run that ends meanwhile would read as interrupted
        try:
            recorded = journal.read(self.journal)
            start = next(recorded, None)
            if not isinstance(start, events.RunStart):
                raise UnreadableJournal("its journal does not begin with run_start")
            state = fold.fold(start, recorded)
        except OSError as error:
            raise UnreadableJournal(f"{self.journal.name}: {error.strerror}") from error
        except LookupError as error:
            raise UnreadableJournal("its journal is missing lines") from error
        if state.end is None and not live:
            fold.interrupt(state)
        return state


@dataclass(frozen=True)
class Store:
    path: Path

    @property
    def index(self) -> Path:
        return self.path / ".index.sqlite"

    def prepare(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # Only in a folder of our own: `--store .` must not hide a user's project from git.
        if not self.index.exists() and len(os.listdir(self.path)) == len(self.run_ids()):  # noqa: PTH208
            (self.path / ".gitignore").write_text("*\n")

    def run_ids(self) -> list[str]:
        """Oldest first."""
        names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208
        return sorted(filter(_RUN_ID.fullmatch, names))

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.path / run_id)

    def new_folder(self) -> tuple[RunFolder, datetime]:
        now = datetime.now(UTC)
        while True:
            folder = self.folder(f"{now:%Y%m%d-%H%M%S}-{now.microsecond:05x}")
            try:
                folder.path.mkdir()
            except FileExistsError:
                now += timedelta(microseconds=1)
            else:
                return folder, now
