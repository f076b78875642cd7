"""Calls that are worth making only together: some legs, and then a judge."""

import asyncio
import contextlib
from collections.abc import Iterator

from workflow_magics.budget.gate import Gate, Reservation
from workflow_magics.runtime.ambient import adjusted, ambient


class Panel:
    """Only once every leg has replayed or asked is it known how many children the panel needs."""

    def __init__(self, gate: Gate, legs: int) -> None:
        self._gate, self._absent, self._fresh = gate, legs, 0
        self._complete = asyncio.Event()
        self.first_call: int | None = None
        self.reservation = Reservation(0)

    def arrive(self, *, fresh: bool) -> None:
        if self._complete.is_set():  # the judge
            return
        self._absent -= 1
        self._fresh += fresh
        if not self._absent:
            if self._fresh:
                self.reservation = self._gate.reserve(self._fresh + 1)
            self._complete.set()

    async def muster(self) -> None:
        self.arrive(fresh=True)
        await self._complete.wait()


@contextlib.contextmanager
def panel(legs: int) -> Iterator[None]:
    gate = ambient().gate
    opened = Panel(gate, legs)
    try:
        with adjusted(panel=opened):
            yield
    finally:
        gate.release(opened.reservation)
