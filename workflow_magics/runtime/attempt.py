"""One attempt at a call, from `agent_queued` to its one `agent_end`."""

import asyncio
import contextvars
from dataclasses import replace
from typing import Any

from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.providers.base import CannotStart, ChildFailed
from workflow_magics.records import events
from workflow_magics.runtime import tracebacks
from workflow_magics.runtime.branch import CURRENT
from workflow_magics.runtime.child import Answer, Child
from workflow_magics.runtime.countdown import Countdown
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request
from workflow_magics.runtime.scope import Exited, Scope
from workflow_magics.runtime.sender import OutOfBudget, Sender

_NO_ANSWER = Answer(None)


def cannot_start(error: CannotStart) -> str:
    return f"agent() could not start a child: {error.sentence}"


class Attempt:
    def __init__(self, execution: Execution, request: Request, queued: events.AgentQueued) -> None:
        self._execution, self._request = execution, request
        self._queued = queued
        self._scope: Scope | None = None
        self._expiry: ChildFailed | None = None
        self.end: events.AgentEnd | None = None
        self.answer = _NO_ANSWER
        self.opening = False
        execution.record(queued)
        execution.left_open.add(self.withdraw)
        for backlog in request.ambient.backlogs:
            backlog.call_began()

    def retry(self) -> "Attempt":
        queued = replace(self._queued, t=self._execution.now(), attempt=self._queued.attempt + 1)
        following = Attempt(self._execution, self._request, queued)
        following.opening = self.opening
        return following

    def finish(self, status: events.CallEnding, **details: Any) -> events.AgentEnd:
        if self.end is None:
            execution, queued = self._execution, self._queued
            self.end = events.AgentEnd(
                t=execution.now(), call=queued.call, attempt=queued.attempt, status=status, **details
            )
            execution.left_open.discard(self.withdraw)
            for backlog in self._request.ambient.backlogs:
                backlog.call_ended()
            execution.record(self.end)
            if status == "completed":
                execution.last_finished = self.end.answer
        return self.end

    def withdraw(self) -> events.AgentEnd:
        """It never started, so it costs nothing."""
        if (stop := self._request.ambient.gate.stop) and stop.axis:
            return self.finish("skipped", cause="budget", detail=stop.message)
        return self.finish("cancelled", cause="cancelled", detail="cancelled before it started")

    async def run(self) -> events.AgentEnd:
        """Wait for the gate, then for the child."""
        execution, gate = self._execution, self._request.ambient.gate
        self._ended: asyncio.Future[events.AgentEnd] = execution.loop.create_future()
        try:
            ticket = await self._ticket()
        except CannotStart as error:
            execution.fail(cannot_start(error))
            return self.finish("skipped", cause="fault", detail=str(error))
        except BaseException:
            self.withdraw()
            raise
        self._context = contextvars.copy_context()  # now, since whoever frees a slot starts the child
        gate.ask(ticket)
        try:
            return await self._ended
        except asyncio.CancelledError:
            if self._scope is None:
                self.withdraw()
                gate.withdraw(ticket)
            elif not (execution.state.stop or execution.draining):  # in which case it is left to finish
                self._stop_child()
            raise

    async def _ticket(self) -> Ticket:
        request, queued = self._request, self._queued
        provider, panel = request.provider, request.ambient.panel
        await provider.prepare()
        if request.brief.tools:
            await request.ambient.providers.open_tools(provider, request.brief)
        conversation = provider.open(request.brief, queued.sample, queued.earlier_failures + queued.attempt - 1)
        self._sender = Sender(self._execution, queued.call, request, conversation)
        ticket = self._sender.ticket(None, self._decided, self._ended.cancelled)
        ticket.rank = queued.place
        ticket.reservation = panel.reservation if panel and queued.attempt == 1 else None
        return ticket

    def _decided(self, stop: Stop | None) -> None:
        """The child starts in the same step that charges for it, so the agent cap is exact."""
        if stop:
            self._ended.set_result(self.withdraw())
            return
        execution, sender = self._execution, self._sender
        sender.admitted()
        if self._queued.attempt == 1:
            self.opening = execution.failures.call_started()
        self._child = Child(execution, self._queued.call, self._request, sender)
        self._context.run(CURRENT.set, execution.leaf)
        self._scope = execution.spawn(self._child.run(), self._context, self._child_ended)
        execution.record(events.AgentStart(t=execution.now(), call=self._queued.call))
        if timeout_ms := self._request.limits.timeout_ms:
            sender.countdown = Countdown(timeout_ms / 1000, self._expire)

    def _stop_child(self) -> None:
        if self._scope:
            self._sender.stopped = True
            self._scope.cancel()

    def _expire(self) -> None:
        if self._scope and self._scope.running and not (self._sender.stopped or self._execution.children_cancelled):
            waited = f"no answer within {self._request.limits.timeout_ms:,} ms"
            self._expiry = self._child.over_budget("timeoutMs", "timeout", waited)
            self._stop_child()

    def _child_ended(self, scope: Scope) -> None:
        status, details = self._verdict(scope)
        end = self.finish(status, received=tuple(self._child.received), abandoned=scope.suspended, **details)
        self._sender.close()
        if not self._ended.done():
            self._ended.set_result(end)
        if status == "failed":  # its caller goes first, to ask for a retry or to end the run
            self._execution.loop.call_soon(self._request.ambient.gate.leave)
        else:
            self._request.ambient.gate.leave()

    def _verdict(self, scope: Scope) -> tuple[events.CallEnding, dict[str, Any]]:
        execution, error = self._execution, self._expiry or scope.error
        if error is None:
            self.answer = scope.result
            return "completed", {"answer": self.answer.data}
        if isinstance(error, ChildFailed):
            return "failed", {"cause": error.cause, "detail": error.detail}
        if isinstance(error, OutOfBudget):
            return "cancelled", {"cause": "budget", "detail": f"{error.stop.message}: it needed another request"}
        stopped = self._sender.stopped or execution.aborted or execution.interrupted
        if isinstance(error, Exited) or (stopped and isinstance(error, asyncio.CancelledError)):
            return "cancelled", {"cause": "cancelled", "detail": "cancelled while it ran"}
        if isinstance(error, CannotStart):
            execution.fail(cannot_start(error))
            return "failed", {"cause": "provider-error", "detail": str(error)}
        headline = self._request.ambient.providers.without_keys(tracebacks.headline(error))
        execution.fail(f"child agent run failed: {headline}", execution.trace(error))
        return "failed", {"cause": "provider-error", "detail": headline}
