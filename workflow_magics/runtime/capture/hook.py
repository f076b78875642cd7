"""One run's use of the hook on httpx: which requests it takes, which it refuses, and when it lets go."""

import asyncio
import contextlib
import contextvars
import functools
import importlib
import os
import threading
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any, NoReturn

from workflow_magics import collector
from workflow_magics.errors import Halt, Refused
from workflow_magics.identity.inputs import clients, network
from workflow_magics.identity.inputs.clients import Outgoing
from workflow_magics.once import call_on, in_a_thread, running_loop
from workflow_magics.providers.capture.lines import AwaitedLine, BlockingLine, Line, halt_here
from workflow_magics.providers.capture.requests import ModelRequest, recognised
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches import sites, stalls, threads
from workflow_magics.runtime.branches.branch import CURRENT, MAX_HALTS, Branch
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.runtime.branches.nests import Nest, current_nest
from workflow_magics.runtime.branches.window import BATCH
from workflow_magics.runtime.capture import forks, script_thread
from workflow_magics.runtime.children.own_loop import is_at_gateway
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.lifecycle.tasks import ManagedTask
from workflow_magics.runtime.script import Script, tracebacks

_CAPTURE: contextvars.ContextVar["Capture | None"] = contextvars.ContextVar("workflow capture", default=None)

_ON_THE_LOOP = "a synchronous client holds up the loop that must admit its request"
_IN_A_SCRIPT = "Add --capture to a cell that has no await, or use the async client and await it"
_IN_A_FUNCTION = "Use the async client and await it, or define the function without `async`"
_IN_THE_BACKGROUND = "a background response reports no usage", "Leave out background=True"
_UNREAD = "its protocol is not one that a run can read", "Ask that model through agent(), or in an earlier cell"
_IN_A_FORK = "another process made it", "Use threads, such as a ThreadPoolExecutor's, in place of processes"
_BOTH_KINDS = (
    "a synchronous request is waiting for async ones, whose event loop it holds up. "
    "Use the async client for all of that loop's requests."
)


class Capture:
    """It takes requests from when it is made, in the `context` that it is given, until the run is over."""

    def __init__(self, root: Branch, context: contextvars.Context) -> None:
        self._root, self._run = root, root.run
        self._crew, self.forks = threads.Crew(), forks.Forks(self._asked_in_a_fork)
        self._open: set[Line] = set()  # whose calls are under way
        self._none_open = asyncio.Event()
        self._calls = in_a_thread(functools.partial(importlib.import_module, f"{__package__}.calls"))  # which is slow
        self._halts_of_script = self._made = 0
        context.run(_CAPTURE.set, self)
        context.run(threads.CREW.set, self._crew)
        self._hooks = contextlib.ExitStack()
        self._hooks.callback(self.forks.release)
        self._hooks.enter_context(clients.taking(_take))
        self._hooks.enter_context(self._crew.gathering())
        self._tasks_before = set(map(id, asyncio.all_tasks()))
        self._has_taken = False
        self._run.on_settled(self._let_go)

    def host(self, script: Script) -> None:
        """Has the script run in a thread under `--capture`, and end only once its requests have."""
        if self._run.state.start.capture:
            script.call = script_thread.ScriptThread(self._run, self._crew).call
        script.finish = self._finish

    # On the client's thread

    def take(self, outgoing: Outgoing) -> Callable[[], Any] | None:
        end = self._run.state.end
        if (end and end.status == "completed") or is_at_gateway(self._run, outgoing.request.url):
            return None
        request = recognised(outgoing.request)
        if not (request or network.asks_a_model(outgoing.request.method, outgoing.request.url.path)):
            return None
        if self.forks.is_in_one:
            if self.forks.tell() and (refusal := self._refusal("a model", *_IN_A_FORK)):
                raise Refused(refusal)
            return None
        if not request:
            self._cannot_meter(outgoing.request.url.host, *_UNREAD, is_readable=False)
            return None
        self._has_taken = True
        if self._run.aborted:
            self._halt()
        if request.body.get("background"):
            self._cannot_meter(request.address.model, *_IN_THE_BACKGROUND)
            return None
        if outgoing.is_async:
            self._submit(request, awaited := AwaitedLine(outgoing, self._run.loop))
            return awaited.receive
        if running_loop() is self._run.loop or self._crew.holds_up_the_loop():
            self._cannot_wait(request)
            return None
        self._submit(request, line := BlockingLine(outgoing, self._run.loop))
        return functools.partial(line.receive, functools.partial(self._may_wait, request, line))

    def _submit(self, request: ModelRequest, line: Line) -> None:
        nest, branch = current_nest(), CURRENT.get()
        frame = sites.in_notebook()
        work = functools.partial(self._make, request, line, frame and sites.Site(frame.f_code, frame.f_lasti), nest)
        if nest:
            nest.submit(work).add_done_callback(lambda done: _ended(line, done.exception()))
        else:
            call_on(self._run.loop, self._begin, work, line, branch, contextvars.copy_context())

    def _may_wait(self, request: ModelRequest, line: Line) -> bool:
        """Says no if the request is to be sent unseen after all. Raises `Halt` if it can never be answered."""
        if self._run.state.end or self._run.loop.is_closed():
            if self._run.state.status == "completed" and line.taken.cancel():
                return False
            raise halt_here()
        if self._crew.holds_up_the_loop():
            if not line.taken.cancel():
                self._fail(f"{_ON_THE_LOOP}. {_fix()}.")
            self._cannot_wait(request)
            return False
        if line.loop and monotonic() - line.made_at > stalls.BLOCKED_SECONDS and self._waits_for_own_loop(line):
            self._fail(_BOTH_KINDS)
        return True

    def _waits_for_own_loop(self, line: Line) -> bool:
        others = (other for other in list(self._open) if other.outgoing.is_async and other.loop is line.loop)
        return not line.in_flight and any(other.in_flight for other in others)

    def _cannot_wait(self, request: ModelRequest) -> None:
        self._cannot_meter(request.address.model, _ON_THE_LOOP, _fix())

    def _cannot_meter(self, name: str, why: str, fix: str, *, is_readable: bool = True) -> None:
        """Ends the run if it has promised to limit its spending. Otherwise it only notes what it cannot count."""
        if refusal := self._refusal(name, why, fix, is_readable=is_readable):
            self._fail(refusal)
        self._run.record(events.Unseen(message=f"What was spent on {name} is not counted, since {why}. {fix}."))

    def _refusal(self, name: str, why: str, fix: str, *, is_readable: bool = True) -> str | None:
        """Says which promise an unmetered request would break. A cap and `sim` cover only what a run can read."""
        start, context = self._run.state.start, call_context()
        promises = {
            "--dry-run": start.dry_run,
            "--replay-only": start.replay == "replay-only",
            "a spend cap": is_readable and context.gate.capped_axes,
            "sim": is_readable and _may_simulate(current_nest()) and context.providers.is_sim,
        }
        promise = next((name for name, is_made in promises.items() if is_made), None)
        return promise and f"under {promise}, a request to {name} was not sent, since {why}. {fix}."

    def _fail(self, message: str) -> NoReturn:
        frame = sites.in_notebook()
        traceback = frame and tracebacks.formatted(frame, self._root.shared.name_file)
        if running_loop() is self._run.loop:
            self._run.fail(message, traceback)
        else:
            call_on(self._run.loop, self._run.fail, message, traceback)
        raise halt_here()

    def _halt(self) -> NoReturn:
        """Refuses a request of a run that has stopped. A script that catches that for ever is left waiting for good."""
        if self._run.state.end and threading.current_thread().name == script_thread.NAME:
            self._halts_of_script += 1
            if self._halts_of_script > MAX_HALTS:
                threading.main_thread().join()
        raise halt_here()

    # On the run's loop

    def _asked_in_a_fork(self) -> None:
        with contextlib.suppress(Halt):
            self._cannot_meter("a model", *_IN_A_FORK)

    def _begin(
        self,
        work: Callable[[Branch], Coroutine[Any, Any, None]],
        line: Line,
        parent: Branch,
        context: contextvars.Context,
    ) -> None:
        """Starts a request of the script's in a branch of its own, as if the script had made a task for it."""
        if self._run.aborted:
            line.put(line.halt())
            return
        branch = Branch(self._run, parent.shared, parent, parent.place, windows=parent.windows, sites=parent.sites)

        def ended(task: ManagedTask) -> None:
            branch.close()
            _ended(line, task.error)
            if isinstance(task.error, Halt) and self._run.stage is not Stage.RUNNING and self._root.task:
                self._root.task.expect_end()

        context.run(CURRENT.set, branch)
        branch.task = self._run.spawn(work(branch), context, ended)

    async def _make(
        self, request: ModelRequest, line: Line, caller: sites.Site | None, nest: Nest | None, branch: Branch
    ) -> None:
        if not line.taken.set_running_or_notify_cancel():
            return
        self._made += 1
        if self._made == BATCH and not self._run.state.end:  # the script is a large fan-out in all but name
            self._run.on_settled((relaxed := contextlib.ExitStack()).close)
            relaxed.enter_context(collector.relaxed())
        task = asyncio.current_task()
        self._open.add(line)
        self._none_open.clear()
        try:
            calls = await self._calls()
            line.on_hang_up = lambda: calls.give_up(task, in_flight=line.in_flight)
            if line.has_hung_up:
                raise asyncio.CancelledError
            with branch.windows:
                call = await calls.CapturedCall(branch, request, line).make(caller, may_simulate=_may_simulate(nest))
            if nest and call.simulated:
                nest.has_simulated = True
        except Halt:
            self._close(line)
            if self._run.stage is Stage.STOPPING:  # this ends the code that would take in the replies that are paid for
                await self._none_open.wait()
            raise
        except asyncio.CancelledError:
            if not line.has_hung_up:
                raise
            line.put(line.halt())
        finally:
            self._close(line)

    def _close(self, line: Line) -> None:
        line.on_hang_up = lambda: None
        self._open.discard(line)
        if not self._open:
            self._none_open.set()

    async def _finish(self) -> None:
        """Waits for the script's threads under `--capture`, and then for the replies that nobody reads any more."""
        while self._run.state.start.capture and (jobs := [job for job in list(self._crew.awaited) if not job.done()]):
            await _ends_of(jobs)
        self.forks.look()
        for line in self._open:
            line.hang_up()
        if self._open:
            await self._none_open.wait()

    def _let_go(self) -> None:
        """Takes the hooks away. If the run was stopped, code that it has left running is refused until that ends."""
        stopped = self._run.state.status != "completed" and (self._has_taken or self._run.state.start.capture)
        tasks = [task for task in asyncio.all_tasks() if id(task) not in self._tasks_before] if stopped else []
        left: list[Any] = [*self._crew.jobs, *filter(_is_users, tasks)] if stopped else []
        if left := [each for each in left if not each.done()]:
            left[0].add_done_callback(lambda _: self._look_again())
        else:
            self._hooks.close()

    def _look_again(self) -> None:
        if self._run.loop.is_closed():
            self._hooks.close()
        else:
            call_on(self._run.loop, self._let_go)


def _take(outgoing: Outgoing) -> Callable[[], Any] | None:
    capture = _CAPTURE.get()
    return capture.take(outgoing) if capture and threads.in_users_code() else None


def _before_a_fork() -> None:
    if (capture := _CAPTURE.get()) and threads.in_users_code():
        capture.forks.expect_one()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_a_fork)


def _ended(line: Line, error: BaseException | None) -> None:
    if error:
        line.put(line.halt() if isinstance(error, asyncio.CancelledError) else error)


def _may_simulate(nest: Nest | None) -> bool:
    """Whether `sim` may answer. A tool or an agent works for a model of its own, which would build on a placeholder."""
    return nest is None or nest.is_step


def _fix() -> str:
    return _IN_A_FUNCTION if current_nest() else _IN_A_SCRIPT


def _is_users(task: "asyncio.Task[Any]") -> bool:
    frame = getattr(task.get_coro(), "cr_frame", None)
    module = str(frame.f_globals.get("__name__")) if frame else ""
    return not module.startswith(("workflow_magics.", "ipykernel.", "IPython.", "tornado."))


async def _ends_of(jobs: list[threads.Job]) -> None:
    """Waits for jobs, and leaves their results and errors to whoever made them."""
    loop = asyncio.get_running_loop()
    for job in jobs:
        ended = asyncio.Event()
        job.add_done_callback(lambda _, ended=ended: call_on(loop, ended.set))  # type: ignore[misc]
        await ended.wait()
