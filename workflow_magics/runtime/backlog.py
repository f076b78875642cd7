"""The calls that a huge fan-out has under way, which decide when more of its branches are worth beginning."""

import asyncio

STALL_SECONDS = 10


class Backlog:
    """Only calls count. So branches that wait for one another, or for anything else, never keep the rest out."""

    def __init__(self, limit: int) -> None:
        self._limit, self._calls = limit, 0
        self._progress = asyncio.Event()

    def call_began(self) -> None:
        self._calls += 1

    def call_ended(self) -> None:
        self._calls -= 1
        self._progress.set()

    async def room(self) -> None:
        """It always yields, so that the branches begun so far get to their calls."""
        await asyncio.sleep(0)
        while self._calls >= self._limit:
            self._progress.clear()
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    await self._progress.wait()
            except TimeoutError:  # a model or a tool may be waiting for a branch that has not begun
                self._limit *= 2
