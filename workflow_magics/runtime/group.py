"""The branches of one fan-out or pattern, from `group_start` to `group_end`."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from workflow_magics.records import events
from workflow_magics.runtime import tracebacks
from workflow_magics.runtime.branch import UNNAMED, Branch, enter
from workflow_magics.runtime.scope import Exited, Scope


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
    """With no `width` every branch begins at once, so that replays never wait behind fresh calls."""

    def __init__(
        self, parent: Branch, kind: str, size: int, work: Callable[[int], Coroutine[Any, Any, Any]], width: int | None
    ) -> None:
        execution = self._execution = parent.execution
        self._parent, self._work, self._width = parent, work, width or size
        self.id = execution.groups
        execution.groups += 1
        parent.name(UNNAMED)
        ordinal = parent.ordinal("group")
        self._branches = [
            Branch(execution, parent, (*parent.place, self.id, index), f"{ordinal}.{index}") for index in range(size)
        ]
        self._context = parent.context()
        self._results: list[Any] = [None] * size
        self._errors: dict[int, BaseException] = {}
        self._live: set[Scope] = set()
        self._begun = 0
        self._cancelled = False
        self.idle = asyncio.Event()
        execution.left_open.add(self._record_end)
        execution.record(
            events.GroupStart(
                t=execution.now(), group=self.id, kind=kind, place=parent.place, size=size, concurrency=width
            )
        )

    def name_branches(self, names: Iterable[str | None]) -> None:
        """One that is given no name takes that of its first request."""
        for branch, name in zip(self._branches, names, strict=True):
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
            self._fill()
            await self.idle.wait()
        except asyncio.CancelledError:
            self.cancel()
            if self._live:
                await self.idle.wait()
            raise
        finally:
            for branch in self._branches[self._begun :]:
                branch.close()
            self._record_end()
        if execution.aborted:
            await self._parent.halt()
        if self._errors and len(self._errors) == len(self._branches):
            raise self._errors[0]
        if as_partial:
            execution.last_finished = list(self._results)
        return self._results

    def _record_end(self) -> None:
        self._execution.left_open.discard(self._record_end)
        self._execution.record(events.GroupEnd(t=self._execution.now(), group=self.id))

    def _fill(self) -> None:
        execution = self._execution
        while len(self._live) < self._width and self._begun < len(self._branches):
            if self._cancelled or execution.aborted:
                break
            index, branch = self._begun, self._branches[self._begun]
            self._begun += 1
            # From the parent's context, not from that of the branch that made room.
            context = self._context.run(branch.context)
            branch.scope = execution.spawn(self._work(index), context, functools.partial(self._ended, index))
            self._live.add(branch.scope)
        if not self._live:
            self.idle.set()

    def _ended(self, index: int, scope: Scope) -> None:
        execution, branch, error = self._execution, self._branches[index], scope.error
        self._live.discard(scope)
        branch.close()
        if error is None:
            self._results[index] = scope.result
        elif not isinstance(error, asyncio.CancelledError | Exited):
            self._errors[index] = error
            headline = tracebacks.headline(error)
            execution.record(
                events.BranchError(
                    t=execution.now(), place=branch.place, error=headline, traceback=execution.trace(error)
                )
            )
            execution.note_failure(headline)
        self._fill()
