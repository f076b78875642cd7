"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import selectors
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise RuntimeError("every task of the playback is waiting, and no timer is set")
        self.now += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self) -> float:
        return self._jumping.now


def virtually(main: Callable[[], Awaitable[T]]) -> T:
    """Runs `main` on a virtual clock and gives its result. It uses a thread, as a kernel's loop runs in this one."""

    async def awaited() -> T:
        return await main()

    def run() -> T:
        with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
            return runner.run(awaited())

    pool = ThreadPoolExecutor(1, "workflow what-if")
    try:
        return pool.submit(run).result()
    finally:
        pool.shutdown(wait=False)
