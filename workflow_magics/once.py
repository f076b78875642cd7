"""Work that passes between a loop and other threads, such as slow preparation that is done once."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from workflow_magics import collector

T = TypeVar("T")


class Once(Generic[T]):
    """Does slow preparation once. Callers go on in the order that they came, in which a cap then lets them spend."""

    def __init__(self, begin: Callable[[], "asyncio.Future[T]"]) -> None:
        self._begin = begin
        self._result: asyncio.Future[T] | None = None
        self._waiting = 0

    async def __call__(self) -> T:
        result = self._result = self._result or self._begin()
        if self._waiting or not result.done():  # a newcomer stays behind those that are about to wake
            self._waiting += 1
            try:
                await asyncio.wait([result])
            finally:
                self._waiting -= 1
        return result.result()


def in_a_thread(work: Callable[[], T]) -> Once[T]:
    work = collector.relaxed()(work)  # it is mostly imports, of whose time collections would take a sixth
    # It is for all its callers, so it takes no context from the first, whose own threads may be waiting for it.
    return Once(lambda: contextvars.Context().run(asyncio.get_running_loop().run_in_executor, None, work))


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: Any) -> None:
    """Has a loop call back soon, from any thread, unless it has closed."""
    schedule = loop.call_soon if loop is running_loop() else loop.call_soon_threadsafe
    with contextlib.suppress(RuntimeError):
        schedule(callback, *arguments)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
