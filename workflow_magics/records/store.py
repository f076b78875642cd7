"""Run folders on disk: naming, locking, finding and reading them."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from workflow_magics.errors import Refused
from workflow_magics.records import events, journal
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.state import RunState, fold

CANCEL_POLL_SECONDS = 0.2

# The start in UTC, down to the microsecond in hex, so that ids sort by age.
is_run_id = re.compile(r"\d{8}-\d{6}-[0-9a-f]{5}").fullmatch


def started_at(run_id: str) -> datetime:
    return datetime.strptime(run_id[:15], "%Y%m%d-%H%M%S").replace(microsecond=int(run_id[16:], 16), tzinfo=UTC)


def replace_text(path: Path, text: str) -> None:
    """A reader sees the whole file or none."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # also JSON's escape for a lone surrogate
    draft.replace(path)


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

    @property
    def _cancel_request(self) -> Path:
        return self.path / ".cancel"

    def request_cancel(self, reason: str | None = None) -> None:
        """Ask the process that runs it to stop."""
        replace_text(self._cancel_request, reason or "")

    def watch_for_cancel(self, cancel: Callable[[str], None]) -> Callable[[], None]:
        """Calls `cancel` with each request's reason, until the function that it gives is called.

        It polls in a thread, so that an idle run leaves its loop idle.
        """
        over = threading.Event()

        def poll() -> None:
            while not over.wait(CANCEL_POLL_SECONDS):
                with contextlib.suppress(OSError):
                    reason = self._cancel_request.read_text(encoding="utf-8", errors="replace")
                    self._cancel_request.unlink()
                    cancel(reason)

        threading.Thread(target=poll, name=f"workflow {self.id}", daemon=True).start()
        return over.set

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
        with self._events() as (start, rest):
            state = fold.fold(start, rest)
        if state.end is None and not live:
            fold.interrupt(state)
        return state

    def start(self) -> events.RunStart:
        with self._events() as (start, _):
            return start

    @contextlib.contextmanager
    def _events(self) -> Iterator[tuple[events.RunStart, Iterator[events.Event]]]:
        try:
            with self.journal.open("rb") as lines:
                recorded = journal.decode(lines)
                start = next(recorded, None)
                if not isinstance(start, events.RunStart):
                    raise UnreadableJournal("its journal does not begin with run_start")
                yield start, recorded
        except OSError as error:
            raise UnreadableJournal(f"{self.journal.name}: {error.strerror}") from error
        except LookupError as error:
            raise UnreadableJournal("its journal is missing lines") from error


@dataclass(frozen=True)
class Store:
    path: Path

    @property
    def index(self) -> Path:
        return self.path / ".index.sqlite"

    def prepare(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        # Only in a folder of our own: `--store .` must not hide a user's project from git.
        if not self.index.exists() and all(map(is_run_id, self._names())):
            (self.path / ".gitignore").write_text("*\n")

    def refusal(self, error: Exception) -> Refused:
        return Refused(f"cannot keep records in {self.path}: {error}. Choose another folder with --store.")

    def run_ids(self) -> list[str]:
        """Oldest first."""
        return sorted(filter(is_run_id, self._names()))

    def _names(self) -> list[str]:
        return os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208 (a Path for each is slow)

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
