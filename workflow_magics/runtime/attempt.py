"""One attempt at a call, from `agent_queued` to its one `agent_end`."""

import asyncio
from dataclasses import replace
from typing import Any

from workflow_magics.budget.gate import GateClosed
from workflow_magics.providers.base import CannotStart, ChildFailed, Conversation
from workflow_magics.records import events
from workflow_magics.runtime import tracebacks
from workflow_magics.runtime.branch import Branch
from workflow_magics.runtime.child import Answer, Child
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request
from workflow_magics.runtime.scope import Exited, Scope

STALL_SECONDS = 0.05
CATCH_UP_SECONDS = 1.0


def cannot_start(error: CannotStart) -> str:
    return f"agent() could not start a child: {error.sentence}"


class Attempt:
    def __init__(self, execution: Execution, request: Request, queued: events.AgentQueued) -> None:
        self._execution, self._request = execution, request
        self._queued = queued
        self._scope: Scope | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._expiry: ChildFailed | None = None
        self.end: events.AgentEnd | None = None
        self.answer = Answer(None)
        self.opening = False
        execution.record(queued)
        execution.open_calls.add(self.withdraw)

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
            execution.open_calls.discard(self.withdraw)
            execution.record(self.end)
            if status == "completed":
                execution.last_finished = self.end.answer
        return self.end

    def withdraw(self) -> None:
        """It never started, so it costs nothing."""
        if stop := self._execution.state.stop:
            self.finish("skipped", cause="budget", detail=stop.message)
        else:
            self.finish("cancelled", cause="cancelled", detail="cancelled before it started")

    async def run(self) -> events.AgentEnd:
        """Wait for the gate, then for the child."""
        execution, queued = self._execution, self._queued
        try:
            failures = queued.earlier_failures + queued.attempt - 1
            conversation = self._request.provider.open(self._request.brief, queued.sample, failures)
            await execution.gate.enter(queued.place)
        except GateClosed as closed:
            if closed.axis:
                execution.block(closed.axis)
            self.withdraw()
        except CannotStart as error:
            execution.fail(cannot_start(error))
            self.finish("skipped", cause="fault", detail=str(error))
        except BaseException:
            self.withdraw()
            raise
        else:
            return await self._run_child(conversation)
        assert self.end
        return self.end

    async def _run_child(self, conversation: Conversation) -> events.AgentEnd:
        execution = self._execution
        if self._queued.attempt == 1:
            self.opening = execution.failures.call_started()
        self._child = Child(execution, self._queued.call, self._request, conversation)
        self._ended: asyncio.Future[events.AgentEnd] = execution.loop.create_future()
        self._scope = execution.spawn(self._child.run(), Branch(execution, leaf=True).context(), self._child_ended)
        execution.record(events.AgentStart(t=execution.now(), call=self._queued.call))
        if timeout_ms := self._request.limits.timeout_ms:
            due = execution.loop.time() + timeout_ms / 1000
            self._timer = execution.loop.call_at(due, self._time_is_up, timeout_ms, due)
        try:
            return await self._ended
        except asyncio.CancelledError:
            if not (execution.state.stop or execution.draining):  # in which case it is left to finish
                self._stop_child()
            raise

    def _stop_child(self) -> None:
        if self._scope:
            self._child.stopped = True
            self._scope.cancel()

    def _time_is_up(self, timeout_ms: int, due: float) -> None:
        """If other code kept the loop busy, the answer may have come in time and be lying unread."""
        loop = self._execution.loop
        if (late := loop.time() - due) > STALL_SECONDS:
            self._timer = loop.call_later(min(late, CATCH_UP_SECONDS), self._expire, timeout_ms)
        else:
            self._expire(timeout_ms)

    def _expire(self, timeout_ms: int) -> None:
        if self._scope and not (self._scope.task.done() or self._child.stopped or self._execution.children_cancelled):
            self._expiry = self._child.over_budget("timeoutMs", "timeout", f"no answer within {timeout_ms:,} ms")
            self._stop_child()

    def _child_ended(self, scope: Scope) -> None:
        if self._timer:
            self._timer.cancel()
        status, details = self._verdict(scope)
        end = self.finish(status, received=tuple(self._child.received), abandoned=scope.suspended, **details)
        self._execution.gate.leave()
        if not self._ended.done():
            self._ended.set_result(end)

    def _verdict(self, scope: Scope) -> tuple[events.CallEnding, dict[str, Any]]:
        execution, error = self._execution, self._expiry or scope.error
        if error is None:
            self.answer = scope.result
            return "completed", {"answer": self.answer.data}
        if isinstance(error, ChildFailed):
            return "failed", {"cause": error.cause, "detail": error.detail}
        stopped = self._child.stopped or execution.aborted or execution.interrupted
        if isinstance(error, Exited) or (stopped and isinstance(error, asyncio.CancelledError)):
            return "cancelled", {"cause": "cancelled", "detail": "cancelled while it ran"}
        if isinstance(error, CannotStart):
            execution.fail(cannot_start(error))
            return "failed", {"cause": "provider-error", "detail": str(error)}
        execution.fail(f"child agent run failed: {tracebacks.headline(error)}", execution.trace(error))
        return "failed", {"cause": "provider-error", "detail": tracebacks.headline(error)}
