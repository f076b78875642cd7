"""The one gate that every fresh child passes: width, agent cap and deadline."""

import asyncio
import heapq
import itertools

from workflow_magics.budget.axes import Budget

Rank = tuple[int, ...]


class GateClosed(Exception):
    """No child will start again. `axis` is the budget that said so, or `None` if the run is over."""

    def __init__(self, axis: str | None) -> None:
        self.axis = axis


class Gate:
    def __init__(self, budget: Budget) -> None:
        self._loop = asyncio.get_running_loop()
        self._free_slots = budget.concurrency
        self._agents_left = budget.total_agents
        self._deadline = self._loop.time() + budget.runtime_ms / 1000 if budget.runtime_ms else None
        self._waiting: list[tuple[Rank, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._closed = False
        self._axis: str | None = None

    async def enter(self, rank: Rank) -> None:
        """Take a slot and charge one child. A caller that is cancelled or refused is charged nothing.

        The lowest rank goes first, so that early branches finish before later ones begin.
        """
        if self._closed:
            raise GateClosed(self._axis)
        if self._free_slots:
            self._free_slots -= 1
        else:
            await self._wait_for_slot(rank)
        # No await between here and the caller's start, so the charge is for a child that really starts.
        if axis := self._exhausted_axis():
            self.close(axis)
        if self._closed:
            raise GateClosed(self._axis)
        if self._agents_left is not None:
            self._agents_left -= 1

    def leave(self) -> None:
        while self._waiting:
            _, _, turn = heapq.heappop(self._waiting)
            if not turn.done():
                turn.set_result(None)
                return
        self._free_slots += 1

    def close(self, axis: str | None = None) -> None:
        """Refuse everyone who waits or comes later. The first reason stands."""
        if not self._closed:
            self._closed, self._axis = True, axis
            while self._waiting:
                self.leave()

    async def _wait_for_slot(self, rank: Rank) -> None:
        turn: asyncio.Future[None] = self._loop.create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # the slot arrived together with the cancellation
                self.leave()
            raise

    def _exhausted_axis(self) -> str | None:
        if self._deadline is not None and self._loop.time() >= self._deadline:
            return "runtimeMs"
        return "totalAgents" if self._agents_left == 0 else None
