"""Takes down a live run's events."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import cast

from workflow_magics.records import events
from workflow_magics.records.index import Index
from workflow_magics.records.journal import FSYNC_SECONDS
from workflow_magics.records.recorder import Recorder
from workflow_magics.records.replay.samples import Samples
from workflow_magics.records.state import RunState, fold
from workflow_magics.records.store import RunFolder
from workflow_magics.runtime import cancel_requests


class Scribe:
    """In memory alone, as a what-if needs. It has no folder, and nothing may be looked up in its samples."""

    folder: RunFolder
    replays = False

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._samples = Samples(cast(Index, None))

    @property
    def samples(self) -> Samples:
        return self._samples

    def open(self, on_disk_error: Callable[[OSError], None], on_cancel_request: Callable[[str], None]) -> None:
        """Neither can happen in memory."""

    def record(self, event: events.Event) -> None:
        fold.apply(self.state, event)

    def close(self) -> None:
        """It holds nothing."""


class DiskScribe(Scribe):
    """What happens in one turn of the loop shares a write and a read of the index. An fsync follows within a second."""

    replays = True

    def __init__(self, recorder: Recorder) -> None:
        self.state, self.folder, self._recorder = recorder.state, recorder.folder, recorder
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.Handle | None = None
        self._sync: asyncio.Handle | None = None

    @property
    def samples(self) -> Samples:
        self._pause_soon()
        return self._recorder.samples

    def open(self, on_disk_error: Callable[[OSError], None], on_cancel_request: Callable[[str], None]) -> None:
        self._on_disk_error = on_disk_error
        self._stop_watching = cancel_requests.watch(self.folder, on_cancel_request)

    def record(self, event: events.Event) -> None:
        try:
            self._recorder.record(event)
        except OSError as error:
            self._on_disk_error(error)
        self._pause_soon()

    def close(self) -> None:
        self._stop_watching()
        for pending in filter(None, (self._pause, self._sync)):
            pending.cancel()
        with contextlib.suppress(OSError):
            self._recorder.close()

    def _pause_soon(self) -> None:
        if self._pause is None and not self.state.end:
            self._pause = self._loop.call_soon(self._paused)

    def _paused(self) -> None:
        self._pause = None
        self._sync = self._sync or self._loop.call_later(FSYNC_SECONDS, self._synced)
        self._try(self._recorder.pause)

    def _synced(self) -> None:
        self._sync = None
        self._try(self._recorder.sync)

    def _try(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError as error:
            self._on_disk_error(error)
