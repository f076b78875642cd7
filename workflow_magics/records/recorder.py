"""Records a live run's events: without keys, into its state, and to its journal."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable
from typing import cast

from workflow_magics.records.index import Index
from workflow_magics.records.index.live import while_live
from workflow_magics.records.index.samples import Samples
from workflow_magics.records.index.spool import Spool
from workflow_magics.records.journal import FSYNC_SECONDS, Journal, events
from workflow_magics.records.journal.keys import Keys
from workflow_magics.records.state import fold
from workflow_magics.records.store import Store, replace_text


class Recorder:
    """Keeps a run in memory alone, as a what-if needs. It has no samples to look up."""

    on_disk_error: Callable[[OSError], None]

    def __init__(self, start: events.RunStart, keys: Keys, index: Index | None = None) -> None:
        self.keys, self.state = keys, fold.begin(start)
        self.samples = Samples(cast(Index, index))
        self.observer: Callable[[events.Event], None] | None = None  # is given each event once the state has it

    def record(self, event: events.Event) -> None:
        fold.apply(self.state, self.keys.redact(event))
        if self.observer:
            self.observer(event)

    def close(self) -> None:
        """Does nothing, since memory holds no file."""


class DiskRecorder(Recorder):
    """Creates the run's folder, and holds its journal, its lock and the store's index until `close`.

    Each event is written as it happens, and an fsync follows within a second.
    """

    def __init__(self, start: events.RunStart, keys: Keys, store: Store, script: str) -> None:
        """Gives `start` its id and its time, which come with the folder."""
        self._loop = asyncio.get_running_loop()
        self._sync: asyncio.Handle | None = None
        self._writable = True
        with contextlib.ExitStack() as held:
            try:
                store.prepare()
                self._index = held.enter_context(contextlib.closing(Index(store, on_read=self._release_index_soon)))
                self.folder, started_at = store.new_folder()
                held.enter_context(self.folder.lock())
                self._script = keys.redact(script)
                replace_text(self.folder.script, self._script)
                self._journal = held.enter_context(contextlib.closing(Journal(self.folder.journal)))
                start.id, start.started_at = self.folder.id, started_at.isoformat()
                self._journal.write(keys.redact(start))
            except (OSError, sqlite3.Error) as error:
                raise store.refusal(error) from None
            self._held = held.pop_all()
        super().__init__(start, keys, self._index)
        self._spool = self._held.enter_context(contextlib.closing(Spool(start.id, self.samples.unchanged)))
        self.state.calls.read_again, self.state.calls.on_drop = self.folder.calls, self._spool.add
        self._held.enter_context(while_live(self.folder.path, self.state, self._spool))

    def record(self, event: events.Event) -> None:
        """The state takes the event even if the disk does not, so that the answer is still in `Run.calls`."""
        super().record(event)
        self._sync = self._sync or self._loop.call_later(FSYNC_SECONDS, self._sync_now)
        if not self._writable:
            return
        try:
            self._journal.write(event)
        except OSError as error:
            self._writable = False  # anything after a torn line would make the whole journal unreadable
            self._disk_failed(error)
        if isinstance(event, events.RequestStart):
            self._on_disk(self._journal.check_in_place)

    def close(self) -> None:
        """Adds the run to the index, and lets go of its files."""
        if self._sync:
            self._sync.cancel()
        with contextlib.suppress(OSError), self._held as held:
            held.callback(self._remove_late_keys)
            held.callback(self._journal.sync)
            self._index.add(self.state, self._spool)

    def _remove_late_keys(self) -> None:
        """Writes the script again if it holds a key that was only learnt as it ran."""
        if (script := self.keys.redact(self._script)) != self._script:
            replace_text(self.folder.script, script)

    def _release_index_soon(self) -> None:
        """Lets the lookups of one turn of the loop share a transaction, and no more, so that it blocks no writer."""
        if not self.state.end:
            self._loop.call_soon(self._index.release)

    def _sync_now(self) -> None:
        self._sync = None
        self._on_disk(self._journal.sync)
        self._on_disk(self._journal.check_in_place)

    def _on_disk(self, action: Callable[[], None]) -> None:
        try:
            action()
        except OSError as error:
            self._disk_failed(error)

    def _disk_failed(self, error: OSError) -> None:
        self.state.calls.stop_dropping()  # memory may be the only place that has them now
        self.on_disk_error(error)
