"""One child's dealings with its pool: its requests as the pace counts them, and the slot that it lends as it waits."""

import asyncio
from collections.abc import Callable

from workflow_magics.budget.characters import estimated_tokens
from workflow_magics.budget.pacing.estimates import Request, Tokens
from workflow_magics.budget.usage import Bound
from workflow_magics.providers.base import Turn
from workflow_magics.records import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.specs.spec import CallSpec


class Pacing:
    """A child that lends its slot keeps its place in its pool and in any subflow, so only other pools gain by it."""

    request: Request  # its latest
    on_lend: Callable[[], None] | None = None  # gives back whatever else the child holds

    def __init__(self, branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
        self._run, self._pools, self._spec, self._queued = branch.run, branch.shared.pools, spec, queued
        self.pace, self.places = self._pools.of(spec.provider)
        self._in_flight = self._lent = False

    def is_clear(self, bound: Bound, output_limit: int | None) -> bool:
        """Makes the next `request`, and says whether it may leave without taking a turn."""
        size = bound.input_tokens or len(self._spec.prompt.text)
        self.request = Request(self._spec.provider.name, self._queued.kind, size, output_limit)
        return not self._lent and self.pace.is_clear(self.request)

    def leaving(self) -> None:
        self._in_flight = True
        self.pace.leaving(self.request)

    def ended(self, end: events.RequestEnd | None = None, turn: Turn | None = None) -> None:
        """Tells the pace how the request in flight ended, if there is one. With no `end`, it was abandoned."""
        if self._in_flight:
            self._in_flight = False
            self.pace.ended(self.request, self._used(end, turn) if end else None, turn.allowances if turn else None)

    def _used(self, end: events.RequestEnd, turn: Turn | None) -> Tokens | None:
        if (usage := end.usage) and usage.input_tokens is not None and usage.output_tokens is not None:
            return Tokens(usage.input_tokens, usage.output_tokens)
        if turn:
            return Tokens(estimated_tokens(self.request.size), estimated_tokens(len(str(turn.answer))))
        return None if end.billed else Tokens()

    def lend(self) -> None:
        """Frees its slot until `retake`. While no other pool could use that, the offer is only noted."""
        if not self._pools.lending:
            self._pools.lenders[self.lend] = None
        elif not self._lent:
            self._lent = True
            self._run.record(events.SlotLent(call=self._queued.call))
            if self.on_lend:
                self.on_lend()
            self._spec.context.gate.lend_slot()

    async def retake(self) -> bool:
        """Waits for a slot, ahead of any child that has not started, if it has lent its own. Says whether it had."""
        self.close()
        if not self._lent:
            return False
        given: asyncio.Future[None] = self._run.loop.create_future()

        def take() -> bool:
            if given.cancelled():
                return False
            self._lent = False
            self._run.record(events.SlotRetaken(call=self._queued.call))
            given.set_result(None)
            return True

        self._spec.context.gate.retake_slot(take)
        await given
        return True

    def close(self) -> None:
        """Withdraws any offer of its slot."""
        if self._pools.lenders:
            self._pools.lenders.pop(self.lend, None)

    def leave(self) -> None:
        """Frees its slot and its place, once the child has ended."""
        self.on_lend = None  # which holds the child in turn, so that both would wait for the cycle collector
        self._spec.context.gate.leave(self.places, lent=self._lent)
