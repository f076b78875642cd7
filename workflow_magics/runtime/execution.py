"""One live run: what it shares, how it is stopped, and the one place where it settles."""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Coroutine
from dataclasses import replace
from types import FrameType
from typing import Any

from workflow_magics.budget.axes import Budget
from workflow_magics.budget.gate import Gate
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.pace import Pace
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.providers.registry import Providers
from workflow_magics.records import events
from workflow_magics.runtime import collector, tracebacks
from workflow_magics.runtime.ambient import AMBIENT, Ambient
from workflow_magics.runtime.backstops import Backstops, FailureWatch
from workflow_magics.runtime.branch import PHASE, Branch
from workflow_magics.runtime.opening import OpeningScope
from workflow_magics.runtime.scope import Exited, Scope
from workflow_magics.runtime.scribe import Scribe
from workflow_magics.runtime.script import Script

DEFAULT_REASON = "workflow cancelled"
PARENT_REASON = "parent step aborted"
SIGNAL_REASON = "workflow signal aborted (kernel interrupt)"
# After an error, how long the requests that were already sent may take. They are paid for either way.
DRAIN_SECONDS = 30.0

# The loop holds tasks weakly, and nobody need hold a background run.
_LIVE: set["Execution"] = set()


class Execution:
    def __init__(
        self, script: Script, scribe: Scribe, budget: Budget, backstops: Backstops, providers: Providers, args: Any
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self.script, self.budget = script, budget
        self.scribe, self.state = scribe, scribe.state
        self.operator: Any = None
        self.leaf = Branch(self, leaf=True)  # where tools and model functions run
        self.max_items = backstops.max_items
        self.failures = FailureWatch(backstops.max_failures)
        start = self.state.start
        carried = start.carried or events.Carried()
        self._gate = Gate(
            self.enforced(budget),
            start.admission or "reserve",
            self.loop.time,
            self._blocked,
            carried=carried.charge,
            carried_agents=carried.agents,
        )
        self._paces: dict[str, Pace] = {}
        self._providers = [providers]
        self.groups = 0
        self.left_open: set[Callable[[], object]] = set()
        self.in_flight: set[asyncio.Task[Any] | None] = set()  # the children that are waiting on a request
        self.last_finished: Any = None
        self.exception: BaseException | None = None
        self.on_settled: list[Callable[[], object]] = []
        self.done = asyncio.Event()

        self.stopping = False  # no child will start
        self.aborted = False  # and none will send another request
        self.interrupted = False  # set inside the signal handler, ahead of the cancellation
        self._drain: asyncio.TimerHandle | None = None
        self._ending: events.RunEnd | None = None
        self._held, self._relaxed = contextlib.ExitStack(), False
        self._began = self.loop.time()
        self._scopes: set[Scope] = set()

        _LIVE.add(self)
        scribe.open(self._disk_failed, lambda reason: self.on_loop(self.cancel, reason))
        root = Branch(self)
        context = root.context()
        context.run(PHASE.set, None)
        context.run(AMBIENT.set, Ambient(self._gate, budget, providers, args))
        self._root = root.scope = OpeningScope(self, backstops.slice_ms, context, self._tracked(self._script_ended))
        self._scopes.add(self._root)

    def now(self) -> float:
        return round((self.loop.time() - self._began) * 1e6) / 1e6  # several times quicker than round(…, 6)

    def enforced(self, budget: Budget) -> Budget:
        """A dry run is there to find the whole cost, so no spend cap stops it."""
        return replace(budget, max_usd=None, max_tokens=None) if self.state.start.dry_run else budget

    def pace(self, pool: str) -> Pace:
        if pool not in self._paces:
            self._paces[pool] = Pace(None if self.state.start.dry_run else self.state.start.rpm)
        return self._paces[pool]

    def own(self, providers: Providers) -> None:
        """Close these too when the run settles."""
        self._providers.append(providers)

    def relax_collector(self) -> None:
        """Until the run has settled, since indexing its calls makes as many objects again."""
        if not self._relaxed:
            self._relaxed = True
            self._held.enter_context(collector.relaxed())

    @property
    def draining(self) -> bool:
        """Whether it has failed, and is waiting only for the answers to requests that were already sent."""
        return self._drain is not None

    @property
    def children_cancelled(self) -> bool:
        return self.aborted and not self.draining

    def record(self, event: events.Event) -> None:
        if not self.state.end:
            self.scribe.record(event)

    def on_loop(self, action: Callable[..., None], *arguments: Any) -> None:
        """Tools and buttons may call from another thread."""
        if threading.get_ident() == self._thread:
            action(*arguments)
        elif not self.loop.is_closed():
            self.loop.call_soon_threadsafe(action, *arguments)

    def spawn(
        self, work: Coroutine[Any, Any, Any], context: contextvars.Context, on_end: Callable[[Scope], None]
    ) -> Scope:
        """The run does not settle until this has ended."""
        scope = Scope(self.loop, work, context, self._tracked(on_end))
        self._scopes.add(scope)
        return scope

    def trace(self, source: BaseException | FrameType) -> str:
        if isinstance(source, BaseException):
            return self._without_keys(tracebacks.of_error(source, self.script.name_file))
        return tracebacks.of_frame(source, self.script.name_file)

    def block(self, axis: str, reason: str | None = None) -> None:
        """Halt the run as a budget would. Children that have started may finish."""
        self._gate.close(Stop(axis, reason))

    def fail(self, message: str, traceback: str | None = None) -> None:
        self._decide("error", error=message, traceback=traceback or None)
        self._abort(drain=True)

    def cancel(self, reason: str | None = None) -> None:
        """Asking again gives up on whatever is still resisting."""
        if self.draining:
            self._end_drain()
        elif self.aborted:
            self.loop.call_soon(self.abandon)
        self._decide("cancelled", error=f"workflow run cancelled: {reason or DEFAULT_REASON}")
        self._abort()

    def abandon(self) -> None:
        """Never resume whatever has not ended yet."""
        for scope in list(self._scopes):
            scope.suspend()

    def note_failure(self, detail: str, *, opening: bool = False) -> None:
        if not self.stopping and (fault := self.failures.failed(detail, opening=opening)):
            self.fail(fault)

    def _blocked(self, stop: Stop) -> None:
        if stop.axis and self._decide("blocked", stopped_by=stop.axis):
            self.record(events.BudgetStop(t=self.now(), axis=stop.axis, message=stop.message, reason=stop.reason))

    def _without_keys(self, text: str) -> str:
        for providers in self._providers:
            text = providers.without_keys(text)
        return text

    def _decide(self, status: events.Ending, **details: Any) -> bool:
        """The first outcome stands."""
        if self._ending:
            return False
        self._ending = events.RunEnd(t=0, status=status, **details)
        self.stopping = True
        if self._ending.error:
            self._ending.error = self._without_keys(self._ending.error)
        if status != "blocked":
            self._gate.close(Stop())
        return True

    def _abort(self, *, drain: bool = False) -> None:
        if self.aborted:
            return
        self.aborted = True
        self._gate.close(Stop())
        if drain and self.in_flight:
            self._drain = self.loop.call_later(DRAIN_SECONDS, self._end_drain)
        self._cancel_scopes()

    def _end_drain(self) -> None:
        if self._drain:
            self._drain.cancel()
            self._drain = None
            self._cancel_scopes()

    def _cancel_scopes(self) -> None:
        for scope in list(self._scopes):
            if not (self.draining and scope.task in self.in_flight):
                scope.cancel()

    def _tracked(self, on_end: Callable[[Scope], None]) -> Callable[[Scope], None]:
        def ended(scope: Scope) -> None:
            self._scopes.discard(scope)
            if isinstance(scope.error, Exited):
                self._exited(scope.error.error)
            try:
                on_end(scope)
            finally:
                if not self._scopes:
                    self._settle()

        return ended

    def _exited(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            self.cancel(SIGNAL_REASON)
        else:
            self.fail(f"the script called sys.exit() ({error!r}). Use `return` to end it early.", self.trace(error))

    def _script_ended(self, scope: Scope) -> None:
        error = scope.error
        if self.interrupted and not self.stopping:
            self.cancel(SIGNAL_REASON)
        if error is None:
            self._returned(scope.result)
        elif isinstance(error, asyncio.CancelledError) and (self._ending or (scope.task and scope.task.cancelling())):
            self._decide("cancelled", error=f"workflow run cancelled: {PARENT_REASON}")
        elif not isinstance(error, Exited):
            self.exception = error
            self._decide("error", error=tracebacks.headline(error))
            if self._ending and not self._ending.traceback:  # kept even after a stop, which it does not overrule
                self._ending.traceback = self.trace(error)
        status = self._ending.status if self._ending else None
        if status != "blocked":
            self._abort(drain=status == "error")

    def _returned(self, result: Any) -> None:
        try:
            value = to_json(result)
        except NotJson as error:
            self._decide("error", error=f"the script's return value cannot be kept: {error}")
            return
        if not self._decide("completed", value=value) and self._ending:
            self._ending.partial = value

    def _settle(self) -> None:
        ending = self._ending
        if ending is None or self.state.end:
            return
        self.aborted = True
        self._end_drain()
        for end in list(self.left_open):  # the calls and groups of tasks that the script made and left behind
            end()
        if ending.status != "completed" and ending.partial is None:
            ending.partial = self.state.last_answer
            with contextlib.suppress(NotJson):
                ending.partial = to_json(self.last_finished)
        ending.t = self.now()
        try:
            self.record(ending)
            for listener in self.on_settled:
                listener()
        finally:
            # It begins once this returns. It is made first so that no fault in closing leaves the caller waiting.
            self._closing = Scope(self.loop, self._close_providers(), contextvars.Context(), self._closed)
            self._closing.expect_end()
            with self._held:
                self.scribe.close()

    async def _close_providers(self) -> None:
        for providers in self._providers:
            await providers.close()

    def _closed(self, _: Scope) -> None:
        _LIVE.discard(self)
        self.done.set()

    def _disk_failed(self, error: OSError) -> None:
        self.fail(f"the journal could not be written ({error}), so the run stopped before spending more.")
