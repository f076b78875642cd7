"""One child's dealings with the gate: its tickets, their worst cases and output limits, and their bills."""

import asyncio
from collections.abc import Callable
from typing import Any

from workflow_magics.budget import finishing
from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.output_limit import FittedLimit, FixedLimit
from workflow_magics.budget.usage import NOTHING, UNKNOWN, Bill, Bound, Charge, Usage
from workflow_magics.errors import Advice
from workflow_magics.failures import CannotStart
from workflow_magics.records import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.specs.spec import CallSpec


class Reservation:
    """What the gate has set aside for one child. `ticket` is its admitted request, until that is settled."""

    def __init__(
        self, branch: Branch, spec: CallSpec, queued: events.AgentQueued, kept: tuple[events.KeptTurn, ...]
    ) -> None:
        self._run, self._spec, self._queued, self._gate = branch.run, spec, queued, spec.context.gate
        self.ticket: Ticket | None = None
        self.bound = UNKNOWN
        self.limit = FixedLimit(spec.prompt.max_output_tokens)
        self._progress: finishing.Progress | None = None
        gate = self._gate
        kind = self._kind = branch.run.state.kinds[queued.kind or queued.setup]
        if spec.fitted and gate.capped_axes:
            may_be_abandoned = spec.context.race is not None or spec.limits.timeout_ms is not None
            server = branch.shared.server_limits[spec.provider.identity]
            self.limit = FittedLimit(lambda: kind.guide, gate.caps, server, takes_share=not may_be_abandoned)
        if spec.several_turns and gate.capped_axes and gate.policy in finishing.POLICIES:
            self._progress = finishing.Progress(kind.known, Charge.of(turn.usage for turn in kept))

    def ticket_for(
        self, bound: Bound, age: int | None, decided: Callable[[Ticket | Stop], None], waiter: "asyncio.Future[Any]"
    ) -> Ticket:
        """Makes the ticket for its next request. Raises `CannotStart` if a cap could not hold that."""
        gate, context, self.bound = self._gate, self._spec.context, bound
        ticket = Ticket(gate, NOTHING, decided, waiter.cancelled, self._queued.place, age, context.race)
        if gate.capped_axes:
            ticket.worst = bound.worst(self.limit.tokens)
            self._check_enforceable(ticket.worst)
        if isinstance(self.limit, FittedLimit):
            ticket.quote = self._quote
        if self._progress:
            ticket.progress = self._progress
            ticket.held_back = lambda: self._run.record(events.HeldBack(call=self._queued.call))
        if context.panel and age is None and self._queued.attempt == 1:
            ticket.prepayment = context.panel.prepayment
        return ticket

    def _quote(self) -> Charge:
        """Fits the limit, and gives the worst case. A small limit leaves no slack for a server that bills more."""
        worst = self.bound.worst(self.limit.choose(self.bound))
        return worst.or_more(self._kind.guide.dearest_request) if self._run.state.spending.input_overran else worst

    def admitted(self, ticket: Ticket) -> None:
        self.ticket = ticket
        if self._progress:  # a share is only room to spare, and says nothing of what the request may cost
            self._progress.in_flight = self.bound.worst(self.limit.without_share(self.bound))

    def settle(self, *, sent: bool) -> bool:
        """Swaps its ticket for the bill of the request that has just ended, if any. Says whether a cap was changed."""
        ticket, self.ticket = self.ticket, None
        if not (ticket and self._gate.capped_axes):
            return False
        self._gate.settle(ticket, self._run.state.calls[self._queued.call].exchanges[-1].bill if sent else Bill())
        return True

    def close(self) -> None:
        if self._progress:
            self._gate.forget_progress(self._progress)

    def check_measured(self, usage: Usage | None) -> None:
        """Fails the run if a cap has neither a figure nor a worst case to count, and so would never be reached."""
        for axis in self._gate.capped_axes:
            measure = "cost" if axis == "maxUSD" else "tokens"
            if getattr(usage, measure, None) is None and not self.bound.worst(self.limit.tokens).on(axis).is_finite():
                self._run.fail(
                    f"{axis} cannot be enforced: {self._spec.provider.name} answered without reporting its "
                    f"{measure}, and its requests have no worst case. Have it report usage "
                    "(tokens and --price give a cost), or drop the cap."
                )

    def _check_enforceable(self, worst: Charge) -> None:
        gate, provider = self._gate, self._spec.provider
        for axis in gate.capped_axes:
            if problem := provider.unmeasured(axis):
                raise CannotStart(Advice(f"{axis} cannot be enforced: ", problem))
        if gate.policy == "hard" and not all(worst.on(axis).is_finite() for axis in gate.capped_axes):
            why = f": {self.bound.unbounded}" if self.bound.unbounded else ""
            fix = "Use" if why or "max_output_tokens" in provider.lacks else "Give --max-output-tokens a number, or use"
            raise CannotStart(
                f"--admission hard needs each request's worst case, and {provider.name} has none{why}. "
                f"{fix} --admission reserve"
            )
