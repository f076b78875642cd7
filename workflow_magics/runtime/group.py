"""The branches of one fan-out or pattern, from `group_start` to `group_end`."""

import asyncio
import contextvars
import functools
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any

from workflow_magics.records import events
from workflow_magics.runtime import collector, tracebacks
from workflow_magics.runtime.ambient import AMBIENT, ambient
from workflow_magics.runtime.backlog import Backlog
from workflow_magics.runtime.backstops import DEFAULT_MAX_ITEMS
from workflow_magics.runtime.branch import UNNAMED, Branch, enter
from workflow_magics.runtime.scope import Exited, Scope

WINDOW = 1024
AT_A_TURN = 32  # of the loop
BATCH = 128  # branches that replay or begin between two turns


async def opening(primitive: str) -> Branch:
    """What a fan-out or a pattern does first. None begins after a stop."""
    parent = await enter(primitive)
    if parent.stopping:
        parent.execution.record(events.GroupSkipped(t=parent.execution.now(), place=parent.place))
        await parent.halt()
    return parent


async def contained(parent: Branch, kind: str, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Run `work` as a branch of its own, so that a stop ends it with `None` and the pattern around it returns."""
    (result,) = await Group(parent, kind, 1, lambda _: work(), None).run(as_partial=False)
    return result


class Group:
    """With no `width` no branch waits for another to end, since that one may be waiting for it.

    Branches that are `single_calls` cannot be. Past a window of those, the rest cost no task until their turn, and
    up to the first that does not replay, they cost none at all. Other branches begin at once, except in a huge
    fan-out, where they begin in batches for as long as it has less than a window of calls under way.
    """

    def __init__(
        self,
        parent: Branch,
        kind: str,
        size: int,
        work: Callable[[int], Coroutine[Any, Any, Any]],
        width: int | None,
        *,
        single_calls: bool = False,
    ) -> None:
        execution = self._execution = parent.execution
        window = max(WINDOW, 2 * execution.budget.concurrency)
        if windowed := single_calls and not width and size > window:
            width = window
        self._parent, self._work, self._width = parent, work, width or size
        self.id = execution.groups
        execution.groups += 1
        parent.name(UNNAMED)
        ordinal = parent.ordinal("group")
        if size >= collector.LARGE:
            execution.relax_collector()
        self._unbegun = deque(
            Branch(execution, parent, (*parent.place, self.id, index), f"{ordinal}.{index}") for index in range(size)
        )
        self._at_a_turn = max(AT_A_TURN, execution.budget.concurrency) if single_calls else size
        self._may_replay = single_calls and execution.scribe.replays
        self._context = parent.context()
        self._backlog: Backlog | None = None
        if size > DEFAULT_MAX_ITEMS and not (width or single_calls) and kind in ("parallel", "pipeline"):
            self._backlog, around = Backlog(window), ambient()
            self._context.run(AMBIENT.set, replace(around, backlogs=(*around.backlogs, self._backlog)))
        self._results: list[Any] = [None] * size
        self._errors: dict[int, BaseException] = {}
        self._live: set[Scope] = set()
        self._cancelled = False
        self._idle = asyncio.Event()
        execution.left_open.add(self._record_end)
        execution.record(
            events.GroupStart(
                t=execution.now(),
                group=self.id,
                kind=kind,
                place=parent.place,
                size=size,
                concurrency=width,
                windowed=windowed,
            )
        )

    def name_branches(self, names: Iterable[str | None]) -> None:
        """One that is given no name takes that of its first request."""
        for branch, name in zip(self._unbegun, names, strict=True):
            if name:
                branch.name(name)

    def cancel(self) -> None:
        """End every branch but the one that asks. Each gives `None`."""
        self._cancelled = True
        for scope in list(self._live):
            scope.cancel()

    async def run(self, *, as_partial: bool = True) -> list[Any]:
        """`as_partial` says whether the results are worth keeping as `Run.partial`, should the run end here."""
        execution = self._execution
        try:
            if self._may_replay:
                await self._replay_leading()
            elif self._backlog:
                await self._begin_in_batches(self._backlog)
            self._fill()
            await self._idle.wait()
        except asyncio.CancelledError:
            self.cancel()
            if self._live:
                await self._idle.wait()
            raise
        finally:
            for branch in self._unbegun:
                branch.close()
            self._record_end()
        if execution.aborted:
            await self._parent.halt()
        if self._errors and len(self._errors) == len(self._results):
            raise self._errors[0]
        if as_partial:
            execution.last_finished = list(self._results)
        return self._results

    def _record_end(self) -> None:
        self._execution.left_open.discard(self._record_end)
        self._execution.record(events.GroupEnd(t=self._execution.now(), group=self.id))

    async def _replay_leading(self) -> None:
        """It stops at the first call that must wait, since those after it would be recorded out of order."""
        while self._unbegun and not self._execution.aborted:
            branch = self._unbegun.popleft()
            branch.taskless, index = True, branch.place[-1]
            work, context = self._work(index), self._context.run(branch.context)
            try:
                context.run(work.send, None)
            except StopIteration as returned:
                self._note_end(branch, returned.value, None)
            except Exception as error:
                self._note_end(branch, None, error)
            else:
                self._spawn(branch, work, context)
                return
            finally:
                branch.taskless = False
            if (index + 1) % BATCH == 0:
                await asyncio.sleep(0)

    async def _begin_in_batches(self, backlog: Backlog) -> None:
        execution = self._execution
        while self._unbegun and not execution.aborted:
            batch = min(BATCH, len(self._unbegun))
            begun = len(self._results) - len(self._unbegun) + batch
            execution.record(events.BranchesBegun(t=execution.now(), group=self.id, begun=begun))
            for _ in range(batch):
                self._begin_next()
            await backlog.room()

    def _fill(self) -> None:
        execution = self._execution
        room = 0 if self._backlog else self._width - len(self._live)
        for begun in range(min(room, len(self._unbegun))):
            if self._cancelled or execution.aborted:
                break
            if begun == self._at_a_turn:  # so that the first requests do not wait for the rest to be queued
                execution.loop.call_soon(self._fill)
                break
            self._begin_next()
        if not self._live:
            self._idle.set()

    def _begin_next(self) -> None:
        branch = self._unbegun.popleft()
        # From the parent's context, not from that of the branch that made room.
        self._spawn(branch, self._work(branch.place[-1]), self._context.run(branch.context))

    def _spawn(self, branch: Branch, work: Coroutine[Any, Any, Any], context: contextvars.Context) -> None:
        branch.scope = self._execution.spawn(work, context, functools.partial(self._ended, branch))
        self._live.add(branch.scope)
        self._idle.clear()

    def _ended(self, branch: Branch, scope: Scope) -> None:
        self._live.discard(scope)
        self._note_end(branch, scope.result, scope.error)
        self._fill()

    def _note_end(self, branch: Branch, result: Any, error: BaseException | None) -> None:
        execution, index = self._execution, branch.place[-1]
        branch.close()
        if error is None:
            self._results[index] = result
        elif not isinstance(error, asyncio.CancelledError | Exited):
            self._errors[index] = error
            headline = tracebacks.headline(error)
            execution.record(
                events.BranchError(
                    t=execution.now(), place=branch.place, error=headline, traceback=execution.trace(error)
                )
            )
            execution.note_failure(headline)
