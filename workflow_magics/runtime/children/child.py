"""One child, from its place in the queue to its one `agent_end`. Every model request of a run is made here."""

import asyncio
import contextlib
import contextvars
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from workflow_magics.budget.gate import Ticket
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.usage import NOTHING, UNKNOWN, Bill, Bound, Usage
from workflow_magics.errors import Halt
from workflow_magics.json_data import to_json
from workflow_magics.providers.base import Turn
from workflow_magics.providers.contracts import Answer
from workflow_magics.providers.executor import OWNER
from workflow_magics.providers.failures import CannotStart, ChildFailed, Throttled
from workflow_magics.records import events
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.children.spec import CallSpec
from workflow_magics.runtime.children.timeout import Timeout
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.lifecycle.tasks import Exited, ManagedTask
from workflow_magics.runtime.script import tracebacks
from workflow_magics.spelling import counted

RESENDS = 5

Send = Callable[[], Awaitable[Turn]]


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
    answer: Answer  # once it has completed

    def __init__(self, branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
        self._branch, self._run, self._spec, self._queued = branch, branch.run, spec, queued
        self._call, self._gate = queued.call, spec.context.gate
        self._ended: asyncio.Future[None] = self._run.loop.create_future()
        self._age: int | None = None  # how many children had started before it, once it has
        self._ticket: Ticket | None = None  # an admitted request that has not been settled
        self._bound = UNKNOWN
        self._timeout = Timeout()
        self._stopped_by: BaseException | None = None  # its timeout, or its caller's cancellation
        self._turns = self._tool_calls = 0
        self._received: tuple[str, ...] = ()
        self._held: tuple[asyncio.Future[None], ...] = ()  # threads that outlived it, and so keep its slot
        self.end: events.AgentEnd | None = None
        self._run.unfinished.add(self.withdraw)

    # What its caller uses

    async def run(self, driver: Driver) -> events.AgentEnd:
        """Waits for the gate, and then for `driver` to finish."""
        # The context is copied now, since whoever frees a slot starts the child.
        start = functools.partial(self._start, driver, self._branch.leaf().context())
        try:
            ticket = self._ticket_for(await driver.prepare(), start, self._ended)
        except CannotStart as error:
            self._run.fail(cannot_start(error))
            return self.finish("skipped", cause="fault", detail=str(error))
        except BaseException:
            self.withdraw()
            raise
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
            self.end = events.AgentEnd(call=self._call, attempt=self._queued.attempt, status=status, **details)
            self._run.unfinished.discard(self.withdraw)
            self._run.record(self.end)
            if not self._ended.done():
                self._ended.set_result(None)
        return self.end

    # What its driver uses

    async def request(self, bound: Bound, send: Send) -> Turn:
        """Makes one request under the budget: admits, paces, journals, sends and bills it.

        A throttled request was not billed, so it is sent again as the same turn. The reply comes without keys.
        """
        self._check_running()
        if self._turns == (limit := self._spec.limits.turns):
            raise self._over_limit("turns", "turns", f"it needed more than {counted(limit, 'turn')}")
        self._turns += 1
        pace, loop = self._branch.shared.paces[self._spec.provider.pool], self._run.loop
        resends, own_pause_ends = 0, 0.0
        while True:
            if self._ticket is None:
                await self._admit(bound)
            if not pace.clear:
                if resends:  # the pause that this child was asked for counts toward its timeout. No other wait does
                    await asyncio.sleep(own_pause_ends - loop.time())
                with self.waiting():
                    await pace.take_turn()
                self._check_affordable()
            try:
                return self._accept(await self._send(send))
            except Throttled as throttled:
                seconds = pace.pause(throttled.retry_after, resends)
                if resends == RESENDS or not self._spec.options.idempotent:
                    raise
                self._run.record(events.Throttle(call=self._call, seconds=seconds, detail=throttled.detail))
            resends, own_pause_ends = resends + 1, loop.time() + seconds

    def count_tool_call(self) -> None:
        """Counts a tool call that is about to be made. Raises if it is one too many, or no request could follow."""
        self._check_running()
        self._check_affordable()
        if self._tool_calls == (limit := self._spec.limits.tool_calls):
            raise self._over_limit("toolCalls", "tool-calls", f"it needed more than {counted(limit, 'tool call')}")
        self._tool_calls += 1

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

    def _ticket_for(
        self, bound: Bound, decided: Callable[[Ticket | Stop], None], waiter: "asyncio.Future[Any]"
    ) -> Ticket:
        """Makes the ticket for its next request. Raises `CannotStart` if a cap could not hold that."""
        gate, provider, context = self._gate, self._spec.provider, self._spec.context
        for axis in gate.capped_axes:
            if problem := provider.unmeasured(axis):
                raise CannotStart(f"{axis} cannot be enforced: {problem}")
        worst = bound.worst(self._spec.prompt.max_output_tokens) if gate.capped_axes else NOTHING
        if gate.policy == "hard" and not all(worst.on(axis).is_finite() for axis in gate.capped_axes):
            fix = "Use" if "max_output_tokens" in provider.lacks else "Give --max-output-tokens a number, or use"
            raise CannotStart(
                f"--admission hard needs each request's worst case, and {provider.name} has none. "
                f"{fix} --admission reserve"
            )
        self._bound = bound
        ticket = Ticket(gate, worst, decided, waiter.cancelled, self._queued.place, self._age, context.race)
        if context.panel and self._age is None and self._queued.attempt == 1:
            ticket.prepayment = context.panel.prepayment
        return ticket

    def _start(self, driver: Driver, context: contextvars.Context, decision: Ticket | Stop) -> None:
        """Starts the child in the same step that charges for it, so that the agent cap is exact."""
        if isinstance(decision, Stop):
            self.withdraw()
            return
        self._ticket, self._age = decision, self._run.state.total.fresh
        self._branch.shared.failures.call_started(self._call)
        context.run(OWNER.set, self)
        self._task = self._run.spawn(driver.run(self), context, self._task_ended)
        self._run.record(events.AgentStart(call=self._call))
        if timeout_ms := self._spec.limits.timeout_ms:
            self._timeout.start(timeout_ms / 1000, self._time_out)

    async def _admit(self, bound: Bound) -> None:
        """Waits until the ledger admits a later request."""
        decided: asyncio.Future[Ticket | Stop] = self._run.loop.create_future()

        def decide(decision: Ticket | Stop) -> None:
            self._ticket = None if isinstance(decision, Stop) else decision  # now, in case it is cancelled next
            decided.set_result(decision)

        self._gate.ask(ticket := self._ticket_for(bound, decide, decided))
        if not decided.done():
            try:
                with self._timeout.paused():
                    await decided
            except asyncio.CancelledError:
                self._gate.withdraw(ticket)
                raise
        if isinstance(stop := decided.result(), Stop):
            raise _OutOfBudget(stop.message) if stop.axis else Halt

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

    async def _send(self, send: Send) -> Turn:
        self._check_running()
        self._run.record(events.RequestStart(call=self._call, bound=self._bound))
        ticket, end = self._ticket, events.RequestEnd(call=self._call)
        try:
            if self._run.aborted:  # that record did not reach the disk, so its answer would not either
                raise Halt
            self._task.awaits_reply = True
            turn = await send()
            end.usage, end.worker, end.basis = turn.usage, turn.worker, turn.basis
        except ChildFailed as failure:
            end.usage, end.billed, end.worker = failure.usage, failure.billed, failure.worker
            raise
        except CannotStart:
            end.billed = False
            raise
        finally:
            end.billed, self._task.awaits_reply = end.billed and self._task.awaits_reply, False
            self._run.record(end)
            self._settle(end.usage, billed=end.billed)
        if ticket and self._gate.capped_axes:
            self._check_measured(turn.usage or Usage(), ticket)
        return turn

    def _settle(self, usage: Usage | None, *, billed: bool) -> None:
        """Swaps its reservation for a bill. A request that was sent and reported nothing keeps its worst case."""
        ticket, self._ticket = self._ticket, None
        if ticket and self._gate.capped_axes:
            limit = self._spec.prompt.max_output_tokens
            self._gate.settle(ticket, Bill.of(usage, self._bound, limit) if billed else Bill())
            self._run.loop.call_soon(self._wake_others)  # later, so that its own next request comes first

    def _wake_others(self) -> None:
        if self._task.running:  # a child that has ended wakes them as it leaves
            self._gate.wake()

    def _check_measured(self, usage: Usage, ticket: Ticket) -> None:
        """Fails the run if a cap has neither a figure nor a worst case to count, and so would never be reached."""
        for axis in self._gate.capped_axes:
            measure = "cost" if axis == "maxUSD" else "tokens"
            if getattr(usage, measure) is None and not ticket.worst.on(axis).is_finite():
                self._run.fail(
                    f"{axis} cannot be enforced: {self._spec.provider.name} answered without reporting its "
                    f"{measure}, and its requests have no worst case. Have it report usage "
                    "(tokens and --price give a cost), or drop the cap."
                )

    def _accept(self, turn: Turn) -> Turn:
        """Keeps a reply's text, without keys, so that the script gets the same answer fresh or replayed.

        Raises `NotJson` for a result that cannot be recorded at all.
        """
        redact = self._branch.shared.keys.redact
        answer = turn.answer = redact(turn.answer if isinstance(turn.answer, str) else to_json(turn.answer, "answer"))
        turn.tool_calls = [replace(call, arguments=redact(call.arguments)) for call in turn.tool_calls]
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
            end = self.finish("completed", answer=self.answer.data, received=self._received[:-1])
            self._run.partial = end.answer
        else:
            status, cause, detail = self._explain(error)
            end = self.finish(status, cause=cause, detail=detail, received=self._received, abandoned=task.abandoned)
        self._timeout.cancel()
        self._settle(None, billed=task.awaits_reply)
        if self._held:
            asyncio.gather(*self._held).add_done_callback(lambda _: self._gate.leave())
            self._run.loop.call_soon(self._gate.wake)
        elif end.status == "failed":  # its caller goes first, to ask for a retry or to end the run
            self._run.loop.call_soon(self._gate.leave)
        else:
            self._gate.leave()

    def _explain(self, error: BaseException) -> tuple[events.CallEnding, str, str]:
        """Gives the status, cause and detail that an exception means. An unexpected one also fails the run."""
        if isinstance(error, ChildFailed):
            return "failed", error.cause, error.detail
        if isinstance(error, _OutOfBudget):
            return "cancelled", "budget", f"{error}: it needed another request"
        stopped = self._stopped_by or self._run.aborted
        if isinstance(error, Exited) or (stopped and isinstance(error, asyncio.CancelledError)):
            return "cancelled", "cancelled", "cancelled while it ran"
        if isinstance(error, CannotStart):
            self._run.fail(cannot_start(error))
            return "failed", "provider-error", str(error)
        headline, traceback = tracebacks.headline(error), tracebacks.formatted(error, self._branch.shared.name_file)
        self._run.fail(f"child agent run failed: {headline}", traceback)
        return "failed", "provider-error", headline
