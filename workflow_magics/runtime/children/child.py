"""One child, from its place in the queue to its one `agent_end`. Every model request of a run is made here."""

import asyncio
import contextlib
import contextvars
import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

from workflow_magics.answers.contracts import Answer
from workflow_magics.budget.characters import estimated_tokens
from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.usage import Bound, Usage
from workflow_magics.errors import Halt
from workflow_magics.failures import AskAnotherWay, CannotStart, ChildFailed, LimitRefused, Throttled, Unavailable
from workflow_magics.json_data import to_json
from workflow_magics.providers.base import Turn
from workflow_magics.providers.model import with_keywords
from workflow_magics.providers.streaming import PAID
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.children import limits, streams
from workflow_magics.runtime.children.admission import Admission, OutOfBudget
from workflow_magics.runtime.children.looping import Repeats
from workflow_magics.runtime.children.resends import Resends
from workflow_magics.runtime.children.silence import Silence
from workflow_magics.runtime.children.streams import Send
from workflow_magics.runtime.children.timeout import Timeout
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.lifecycle.tasks import Exited, ManagedTask
from workflow_magics.runtime.replay.staleness import MayHaveActed
from workflow_magics.runtime.script import tracebacks
from workflow_magics.runtime.specs.spec import CallSpec
from workflow_magics.spelling import counted
from workflow_magics.tools.executor import OWNER

_MAY_COME_OF_KEPT_TURNS = ("provider-error", "empty", "too-long")


class Driver(Protocol):
    """Decides what a child asks for. The child decides whether it may, and keeps the record."""

    async def prepare(self) -> Bound:
        """Gets ready without sending anything, and gives the bound of the first request. Raises `CannotStart`."""

    async def run(self, child: "Child") -> Answer:
        """Works toward the answer through `child.request`. Raises `ChildFailed` if there is none."""


def cannot_start(error: CannotStart) -> str:
    if isinstance(error, MayHaveActed):
        return error.sentence
    return f"agent() could not start a child: {error.sentence}"


def _about_as_long(turn: Turn) -> int:
    parts = (turn.answer, turn.reasoning, *(call.arguments for call in turn.tool_calls))
    return estimated_tokens(sum(len(str(part)) for part in parts if part))


class Child:
    """One attempt at a call whose `agent_queued` has been recorded. It makes one request at a time."""

    _admission: Admission  # once it runs
    _task: ManagedTask  # once it has a slot
    answer: Answer  # once it has completed

    def __init__(self, branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
        self._branch, self._run, self._spec, self._queued = branch, branch.run, spec, queued
        self._call, self._gate = queued.call, spec.context.gate
        self._ended: asyncio.Future[None] = self._run.loop.create_future()
        self._kept: tuple[events.KeptTurn, ...] = ()
        self._last_reply: dict[str, Any] = {}  # what `agent_end` keeps of it besides the answer
        self._timeout = Timeout(self._run.loop)
        self._silence = Silence(self._run.loop, self._run.state.kinds[queued.kind or queued.setup].known)
        self._repeats: Repeats | None = None  # once it has used a tool
        self._uses_seen = len(self._run.state.calls[self._call].tool_uses)  # an earlier attempt's are not its own
        self._stopped_by: BaseException | None = None  # its timeout, or its caller's cancellation
        self._turns = self._tool_calls = 0
        self._received: tuple[str, ...] = ()
        self._held: tuple[asyncio.Future[None], ...] = ()  # threads that outlived it, and so keep its slot
        self.results: dict[str, Any] = {}  # further fields for its `agent_end`, which its driver may fill
        self.end: events.AgentEnd | None = None
        self._run.unfinished.add(self.withdraw)

    # What its caller uses

    async def run(self, driver: Driver, kept: tuple[events.KeptTurn, ...] = ()) -> events.AgentEnd:
        """Waits for the gate, and then for `driver` to finish. The turns that are `kept` count toward its limits."""
        self._kept, self._turns, self._tool_calls = kept, len(kept), sum(len(turn.uses) for turn in kept)
        self._admission = self._new_admission()
        # The context is copied now, since whoever frees a slot starts the child.
        start = functools.partial(self._start, driver, self._branch.leaf().context())
        try:
            self._branch.shared.pools.make_room(self._spec.provider.traits)
            bound = await driver.prepare()
            if (batcher := self._branch.shared.batcher) and not self._spec.provider.traits.has_batches:
                await batcher.holds.before_new_spending()  # a model that has batches waits only if it joins none
            ticket = self._admission.ask_for_slot(bound, start, self._ended)
        except CannotStart as error:
            return self.finish("skipped", cause="fault", detail=self._fail_run(error))
        except BaseException:
            self.withdraw()
            raise
        try:
            await self._ended
        except asyncio.CancelledError as cancelled:
            if not self._admission.started:
                self.withdraw()
                self._gate.withdraw(ticket)
            elif not (self._run.state.stop or self._run.stage is Stage.DRAINING):  # or else it is left to finish
                self._stop(cancelled)
            raise
        assert self.end
        return self.end

    def withdraw(self) -> events.AgentEnd:
        """Ends a child that has not started, and so has cost nothing."""
        if (stop := self._gate.stop) and stop.axis:
            return self.finish("skipped", cause="budget", detail=stop.message)
        return self.finish("cancelled", cause="cancelled", detail="cancelled before it started")

    def finish(self, status: events.CallEnding, **details: Any) -> events.AgentEnd:
        """Records its `agent_end`, unless it has one."""
        if self.end is None:
            details |= self.results
            self.end = events.AgentEnd(call=self._call, attempt=self._queued.attempt, status=status, **details)
            self._run.unfinished.discard(self.withdraw)
            self._run.record(self.end)
            if not self._ended.done():
                self._ended.set_result(None)
        return self.end

    # What its driver uses

    async def request(self, bound: Bound, send: Send) -> Turn:
        """Takes one turn under the budget: admits, paces, journals, sends and bills its request.

        That is sent again if it is turned away for now, or if our own output limit cut its reply off. The reply comes
        whole, and without keys.
        """
        self._check_running()
        self.charge_turn()
        admission, options, output_limit = self._admission, self._spec.options, self._admission.limit
        retries = self._run.state.start.retries if options.retries is None else options.retries
        resends = Resends(
            admission.pace, self._call, retries, idempotent=self._spec.may_resend, has_fallback=self._spec.has_fallback
        )
        while True:
            waited = await admission.wait(bound, resends)
            try:
                turn = self._accept(await self._send(bound, send, waited))
            except ChildFailed as failure:
                self._run.record(self._why_send_again(failure, bound, resends))
                continue
            output_limit.taken(bound, turn.usage, cut_off=turn.truncated)
            if not turn.truncated:
                return turn
            detail = f"the reply was cut off at {output_limit.tokens or 0:,} tokens"
            if not output_limit.widen(bound, turn.usage):
                raise ChildFailed("truncated", f"the answer was cut off {output_limit.why_cut_off}")
            self._timeout.give_back(self._run.loop.time() - admission.request.left_at)
            self._run.record(events.Resend(call=self._call, reason="cut-off", detail=detail))

    def ask_again(self, why: str) -> None:
        """Has its next request be the same turn as the one that failed, now that the input has been made shorter."""
        self._turns -= 1
        self._admission.limit.start_over()
        self._run.record(events.Resend(call=self._call, reason="refused", detail=why))

    def charge_turn(self) -> None:
        """Counts a turn, whether it is a request or a kept reply. Raises if it is one too many."""
        if self._turns == (limit := self._spec.limits.turns):
            raise self._over_limit("turns", "turns", f"it needed more than {counted(limit, 'turn')}")
        self._check_not_looping()
        self._turns += 1

    def count_tool_call(self) -> None:
        """Counts a tool call that is about to be made. Raises if it is one too many, or no request could follow."""
        self._check_running()
        self._admission.check_affordable()
        self._admission.release()  # a child that goes on from kept turns may begin with a tool
        self.charge_tool_call()

    def charge_tool_call(self) -> None:
        """Counts a tool call that an agent makes by itself, which may be its answer. Raises if it is one too many."""
        if self._tool_calls == (limit := self._spec.limits.tool_calls):
            raise self._over_limit("toolCalls", "tool-calls", f"it needed more than {counted(limit, 'tool call')}")
        self._check_not_looping()
        if self._spec.nest:
            self._spec.nest.use = self._tool_calls
        self._tool_calls += 1

    def count_as_sent(self) -> None:
        """Has the request that it was `waiting` for billed after all, since that will go on without it."""
        self._task.awaits_reply = True

    # What the executor uses

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Stops its timeout while the run keeps it waiting, and raises if the run was aborted meanwhile."""
        awaits_reply = self._task.awaits_reply
        self._task.awaits_reply = False  # nothing is sent until the wait ends
        with self._timeout.paused(), self._silence.paused():
            yield
        self._check_running()
        self._task.awaits_reply = awaits_reply

    def hold_slot(self, until: "asyncio.Future[None]") -> None:
        self._held += (until,)

    # Starting

    def _new_admission(self) -> Admission:
        """Makes its admission. Under a spend cap, that fits its output limit and keeps money for it to finish."""
        spec, kind = self._spec, self._run.state.kinds[self._queued.kind or self._queued.setup]
        limit, progress = limits.output_limit(self._branch, spec, kind), limits.progress(spec, kind, self._kept)
        return Admission(self._branch, spec.context, self._queued, spec.provider, limit, self._timeout, progress)

    def _start(self, driver: Driver, context: contextvars.Context, decision: Ticket | Stop) -> None:
        """Starts the child in the same step that charges for it, so that the agent cap is exact."""
        if isinstance(decision, Stop):
            self.withdraw()
            return
        self._branch.shared.failures.call_started(self._call)
        if self._spec.nest:
            self._spec.nest.slot = self._admission
        context.run(OWNER.set, self)
        self._task = self._run.spawn(driver.run(self), context, self._task_ended)
        self._run.record(events.AgentStart(call=self._call, kept=self._kept))
        if timeout_ms := self._spec.limits.timeout_ms:
            self._timeout.start(timeout_ms / 1000, self._time_out)

    def _check_running(self) -> None:
        """Raises once it has been stopped, since a provider or a tool may swallow the cancellation."""
        if self._stopped_by or self._run.aborted:
            raise Halt

    def _check_not_looping(self) -> None:
        """Raises if it has been repeating itself, unless the user has said how long it may go on."""
        if not self._tool_calls or self._spec.limits.turns or self._spec.limits.tool_calls:
            return
        if self._repeats is None:
            self._repeats = Repeats()
            self._repeats.add(use for turn in self._kept for use in turn.uses)
        uses = self._run.state.calls[self._call].tool_uses
        self._repeats.add(uses[self._uses_seen :])
        self._uses_seen = len(uses)
        self._repeats.check()

    def _over_limit(self, axis: str, cause: str, what: str) -> ChildFailed:
        message = f"stopped by budget {axis}"
        self._run.record(events.BudgetStop(axis=axis, message=message, call=self._call))
        return ChildFailed(cause, f"{message}: {what}")

    # Sending and billing

    def _why_send_again(self, failure: ChildFailed, bound: Bound, resends: Resends) -> events.Event:
        """Gives the event that says why a request that failed is sent again. If it is not, raises."""
        limit = self._admission.limit
        refused_limit = isinstance(failure, LimitRefused)
        if isinstance(failure, AskAnotherWay) or (refused_limit and limit.narrow(bound, failure.detail)):
            return events.Resend(call=self._call, reason="refused", detail=failure.detail)
        if refused_limit and limit.was_cut_off:
            failure = ChildFailed("truncated", f"the answer was cut off {limit.why_cut_off}")
        if isinstance(failure, Throttled):
            limit.throttled(failure.detail)
        return resends.after(self._admission.request.number, failure)

    async def _send(self, bound: Bound, send: Send, waited: float) -> Turn:
        self._check_running()
        limit = self._admission.limit.tokens
        fitted = limit if self._spec.fitted else None
        self._run.record(events.RequestStart(call=self._call, bound=bound, limit=fitted, waited=waited))
        end, turn = events.RequestEnd(call=self._call, abandoned=True), None
        self._admission.leaving()
        paid: list[tuple[Usage, bool]] = []
        token = PAID.set(lambda *told: paid.append(told))
        try:
            if self._run.aborted:  # that record did not reach the disk, so its answer would not either
                raise Halt
            self._task.awaits_reply = True
            if self._run.state.start.stream:
                send = streams.shown(send, self._run.state, self._call, self._branch.shared.keys)
            if not self._spec.limits.timeout_ms:
                self._silence.start(self._give_up)
            turn = await send(limit)
            end.usage, end.worker, end.abandoned = turn.usage, turn.worker, False
            end.basis, end.margin = turn.basis, turn.margin
            end.answered_by = turn.answered_by
            if turn.usage is None and bound.input_tokens is not None:
                end.written = limit if limit and turn.truncated else _about_as_long(turn)
            return turn
        except ChildFailed as failure:
            end.usage, end.billed, end.worker = failure.usage, failure.billed, failure.worker
            end.abandoned = isinstance(failure, Unavailable)
            end.partial = end.abandoned and bool(paid)
            end.server_error = end.abandoned and failure.cause == "provider-error"
            raise
        except CannotStart:
            end.billed = end.abandoned = False
            raise
        finally:
            self._silence.cancel()
            PAID.reset(token)
            if paid:
                usage, unanswered = paid[-1]
                end.usage, end.billed, end.partial = end.usage or usage, True, end.partial or unanswered
            elif not (end.billed and self._task.awaits_reply):  # it was refused, or never left
                end.billed = end.abandoned = False
            self._task.awaits_reply = False
            self._run.record(end)
            self._admission.ended(end, turn)

    def _accept(self, turn: Turn) -> Turn:
        """Keeps a reply's text, without keys, so that the script gets the same answer fresh or replayed.

        Raises `NotJson` for a result that cannot be recorded at all.
        """
        redact = self._branch.shared.keys.redact
        if turn.logprobs and redact(said := [turn.answer, turn.reasoning]) != said:
            turn.logprobs = None  # which would spell the key out, token by token
        answer = turn.answer = redact(turn.answer if isinstance(turn.answer, str) else to_json(turn.answer, "answer"))
        turn.tool_calls = [replace(call, arguments=redact(call.arguments)) for call in turn.tool_calls]
        self._last_reply = {"reasoning": turn.reasoning, "logprobs": turn.logprobs}
        if turn.patch:
            self.results["patch"] = turn.patch
        if turn.response:
            self.results["response"] = turn.response
        if not turn.is_blank:
            self._received += (answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False),)
        if self._stopped_by or self._task.cancelling:
            raise Halt  # whatever comes back from a cancelled request is not trusted as an answer
        return turn

    # Ending

    @property
    def _is_at_work(self) -> bool:
        return self._task.running and not self._stopped_by and self._run.stage < Stage.CANCELLING

    def _give_up(self, failure: ChildFailed) -> None:
        if self._is_at_work:
            self._stop(failure)

    def _time_out(self) -> None:
        if self._is_at_work:
            waited = f"no answer within {self._spec.limits.timeout_ms:,} ms"
            self._stop(self._over_limit("timeoutMs", "timeout", waited))

    def _stop(self, reason: BaseException) -> None:
        self._stopped_by = self._stopped_by or reason
        self._task.cancel()

    def _task_ended(self, task: ManagedTask) -> None:
        error = self._stopped_by if isinstance(self._stopped_by, ChildFailed) else task.error
        if error is None:
            self.answer = task.result
            earlier = self._received[:-1]
            end = self.finish("completed", answer=self.answer.data, received=earlier, **self._last_reply)
            self._run.partial = end.answer
        else:
            status, cause, detail = self._explain(error)
            end = self.finish(status, cause=cause, detail=detail, received=self._received, abandoned=task.abandoned)
        self._timeout.cancel()
        self._silence.cancel()
        self._admission.close(sent=task.awaits_reply)
        if self._held:
            asyncio.gather(*self._held).add_done_callback(lambda _: self._admission.leave())
            self._run.loop.call_soon(self._gate.wake)
        elif end.status == "failed":  # its caller goes first, to ask for a retry or to end the run
            self._run.loop.call_soon(self._admission.leave)
        else:
            self._admission.leave()

    def _fail_run(self, error: CannotStart) -> str:
        """Ends the run, since its model cannot work, and gives the reason."""
        provider = self._spec.provider
        error = with_keywords(error, provider.name) if provider.traits.limits else error
        self._run.fail(cannot_start(error))
        return str(error)

    def _explain(self, error: BaseException) -> tuple[events.CallEnding, str, str]:
        """Gives the status, cause and detail that an exception means. An unexpected one also fails the run."""
        if isinstance(error, ChildFailed):
            stuck = self._kept and self._turns == len(self._kept) + 1 and error.cause in _MAY_COME_OF_KEPT_TURNS
            note = f" (it went on from {counted(len(self._kept), 'kept turn')}; --fresh starts it anew)"
            return "failed", error.cause, error.detail + (note if stuck else "")
        if isinstance(error, OutOfBudget):
            return "cancelled", "budget", f"{error}: it needed another request"
        stopped = self._stopped_by or self._run.aborted
        if isinstance(error, Exited) or (stopped and isinstance(error, asyncio.CancelledError)):
            return "cancelled", "cancelled", "cancelled while it ran"
        if isinstance(error, asyncio.CancelledError) and (stop := self._gate.stop):
            return "cancelled", "budget", f"{stop.message}: a call inside it could not go on"
        if isinstance(error, CannotStart):
            falls_back = self._spec.has_fallback and not isinstance(error, MayHaveActed)
            return "failed", "provider-error", str(error) if falls_back else self._fail_run(error)
        headline, traceback = tracebacks.headline(error), tracebacks.formatted(error, self._branch.shared.name_file)
        self._run.fail(f"child agent run failed: {headline}", traceback)
        return "failed", "provider-error", headline
