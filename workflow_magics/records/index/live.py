"""Gives the index what this thread's live runs have bought, so that a run's start need not read their journals."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

from workflow_magics.records.index.rows import Rows, of_run
from workflow_magics.records.index.spool import Spool
from workflow_magics.records.state import RunState

_LIVE: dict[tuple[int, Path], "LiveRun"] = {}


class LiveRun:
    """Knows which of a run's calls are new, or may have changed, since the index last took its rows."""

    def __init__(self, state: RunState, spool: Spool) -> None:
        self.state, self._spool = state, spool
        self._known = 0  # calls
        self._unanswered: set[int] = set()  # among those
        self._spooled: dict[str, int] = {}

    def new_rows(self, *, from_the_start: bool) -> Iterator[Rows]:
        """Yields the statements and rows that the index lacks. Raises `sqlite3.Error`."""
        if from_the_start:
            self._known, self._spooled = 0, {}
        calls = self.state.calls.in_memory()
        changed = (call for call in calls if call.queued.call >= self._known or call.queued.call in self._unanswered)
        yield from self._spool.rows(after=self._spooled)
        yield from of_run(self._spool.run_id, self.state, changed, self._spool.unchanged)

    def indexed(self) -> None:
        """Notes that the index has committed those rows."""
        self._known, self._spooled = len(self.state.calls), dict(self._spool.written)
        self._unanswered = {call.queued.call for call in self.state.calls.in_memory() if call.status != "completed"}


@contextlib.contextmanager
def while_live(folder: Path, state: RunState, spool: Spool) -> Iterator[None]:
    """Lets `find_live` give this run, within the block."""
    _LIVE[key := (threading.get_ident(), folder)] = LiveRun(state, spool)
    try:
        yield
    finally:
        del _LIVE[key]


def find_live(folder: Path) -> LiveRun | None:
    """Gives the run in that folder if it is live in this thread. In another, it could change while it was read."""
    return _LIVE.get((threading.get_ident(), folder))
