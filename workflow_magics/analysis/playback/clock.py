"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import selectors
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# Set by whoever waits for playbacks, once they are no longer wanted.
UNWANTED: ContextVar[threading.Event] = ContextVar("unwanted")


class _Jumping(selectors.SelectSelector):
    def __init__(self, unwanted: threading.Event) -> None:
        super().__init__()
        self.now, self._unwanted = 0.0, unwanted
        self.cancel: Callable[[], object] | None = None

    def select(self, timeout: float | None = None) -> list[Any]:
        if self._unwanted.is_set() and (cancel := self.cancel):
            self.cancel = None
            cancel()
        elif timeout is None:
            raise RuntimeError("every task of the playback is waiting, and no timer is set")
        else:
            self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, jumping: _Jumping) -> None:
        self._jumping = jumping
        super().__init__(jumping)

    def time(self) -> float:
        return self._jumping.now


def virtually(main: Callable[[], Awaitable[T]]) -> T:
    """Runs `main` on a virtual clock and gives its result. It uses a thread, as a kernel's loop runs in this one.

    Once it is `UNWANTED`, it cancels `main` and raises `CancelledError`.
    """
    jumping = _Jumping(UNWANTED.get(threading.Event()))

    async def awaited() -> T:
        task = asyncio.ensure_future(main())
        jumping.cancel = task.cancel
        try:
            return await task
        except asyncio.CancelledError:
            raise CancelledError from None

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: _VirtualLoop(jumping)) as runner:
            return runner.run(awaited())

    with ThreadPoolExecutor(1, "workflow playback") as pool:
        return pool.submit(run).result()
