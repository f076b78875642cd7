"""The replay index: a SQLite cache of the journals, safe to delete at any time."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from workflow_magics.records.events import Original
from workflow_magics.records.journal import UnreadableJournal, encode
from workflow_magics.records.state import Call, RunState
from workflow_magics.records.store import Store

_LAYOUT = 1
_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, settled INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS samples (
    request TEXT, sample INTEGER, answered INTEGER, run TEXT, record TEXT, PRIMARY KEY (request, sample));
CREATE TABLE IF NOT EXISTS claims (
    request TEXT, branch TEXT, position TEXT, sample INTEGER, run TEXT,
    PRIMARY KEY (request, branch, position)) WITHOUT ROWID;
PRAGMA user_version = {_LAYOUT};
COMMIT;
"""
# An answer beats a failure, so a paid answer is never displaced by one. Between equals, the later run wins.
_ADD_SAMPLE = """
INSERT INTO samples VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET answered = excluded.answered, run = excluded.run, record = excluded.record
WHERE (excluded.answered, excluded.run) > (answered, run)
"""
_ADD_CLAIM = """
INSERT INTO claims VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET sample = excluded.sample, run = excluded.run WHERE excluded.run > run
"""


@dataclass(slots=True)
class Recorded:
    """How a sample last ended: with an answer, or with the `cause` of its failure."""

    original: Original
    answer: Any = None
    cause: str | None = None
    detail: str | None = None
    failures: int = 0


class Claim(NamedTuple):
    """The sample that a call at this branch and position last used."""

    branch: str
    position: str
    sample: int


class Index:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._db = self._connect()
        try:
            self._catch_up()
        except sqlite3.DatabaseError as error:
            self._rebuild(error)

    def lookup(self, request: str) -> tuple[dict[int, Recorded], list[Claim]]:
        """A request's samples by number, and the claims on them, latest last."""
        try:
            return self._lookup(request)
        except (sqlite3.DatabaseError, ValueError) as error:
            self._rebuild(error)
            return self._lookup(request)

    def add(self, state: RunState) -> None:
        """Failing is harmless: the next run finds this one missing, and reads its journal."""
        with contextlib.suppress(sqlite3.Error):
            self._add(state.start.id, state)

    def close(self) -> None:
        self._db.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._store.index, timeout=30)

    def _lookup(self, request: str) -> tuple[dict[int, Recorded], list[Claim]]:
        query = "SELECT branch, position, sample FROM claims WHERE request = ? ORDER BY run"
        claims = [Claim(*row) for row in self._db.execute(query, (request,))]
        if not claims:
            return {}, []
        rows = self._db.execute("SELECT sample, record FROM samples WHERE request = ? ORDER BY sample", (request,))
        return {sample: _adapter().validate_python(json.loads(record)) for sample, record in rows}, claims

    def _rebuild(self, error: Exception) -> None:
        self._db.close()
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise error  # in use is not damaged
        for suffix in ("", "-wal", "-shm"):
            self._store.index.with_name(self._store.index.name + suffix).unlink(missing_ok=True)
        self._db = self._connect()
        self._catch_up()

    def _catch_up(self) -> None:
        """Read the journals that are new, or were still being written: a crashed run's answers replay too."""
        self._db.execute("PRAGMA synchronous = OFF")  # the journals are the durable copy
        (layout,) = self._db.execute("PRAGMA user_version").fetchone()
        if layout == 0:
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(_TABLES)
        elif layout != _LAYOUT:
            raise sqlite3.DatabaseError("the index is another release's")
        settled = dict(self._db.execute("SELECT id, settled FROM runs"))
        present = self._store.run_ids()
        if settled.keys() - present:  # deleting a run's folder forgets its answers
            settled = {}
            self._db.executescript("BEGIN; DELETE FROM runs; DELETE FROM samples; DELETE FROM claims; COMMIT;")
        for run_id in present:
            if not settled.get(run_id):
                with contextlib.suppress(UnreadableJournal):
                    self._add(run_id, self._store.folder(run_id).read())

    def _add(self, run_id: str, state: RunState) -> None:
        claims = ((q.request, q.branch, q.position, q.sample, run_id) for q in (c.queued for c in state.calls))
        with self._db:
            self._db.executemany(_ADD_SAMPLE, _samples(run_id, state.calls))
            self._db.executemany(_ADD_CLAIM, claims)
            self._db.execute("REPLACE INTO runs VALUES (?, ?)", (run_id, state.status != "running"))


def _samples(run_id: str, calls: list[Call]) -> Iterator[tuple[str, int, bool, str, str]]:
    for call in calls:
        if call.status in ("completed", "failed"):
            original = call.original or Original(
                run=run_id, seconds=call.seconds, usage=call.usage, tool_calls=call.tool_calls
            )
            failures = call.queued.earlier_failures + call.attempts if call.status == "failed" else 0
            record = Recorded(original, call.answer, call.cause, call.detail, failures)
            yield call.queued.request, call.queued.sample, call.status == "completed", original.run, encode(record)


@functools.cache
def _adapter() -> TypeAdapter[Recorded]:
    return TypeAdapter(Recorded)
