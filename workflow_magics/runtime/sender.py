"""The one place where a model request is sent: admitted by the ledger, paced, journaled and billed."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.usage import NOTHING, UNKNOWN, Bill, Usage
from workflow_magics.providers.base import CannotStart, ChildFailed, Conversation, Feedback, Throttled, Turn
from workflow_magics.records import events
from workflow_magics.runtime.countdown import Countdown
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request
from workflow_magics.runtime.scope import Halt

RESENDS = 5
_MEASURES = {"maxUSD": "cost", "maxTokens": "tokens"}


class OutOfBudget(Exception):
    """The child needs another request, and a spend cap admits none."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


def _ignored(_: Stop | None) -> None:
    """A child that has ended asks for nothing more."""


class Sender:
    """One child's requests. Its first is admitted together with the child."""

    __slots__ = (
        *("_execution", "_call", "_request", "_conversation", "_gate"),
        *("_ticket", "_bound", "_reserved", "_sent", "_age", "countdown", "stopped"),
    )

    def __init__(self, execution: Execution, call: int, request: Request, conversation: Conversation) -> None:
        self._execution, self._call, self._request, self._conversation = execution, call, request, conversation
        self._gate = request.ambient.gate
        self._bound = UNKNOWN
        self._reserved = self._sent = False
        self._age: int | None = None
        self.countdown: Countdown | None = None
        self.stopped = False

    def ticket(
        self, feedback: Feedback, decided: Callable[[Stop | None], None], withdrawn: Callable[[], bool]
    ) -> Ticket:
        """For the next request. Raises `CannotStart` if a cap could not hold it."""
        gate, provider = self._gate, self._request.provider
        for axis in gate.capped_axes:
            if problem := provider.unmeasured(axis):
                raise CannotStart(f"{axis} cannot be enforced: {problem}")
        self._bound = self._conversation.bound(feedback)
        worst = self._bound.worst(self._request.brief.max_output_tokens) if gate.capped_axes else NOTHING
        if gate.policy == "hard" and not all(worst.on(axis).is_finite() for axis in gate.capped_axes):
            fix = "Use" if "max_output_tokens" in provider.lacks else "Give --max-output-tokens a number, or use"
            raise CannotStart(
                f"--admission hard needs each request's worst case, and {provider.name} has none. "
                f"{fix} --admission reserve"
            )
        self._ticket = Ticket(gate, worst, decided, withdrawn, age=self._age, race=self._request.ambient.race)
        return self._ticket

    def admitted(self) -> None:
        self._reserved = True
        if self._age is None:
            self._age = self._execution.state.total.fresh

    def check_running(self) -> None:
        """A provider or a tool may swallow the cancellation. It still spends no more."""
        if self.stopped or self._execution.aborted or self._execution.interrupted:
            raise Halt

    def check_affordable(self) -> None:
        """Raises `OutOfBudget` once a spend cap has stopped, so that no tool is run for an answer never sent."""
        if self._gate.capped_axes and (stop := self._gate.spend_stop):
            raise OutOfBudget(stop)

    async def send(self, feedback: Feedback) -> Turn:
        """One turn. A throttled request was not billed, so it is sent again."""
        execution = self._execution
        pace = execution.pace(self._request.provider.pool)
        resends, own_pause_ends = 0, 0.0
        while True:
            if not self._reserved:
                await self._admission(feedback)
            if not pace.clear:
                if resends:  # the pause that this child was asked for is part of its attempt. No other wait is
                    await asyncio.sleep(own_pause_ends - execution.loop.time())
                with self._untimed():
                    await pace.take_turn()
                self.check_affordable()
            try:
                return await self._exchange(feedback)
            except Throttled as throttled:
                seconds = pace.pause(throttled.retry_after, resends)
                if resends == RESENDS or not self._request.options.idempotent:
                    raise
                execution.record(
                    events.Throttle(t=execution.now(), call=self._call, seconds=seconds, detail=throttled.detail)
                )
            resends, own_pause_ends = resends + 1, execution.loop.time() + seconds

    def settle(self, usage: Usage | None = None) -> None:
        """Nothing stays reserved. A request that was sent and reported nothing keeps its worst case."""
        reserved, self._reserved = self._reserved, False
        if reserved and self._gate.capped_axes:
            bill = Bill.of(usage, self._bound, self._request.brief.max_output_tokens) if self._sent else Bill()
            self._gate.settle(self._ticket, bill)
            self._execution.loop.call_soon(self._wake_others, asyncio.current_task(self._execution.loop))
        self._sent = False

    def close(self) -> None:
        """It lets go of its child too, or both would wait for the cycle collector."""
        self.settle()
        if self.countdown:
            self.countdown.cancel()
        self._ticket.decided, self.countdown = _ignored, None

    def _wake_others(self, child: asyncio.Task[Any] | None) -> None:
        """After this child's next request, which comes first. One that has ended wakes them as it leaves."""
        if child and not child.done():
            self._gate.wake()

    def _untimed(self) -> contextlib.AbstractContextManager[None]:
        return self.countdown.paused() if self.countdown else contextlib.nullcontext()

    async def _admission(self, feedback: Feedback) -> None:
        verdict: asyncio.Future[Stop | None] = self._execution.loop.create_future()

        def decided(stop: Stop | None) -> None:
            if stop is None:
                self.admitted()
            verdict.set_result(stop)

        ticket = self.ticket(feedback, decided, verdict.cancelled)
        self._gate.ask(ticket)
        if not verdict.done():
            try:
                with self._untimed():
                    await verdict
            except asyncio.CancelledError:
                self._gate.withdraw(ticket)
                raise
        if stop := verdict.result():
            raise OutOfBudget(stop) if stop.axis else Halt

    async def _exchange(self, feedback: Feedback) -> Turn:
        execution, task = self._execution, asyncio.current_task(self._execution.loop)
        self.check_running()
        execution.record(events.RequestStart(t=execution.now(), call=self._call, bound=self._bound))
        end = events.RequestEnd(t=0, call=self._call)
        try:
            if execution.aborted:  # that record did not reach the disk, so its answer would not either
                end.billed = False
                raise Halt
            self._sent = True
            execution.in_flight.add(task)
            turn = await self._conversation.send(feedback)
            end.usage, end.worker, end.basis = turn.usage, turn.worker, turn.basis
        except ChildFailed as failure:
            end.usage, end.billed, end.worker = failure.usage, failure.billed, failure.worker
            raise
        except CannotStart:
            end.billed = False
            raise
        finally:
            execution.in_flight.discard(task)
            end.t = execution.now()
            execution.record(end)
            self._sent = end.billed
            self.settle(end.usage)
        if self._gate.capped_axes:
            self._check_measured(turn.usage or Usage())
        return turn

    def _check_measured(self, usage: Usage) -> None:
        """With no figure and no worst case to stand in for it, the cap would never be reached."""
        reported: dict[str, Any] = {"maxUSD": usage.cost, "maxTokens": usage.tokens}
        for axis in self._gate.capped_axes:
            if reported[axis] is None and not self._ticket.worst.on(axis).is_finite():
                self._execution.fail(
                    f"{axis} cannot be enforced: {self._request.provider.name} answered without reporting its "
                    f"{_MEASURES[axis]}, and its requests have no worst case. Have it report usage "
                    "(tokens and --price give a cost), or drop the cap."
                )
