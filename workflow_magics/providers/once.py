"""Slow preparation that many calls wait for."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Callers go on in the order that they came, which is the order in which a cap lets them spend."""

    def __init__(self, begin: Callable[[], "asyncio.Future[T]"]) -> None:
        self._begin = begin
        self._result: asyncio.Future[T] | None = None
        self._line = asyncio.Lock()

    async def __call__(self) -> T:
        async with self._line:
            self._result = self._result or self._begin()
            return await asyncio.shield(self._result)


def in_a_thread(work: Callable[[], T]) -> Once[T]:
    return Once(lambda: asyncio.get_running_loop().run_in_executor(None, work))
