"""One child's timeout, which stands still while we are the ones who keep it waiting."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

STALL_SECONDS = 0.05
CATCH_UP_SECONDS = 1.0


class Countdown:
    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._loop, self._expire = asyncio.get_running_loop(), expire
        self._timer: asyncio.TimerHandle | None = None
        self._start(seconds)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        left = self._timer.when() - self._loop.time() if self._timer else None
        self.cancel()
        yield  # an exception ends the child, so nothing is left to time
        if left is not None:
            self._start(left)

    def _start(self, seconds: float) -> None:
        due = self._loop.time() + seconds
        self._timer = self._loop.call_at(due, self._time_is_up, due)

    def _time_is_up(self, due: float) -> None:
        """If other code kept the loop busy, the answer may have come in time and be lying unread."""
        if (late := self._loop.time() - due) > STALL_SECONDS:
            self._timer = self._loop.call_later(min(late, CATCH_UP_SECONDS), self._expire)
        else:
            self._timer = None
            self._expire()
