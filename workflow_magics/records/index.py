"""The replay index: a SQLite cache of the journals, safe to delete at any time."""

import contextlib
import itertools
import json
import sqlite3
from collections.abc import Callable, Container
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from workflow_magics.records import events, fold, index_rows, journal
from workflow_magics.records.index_rows import LAYOUT, TABLES, Recorded, unpacked
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.state import RunState
from workflow_magics.records.store import RunFolder, Store, is_run_id

__all__ = ["Claim", "Index", "Recorded", "salvaged"]

T = TypeVar("T")

# One prompt can have been asked in any number of ways, and a lookup must not slow down with them.
_ASKED = """
SELECT * FROM (SELECT key, setup FROM prompts WHERE prompt = ?1 AND key = ?2 LIMIT 32) UNION ALL
SELECT * FROM (SELECT key, setup FROM prompts WHERE prompt = ?1 LIMIT 8)
"""


class Claim(NamedTuple):
    """The sample that a call at this branch and position last used."""

    branch: str
    position: str
    sample: int


class Index:
    def __init__(self, store: Store) -> None:
        self._store = store
        # SQLite does not wait for its turn to create a database, and knows nothing of deleting one.
        self._turn = FileLock(store.index.with_suffix(".lock"))
        with self._turn:
            self._db = self._connect()
            try:
                self._catch_up()
            except sqlite3.DatabaseError as error:
                self._rebuild(error)

    def claims(self, request: str) -> list[Claim]:
        """Latest last. A request with none has no samples."""
        return self._select(Claim, "branch, position, sample FROM claims WHERE request = ? ORDER BY run", request)

    def samples(self, request: str) -> dict[int, Recorded]:
        return dict(self._select(_sample, "sample, record FROM samples WHERE request = ? ORDER BY sample", request))

    def winners(self, request: str, position: str) -> list[int]:
        query = "winner FROM winners WHERE request = ? ORDER BY position = ? DESC, run DESC"
        return list(dict.fromkeys(self._select(int, query, request, position)))

    def asked(self, prompt: int, key: int) -> list[tuple[int, str]]:
        """Some of the keys and setups that this prompt has had. Those with this key come first."""
        return self._select(lambda *row: row, f"* FROM ({_ASKED})", prompt, key)

    def setup(self, setup_id: str) -> tuple[dict[str, str], str] | None:
        """Its parts, and the latest run that used it."""
        query = "parts, run FROM setups WHERE id = ?"
        return next(iter(self._select(lambda parts, run: (json.loads(parts), run), query, setup_id)), None)

    def latest_setups(self, most: int) -> list[str]:
        return self._select(str, "id FROM setups ORDER BY run DESC LIMIT ?", most)

    def release(self) -> None:
        """Lookups share one read transaction until this is called, since beginning one costs more than a lookup."""
        with contextlib.suppress(sqlite3.Error):
            self._db.rollback()

    def add(self, state: RunState, unchanged: Container[str]) -> None:
        """Failing is harmless: the next run finds this one missing, and reads its journal."""
        self.release()
        if state.end:
            with contextlib.suppress(sqlite3.Error), self._db:
                self._add(state.start.id, state, unchanged=unchanged)

    def scrub(self) -> bool:
        """Clear the text of forgotten answers out of the files. False if a reader in another process prevented it."""
        self._db.execute("VACUUM")
        busy, *_ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    def close(self) -> None:
        self._db.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._store.index, timeout=30)

    def _select(self, convert: Callable[..., T], query: str, *values: Any) -> list[T]:
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")
            return [convert(*row) for row in self._db.execute(f"SELECT {query}", values)]
        except (sqlite3.DatabaseError, ValueError) as error:
            with self._turn:
                self._rebuild(error)
            return [convert(*row) for row in self._db.execute(f"SELECT {query}", values)]

    def _rebuild(self, error: Exception) -> None:
        self._db.close()
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise error  # in use is not damaged
        for suffix in ("", "-wal", "-shm"):
            self._store.index.with_name(self._store.index.name + suffix).unlink(missing_ok=True)
        self._db = self._connect()
        self._catch_up()

    def _catch_up(self) -> None:
        """Read the journals that are new, or have grown: a crashed run's answers replay too."""
        self._db.execute("PRAGMA synchronous = OFF")  # the journals are the durable copy
        (layout,) = self._db.execute("PRAGMA user_version").fetchone()
        if layout == 0:
            tables = "".join(f"CREATE TABLE IF NOT EXISTS {name} {columns};" for name, columns in TABLES.items())
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.executescript(f"BEGIN IMMEDIATE; {tables} PRAGMA user_version = {LAYOUT}; COMMIT;")
        elif layout != LAYOUT:
            raise sqlite3.DatabaseError("the index is another release's")
        # Every run starts with this, so the runs that have ended are only ever handled in bulk.
        (listed,) = self._db.execute("SELECT group_concat(id, ' ') FROM runs WHERE stamp IS NULL").fetchone()
        ended = set((listed or "").split())
        stamps = dict(self._db.execute("SELECT id, stamp FROM runs WHERE stamp IS NOT NULL"))
        present = self._store.names()
        # One transaction, so that a live run never finds the index emptied and pays for what it had.
        with self._db:
            if not (ended <= present and stamps.keys() <= present):  # deleting a run's folder forgets its answers
                ended, stamps = set(), {}
                for table in TABLES:
                    self._db.execute(f"DELETE FROM {table}")
            for run_id in sorted(filter(is_run_id, present - ended)):
                folder = self._store.folder(run_id)
                if (stamp := _stamp(folder)) != stamps.get(run_id):
                    self._add(run_id, salvaged(folder), stamp)

    def _add(
        self, run_id: str, state: RunState | None, stamp: str | None = None, unchanged: Container[str] | None = None
    ) -> None:
        if state and not state.start.dry_run:
            for statement, rows in index_rows.rows(run_id, state, unchanged):
                self._db.executemany(statement, rows)
        self._db.execute("REPLACE INTO runs VALUES (?, ?)", (run_id, None if state and state.end else stamp))


def salvaged(folder: RunFolder, most_events: int | None = None) -> RunState | None:
    """A run as far as its journal can be read. What was paid for before a damaged line is still good."""
    state = None
    with contextlib.suppress(UnreadableJournal, OSError, LookupError):
        recorded = journal.read(folder.journal)
        if isinstance(start := next(recorded, None), events.RunStart):
            state = fold.begin(start)
            for event in itertools.islice(recorded, most_events):
                fold.apply(state, event)
    return state


def _stamp(folder: RunFolder) -> str:
    try:
        status = folder.journal.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_ctime_ns}"


def _sample(number: int, record: bytes) -> tuple[int, Recorded]:
    return number, unpacked(Recorded, record)
