"""One child, from its place in the queue to its one `agent_end`. Every model request of a run is made here."""

import asyncio
import contextlib
import contextvars
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from workflow_magics.answers.contracts import Answer
from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.pacing.pace import GaveUp
from workflow_magics.budget.usage import Bound
from workflow_magics.errors import Halt
from workflow_magics.failures import AskAnotherWay, CannotStart, ChildFailed, LimitRefused, Unavailable
from workflow_magics.json_data import to_json
from workflow_magics.providers.base import Turn
from workflow_magics.providers.model import with_keywords
from workflow_magics.records import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.children import streams
from workflow_magics.runtime.children.pacing import Pacing
from workflow_magics.runtime.children.resends import Resends, come_back, given_up
from workflow_magics.runtime.children.reservation import Reservation
from workflow_magics.runtime.children.timeout import Timeout
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.lifecycle.tasks import Exited, ManagedTask
from workflow_magics.runtime.script import tracebacks
from workflow_magics.runtime.specs.spec import CallSpec
from workflow_magics.spelling import counted
from workflow_magics.tools.executor import OWNER

_MAY_COME_OF_KEPT_TURNS = ("provider-error", "empty")

Send = Callable[[int | None], Awaitable[Turn]]  # is given the output limit


class Driver(Protocol):
    """Decides what a child asks for. The child decides whether it may, and keeps the record."""

    async def prepare(self) -> Bound:
        """Gets ready without sending anything, and gives the bound of the first request. Raises `CannotStart`."""

    async def run(self, child: "Child") -> Answer:
        """Works toward the answer through `child.request`. Raises `ChildFailed` if there is none."""


class _OutOfBudget(Exception):
    """The child needs another request, and a spend cap admits none. Its argument is the stop's message."""


def cannot_start(error: CannotStart) -> str:
    return f"agent() could not start a child: {error.sentence}"


class Child:
    """One attempt at a call whose `agent_queued` has been recorded. It makes one request at a time."""

    _task: ManagedTask  # from its admission
    _reservation: Reservation  # from when it asks for that
    answer: Answer  # once it has completed

    def __init__(self, branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
        self._branch, self._run, self._spec, self._queued = branch, branch.run, spec, queued
        self._call, self._gate = queued.call, spec.context.gate
        self._ended: asyncio.Future[None] = self._run.loop.create_future()
        self._age: int | None = None  # how many children had started before it, once it has
        self._pacing = Pacing(branch, spec, queued)
        self._pace = self._pacing.pace
        self._kept: tuple[events.KeptTurn, ...] = ()
        self._last_reply: dict[str, Any] = {}  # what `agent_end` keeps of it besides the answer
        self._timeout = Timeout(self._run.loop)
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
        if kept:
            self._kept, self._turns, self._tool_calls = kept, len(kept), sum(len(turn.uses) for turn in kept)
        self._reservation = Reservation(self._branch, self._spec, self._queued, kept)
        # The context is copied now, since whoever frees a slot starts the child.
        start = functools.partial(self._start, driver, self._branch.leaf().context())
        try:
            ticket = self._reservation.ticket_for(await driver.prepare(), None, start, self._ended)
        except CannotStart as error:
            return self.finish("skipped", cause="fault", detail=self._fail_run(error))
        except BaseException:
            self.withdraw()
            raise
        ticket.places = self._pacing.places
        self._gate.ask(ticket)
        try:
            await self._ended
        except asyncio.CancelledError as cancelled:
            if self._age is None:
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
        if bound is not (admitted := self._reservation.bound) and bound != admitted:
            self._settle(sent=False)
        options, output_limit = self._spec.options, self._reservation.limit
        retries = self._run.state.start.retries if options.retries is None else options.retries
        resends = Resends(
            self._pace, self._call, retries, idempotent=self._spec.may_resend, has_fallback=self._spec.has_fallback
        )
        while True:
            waited = await self._wait_to_send(bound, resends)
            try:
                turn = self._accept(await self._send(send, waited))
            except ChildFailed as failure:
                if isinstance(failure, AskAnotherWay) or (
                    isinstance(failure, LimitRefused) and output_limit.narrow(bound)
                ):
                    self._run.record(events.Resend(call=self._call, reason="refused", detail=failure.detail))
                else:
                    self._run.record(resends.after(self._pacing.request.number, failure))
                continue
            output_limit.taken(cut_off=turn.truncated)
            if not turn.truncated:
                return turn
            detail = f"the reply was cut off at {output_limit.tokens or 0:,} tokens"
            if not output_limit.widen(bound, turn.usage.output_tokens if turn.usage else None):
                raise ChildFailed("truncated", f"the answer was cut off {output_limit.why_cut_off}")
            self._run.record(events.Resend(call=self._call, reason="cut-off", detail=detail))

    def charge_turn(self) -> None:
        """Counts a turn, whether it is a request or a kept reply. Raises if it is one too many."""
        if self._turns == (limit := self._spec.limits.turns):
            raise self._over_limit("turns", "turns", f"it needed more than {counted(limit, 'turn')}")
        self._turns += 1

    def count_tool_call(self) -> None:
        """Counts a tool call that is about to be made. Raises if it is one too many, or no request could follow."""
        self._check_running()
        self._check_affordable()
        self._settle(sent=False)  # a child that goes on from kept turns may begin with a tool
        self.charge_tool_call()

    def charge_tool_call(self) -> None:
        """Counts a tool call that an agent makes by itself, which may be its answer. Raises if it is one too many."""
        if self._tool_calls == (limit := self._spec.limits.tool_calls):
            raise self._over_limit("toolCalls", "tool-calls", f"it needed more than {counted(limit, 'tool call')}")
        self._tool_calls += 1

    def count_as_sent(self) -> None:
        """Has the request that it was `waiting` for billed after all, since that will go on without it."""
        self._task.awaits_reply = True

    # What the executor uses

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Stops its timeout while the run keeps it waiting, and raises if the run was aborted meanwhile."""
        awaits_reply, self._task.awaits_reply = self._task.awaits_reply, False  # nothing is sent until the wait ends
        with self._timeout.paused():
            yield
        self._check_running()
        self._task.awaits_reply = awaits_reply

    def hold_slot(self, until: "asyncio.Future[None]") -> None:
        self._held += (until,)

    # Admission

    def _start(self, driver: Driver, context: contextvars.Context, decision: Ticket | Stop) -> None:
        """Starts the child in the same step that charges for it, so that the agent cap is exact."""
        if isinstance(decision, Stop):
            self.withdraw()
            return
        self._reservation.admitted(decision)
        self._pacing.on_lend = functools.partial(self._settle, sent=False)
        self._age = self._run.state.total.fresh
        self._branch.shared.failures.call_started(self._call)
        context.run(OWNER.set, self)
        self._task = self._run.spawn(driver.run(self), context, self._task_ended)
        self._run.record(events.AgentStart(call=self._call, kept=self._kept))
        if timeout_ms := self._spec.limits.timeout_ms:
            self._timeout.start(timeout_ms / 1000, self._time_out)

    async def _wait_to_send(self, bound: Bound, resends: Resends) -> float:
        """Waits until the ledger and the pace let a request go. Gives the seconds, unless a failure caused them."""
        began, pacing, waits = self._run.loop.time(), self._pacing, self._reservation.ticket is None
        while self._reservation.ticket is None:
            await self._admit(bound)
        if not pacing.is_clear(bound, self._reservation.limit.tokens) or resends.failure:
            await self._take_turn(resends)
        elif not waits:
            return 0.0
        while self._reservation.ticket is None:  # it gave that back as it lent its slot
            await self._admit(bound)
            if not self._pace.is_due(pacing.request):
                await self._take_turn(resends)
        return 0.0 if resends.failure else round(self._run.loop.time() - began, 3)

    async def _admit(self, bound: Bound) -> None:
        """Waits until the ledger admits a later request."""
        decided: asyncio.Future[Ticket | Stop] = self._run.loop.create_future()

        def decide(decision: Ticket | Stop) -> None:
            if isinstance(decision, Ticket):
                self._reservation.admitted(decision)  # now, in case it is cancelled next
            decided.set_result(decision)

        self._gate.ask(ticket := self._reservation.ticket_for(bound, self._age, decide, decided))
        if not decided.done():
            try:
                with self._timeout.paused():
                    self._pacing.lend()  # the money may be kept for a child that has lent its own slot
                    await decided
                    await self._pacing.retake()
            except asyncio.CancelledError:
                self._gate.withdraw(ticket)
                raise
        if isinstance(stop := decided.result(), Stop):
            raise _OutOfBudget(stop.message) if stop.axis else Halt

    async def _take_turn(self, resends: Resends) -> None:
        """Waits until its provider may be asked. If patience runs out it fails, or the run does if it was not tried."""
        if (own_pause := resends.not_before - self._run.loop.time()) > 0:
            self._pacing.lend()
            await asyncio.sleep(own_pause)
        try:
            with self.waiting():
                await self._pace.take_turn(self._pacing.request, self._pacing, has_fallback=resends.has_fallback)
        except GaveUp as gave_up:
            if resends.failure:
                raise given_up(resends.failure, gave_up) from None
            if resends.has_fallback or self._branch.shared.pools.lending:  # so that other models' calls go on
                self._branch.shared.failures.excuse(self._call)
                unasked = ChildFailed("provider-error", f"not asked, since it last gave {gave_up.detail}")
                raise given_up(unasked, gave_up) from None
            await self._pace.line_passed()  # so that those who were tried end as failures first
            self._run.fail(come_back(self._spec.provider.name, gave_up, self._pace.patience))
            raise Halt from None
        self._check_affordable()

    def _check_running(self) -> None:
        """Raises once it has been stopped, since a provider or a tool may swallow the cancellation."""
        if self._stopped_by or self._run.aborted:
            raise Halt

    def _check_affordable(self) -> None:
        if self._gate.capped_axes and (stop := self._gate.spend_stop):
            raise _OutOfBudget(stop.message)

    def _over_limit(self, axis: str, cause: str, what: str) -> ChildFailed:
        message = f"stopped by budget {axis}"
        self._run.record(events.BudgetStop(axis=axis, message=message, call=self._call))
        return ChildFailed(cause, f"{message}: {what}")

    # Sending and billing

    async def _send(self, send: Send, waited: float) -> Turn:
        self._check_running()
        bound, limits = self._reservation.bound, self._reservation.limit
        if self._pace.down:  # a probe may well be lost, and its worst case would then be held
            limits.tokens = limits.without_share(bound)
        fitted = limits.tokens if self._spec.fitted else None
        self._run.record(events.RequestStart(call=self._call, bound=bound, limit=fitted, waited=waited))
        end, turn = events.RequestEnd(call=self._call, abandoned=True), None
        self._pacing.leaving()
        try:
            if self._run.aborted:  # that record did not reach the disk, so its answer would not either
                raise Halt
            self._task.awaits_reply = True
            if self._run.state.start.stream:
                send = streams.shown(send, self._run.state, self._call, self._branch.shared.keys)
            turn = await send(limits.tokens)
            end.usage, end.worker, end.abandoned = turn.usage, turn.worker, False
            end.basis, end.margin = turn.basis, turn.margin
            end.answered_by = turn.answered_by
            self._pace.replied(self._pacing.request.number, answered=True)
        except ChildFailed as failure:
            end.usage, end.billed, end.worker = failure.usage, failure.billed, failure.worker
            end.abandoned = isinstance(failure, Unavailable)
            raise
        except CannotStart:
            end.billed = False
            raise
        finally:
            end.billed, self._task.awaits_reply = end.billed and self._task.awaits_reply, False
            end.abandoned &= end.billed
            self._run.record(end)
            self._pacing.ended(end, turn)
            self._settle(sent=True)
        self._reservation.check_measured(turn.usage)
        return turn

    def _settle(self, *, sent: bool) -> None:
        """Gives back what its request held: its place in the provider's width, and its reservation."""
        self._pacing.ended()
        if self._reservation.settle(sent=sent):
            self._run.loop.call_soon(self._wake_others)  # later, so that its own next request comes first

    def _wake_others(self) -> None:
        if self._task.running:  # a child that has ended wakes them as it leaves
            self._gate.wake()

    def _accept(self, turn: Turn) -> Turn:
        """Keeps a reply's text, without keys, so that the script gets the same answer fresh or replayed.

        Raises `NotJson` for a result that cannot be recorded at all.
        """
        redact = self._branch.shared.keys.redact
        if turn.logprobs and redact(said := [turn.answer, turn.reasoning]) != said:
            turn.logprobs = None  # which would spell the key out, token by token
        answer = turn.answer = redact(turn.answer if isinstance(turn.answer, str) else to_json(turn.answer, "answer"))
        if turn.tool_calls:
            turn.tool_calls = [replace(call, arguments=redact(call.arguments)) for call in turn.tool_calls]
        self._last_reply = {"reasoning": turn.reasoning, "logprobs": turn.logprobs}
        if turn.patch:
            self.results["patch"] = turn.patch
        if not turn.is_blank:
            self._received += (answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False),)
        if self._stopped_by or self._task.cancelling:
            raise Halt  # whatever comes back from a cancelled request is not trusted as an answer
        return turn

    # Ending

    def _time_out(self) -> None:
        if self._task.running and not self._stopped_by and self._run.stage < Stage.CANCELLING:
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
        self._reservation.close()
        self._pacing.close()
        self._settle(sent=task.awaits_reply)
        if self._held:
            asyncio.gather(*self._held).add_done_callback(lambda _: self._pacing.leave())
            self._run.loop.call_soon(self._gate.wake)
        elif end.status == "failed":  # its caller goes first, to ask for a retry or to end the run
            self._run.loop.call_soon(self._pacing.leave)
        else:
            self._pacing.leave()

    def _fail_run(self, error: CannotStart) -> str:
        """Ends the run, since its model cannot work, and gives the reason."""
        provider = self._spec.provider
        error = with_keywords(error, provider.name) if provider.limits else error
        self._run.fail(cannot_start(error))
        return str(error)

    def _explain(self, error: BaseException) -> tuple[events.CallEnding, str, str]:
        """Gives the status, cause and detail that an exception means. An unexpected one also fails the run."""
        if isinstance(error, ChildFailed):
            stuck = self._kept and self._turns == len(self._kept) + 1 and error.cause in _MAY_COME_OF_KEPT_TURNS
            note = f" (it went on from {counted(len(self._kept), 'kept turn')}; --fresh starts it anew)"
            return "failed", error.cause, error.detail + (note if stuck else "")
        if isinstance(error, _OutOfBudget):
            return "cancelled", "budget", f"{error}: it needed another request"
        stopped = self._stopped_by or self._run.aborted
        if isinstance(error, Exited) or (stopped and isinstance(error, asyncio.CancelledError)):
            return "cancelled", "cancelled", "cancelled while it ran"
        if isinstance(error, CannotStart):
            return "failed", "provider-error", str(error) if self._spec.has_fallback else self._fail_run(error)
        headline, traceback = tracebacks.headline(error), tracebacks.formatted(error, self._branch.shared.name_file)
        self._run.fail(f"child agent run failed: {headline}", traceback)
        return "failed", "provider-error", headline
