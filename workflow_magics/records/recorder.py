"""A live run's hold on its folder: journal, state, lock and index, opened and closed together."""

import contextlib
import sqlite3
from collections.abc import Callable
from datetime import datetime

from workflow_magics.records import events
from workflow_magics.records.index import Index
from workflow_magics.records.journal import Journal
from workflow_magics.records.replay.samples import Samples
from workflow_magics.records.state import fold
from workflow_magics.records.store import Store


class Recorder:
    def __init__(self, store: Store, script: str, opening: Callable[[str, datetime], events.RunStart]) -> None:
        with contextlib.ExitStack() as held:
            try:
                store.prepare()
                self._index = held.enter_context(contextlib.closing(Index(store)))
                self.folder, started_at = store.new_folder()
                held.enter_context(self.folder.lock())
                self.folder.script.write_text(script, encoding="utf-8", errors="backslashreplace")
                self._journal = held.enter_context(contextlib.closing(Journal(self.folder.journal)))
                start = opening(self.folder.id, started_at)
                self._journal.write(start)
            except (OSError, sqlite3.Error) as error:
                raise store.refusal(error) from None
            self._held = held.pop_all()
        self.state = fold.begin(start)
        self.samples = Samples(self._index)
        self._writable = True

    def record(self, event: events.Event) -> None:
        """The state takes the event even if the disk does not, so that the answer is still in `Run.calls`."""
        fold.apply(self.state, event)
        if self._writable:
            self._journal.add(event)
            if not _can_wait(event):
                self._flush()

    def pause(self) -> None:
        """After a burst of events and lookups, which share one write and one read of the index."""
        self._index.release()
        self._flush()

    def sync(self) -> None:
        self._flush()
        self._journal.sync()

    def _flush(self) -> None:
        try:
            self._journal.flush()
        except OSError:
            self._writable = False  # anything after a torn line would make the whole journal unreadable
            raise

    def close(self) -> None:
        with self._held:
            self._index.add(self.state, self.samples.unchanged)
            self.sync()


def _can_wait(event: events.Event) -> bool:
    """For the end of this turn of the loop. Nothing was paid for it, or is about to be before another event."""
    if isinstance(event, events.AgentEnd):
        return event.replayed is not None
    return isinstance(event, (events.AgentQueued, events.AgentStart))
