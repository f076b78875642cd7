"""A run in another process, kept current by reading only what its journal has gained."""

from collections.abc import Iterable, Iterator

from workflow_magics.records import events, journal
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.state import RunState, fold
from workflow_magics.records.store import RunFolder


class Follower:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._forget()

    def read(self) -> RunState:
        """What `RunFolder.read` would give, but the same object each time, brought up to date."""
        if self._state and self._state.status != "running":
            return self._state
        try:
            return self._catch_up()
        except (UnreadableJournal, OSError, LookupError):
            self._forget()  # half of an event may have been applied
            return self._folder.read()  # which says what is wrong

    def _forget(self) -> None:
        self._state: RunState | None = None
        self._offset = 0

    def _catch_up(self) -> RunState:
        live = self._folder.is_live()  # asked first, or a run that ends meanwhile would read as interrupted
        with self._folder.journal.open("rb") as file:
            file.seek(self._offset)
            recorded = journal.decode(self._whole(file) if live else file)
            if self._state is None:
                start = next(recorded, None)
                if not isinstance(start, events.RunStart):
                    raise UnreadableJournal
                self._state = fold.begin(start)
            for event in recorded:
                fold.apply(self._state, event)
        if self._state.end is None and not live:
            fold.interrupt(self._state)
        return self._state

    def _whole(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """A line that is still being written is left for the next time."""
        for line in lines:
            if not line.endswith(b"\n"):
                return
            self._offset += len(line)
            yield line
