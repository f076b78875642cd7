"""The branches of one fan-out, from `group_start` to `group_end`."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from workflow_magics.records import events
from workflow_magics.runtime import tracebacks
from workflow_magics.runtime.branch import UNNAMED, Branch
from workflow_magics.runtime.scope import Exited, Scope


class Group:
    """With no `width` every branch begins at once, so that replays never wait behind fresh calls."""

    def __init__(
        self, parent: Branch, kind: str, size: int, work: Callable[[int], Coroutine[Any, Any, Any]], width: int | None
    ) -> None:
        execution = self._execution = parent.execution
        self._parent, self._work, self._width = parent, work, width or size
        self._id = execution.groups
        execution.groups += 1
        parent.name(UNNAMED)
        ordinal = parent.ordinal("group")
        self._branches = [
            Branch(execution, parent, (*parent.place, self._id, index), f"{ordinal}.{index}") for index in range(size)
        ]
        self._context = parent.context()
        self._results: list[Any] = [None] * size
        self._errors: dict[int, BaseException] = {}
        self._live: set[Scope] = set()
        self._begun = 0
        self._cancelled = False
        self._idle = asyncio.Event()
        execution.record(
            events.GroupStart(
                t=execution.now(), group=self._id, kind=kind, place=parent.place, size=size, concurrency=width
            )
        )

    def name_branches(self, names: Iterable[str | None]) -> None:
        for branch, name in zip(self._branches, names, strict=True):
            if name:
                branch.name(name)

    async def run(self) -> list[Any]:
        execution = self._execution
        try:
            self._fill()
            await self._idle.wait()
        except asyncio.CancelledError:
            self._cancelled = True
            for scope in list(self._live):
                scope.cancel()
            if self._live:
                await self._idle.wait()
            raise
        finally:
            for branch in self._branches[self._begun :]:
                branch.close()
            execution.record(events.GroupEnd(t=execution.now(), group=self._id))
        if execution.aborted:
            await self._parent.halt()
        if self._errors and len(self._errors) == len(self._branches):
            raise self._errors[0]
        execution.last_finished = list(self._results)
        return self._results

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
            self._idle.set()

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
