"""The branches of one fan-out or pattern, from `group_start` to `group_end`."""

import asyncio
import contextlib
import functools
import itertools
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from workflow_magics import collector
from workflow_magics.errors import CallFailed, Refused
from workflow_magics.records.index.ties import RowKey
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches import sites
from workflow_magics.runtime.branches.branch import UNNAMED, Branch, enter
from workflow_magics.runtime.branches.items import discard_unstarted
from workflow_magics.runtime.branches.window import BATCH, Window, Windows
from workflow_magics.runtime.lifecycle.active_run import Stage
from workflow_magics.runtime.lifecycle.backstops import DEFAULT_MAX_ITEMS
from workflow_magics.runtime.lifecycle.so_far import FanOut
from workflow_magics.runtime.lifecycle.tasks import Exited, ManagedTask
from workflow_magics.runtime.script import tracebacks

NAMED_AHEAD = 8192  # branches, in a group that draws its names as it goes
WINDOW = 1024  # calls under way, or twice the run's width if that is more


class NamedRow(NamedTuple):
    """What replay knows a map's branch by: the name of what it asks, if that is known yet, and its row."""

    name: str | None
    key: RowKey


async def enter_group(primitive: str) -> Branch:
    """Gives the branch that a fan-out or a pattern is in. After a stop it ends that branch instead."""
    parent = await enter(primitive)
    if parent.stopping:
        parent.run.record(events.GroupSkipped(place=parent.place))
        await parent.halt()
    return parent


class ArgumentCheck:
    """Enters a group to check its arguments. A `Refused` in the block fails the run, and closes any calls `given`."""

    def __init__(self, primitive: str, *given: Any) -> None:
        self._primitive, self._given = primitive, given

    async def __aenter__(self) -> Branch:
        self._parent = await enter_group(self._primitive)
        return self._parent

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Refused):
            discard_unstarted(self._given)
            await self._parent.fault(f"{self._primitive} {error}")


async def contained(parent: Branch, kind: str, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Runs `work` as a branch of its own, so that a stop ends it with `None` and the pattern around it returns."""
    (result,) = await Group(parent, kind, 1, lambda _: work()).run()
    return result


class Group:
    """Runs `work(index)` as each of `size` branches, which begin in order as there is room.

    With a `concurrency`, there is room while fewer branches than that are under way. Without one there is room for
    all, so that each claims its own samples, but more than `window_above` of them save memory with a `Window`.
    A branch that `names` gives no name takes that of its first request. A map's template is its `site`, which stands
    for its line in the kinds of its calls. A `lazy` group draws each name only `NAMED_AHEAD` branches ahead.
    """

    def __init__(
        self,
        parent: Branch,
        kind: str,
        size: int,
        work: Callable[[int], Coroutine[Any, Any, Any]],
        concurrency: int | None = None,
        names: Iterable[str | NamedRow | None] = (),
        window_above: int = DEFAULT_MAX_ITEMS,
        site: str | None = None,
        lazy: bool = False,
    ) -> None:
        run = self._run = parent.run
        if kind == "map" and run.state.start.batch:  # its branches are calls, so a width would only split the batch
            concurrency = None
        self._parent, self._size, self._work, self._width = parent, size, work, concurrency or size
        self.id, self._kind = len(run.state.groups), kind
        parent.name(UNNAMED)
        self._ordinal = parent.ordinal("group")
        self._window = Window(WINDOW, parent.shared.width) if size > window_above and not concurrency else None
        self._sites = (*parent.sites, site) if site else (*parent.sites, *sites.awaiting())
        self._windows = Windows((*parent.windows, self._window)) if self._window else parent.windows
        self._names, self._named = enumerate(names), dict[int, Branch]()
        self._name_more(NAMED_AHEAD if lazy else size)
        self._results: list[Any] = [None] * size
        self._errors: dict[int, BaseException] = {}
        self._live: set[ManagedTask] = set()
        self._cancelled = False
        self._branch_ended = asyncio.Event()
        run.unfinished.add(self._record_end)
        start = events.GroupStart(group=self.id, kind=kind, place=parent.place, size=size, concurrency=concurrency)
        start.template = site
        run.record(start)

    async def run(
        self,
        *,
        as_partial: bool = False,
        so_far: Callable[[list[Any]], Any] | None = None,
        recorded: Callable[[], dict[str, Any]] | None = None,
    ) -> list[Any]:
        """Gives the results in order. `as_partial` keeps them as `Run.partial`, should the run end here.

        A fan-out gives `so_far`, which makes `Run.so_far` of the results that it has, should the run stop first.
        If that is a table, `recorded` gives its form in the journal.
        """
        if so_far:
            self._run.fan_outs[self.id] = FanOut(
                self.id, self._kind, len(self._parent.place), self._results, so_far, recorded
            )
        try:
            with collector.relaxed() if self._size > BATCH else contextlib.nullcontext():
                await self._begin_all()
                await self._fewer_live_than(1)
        except asyncio.CancelledError:
            self.cancel()
            await self._fewer_live_than(1)
            raise
        finally:
            for branch in self._named.values():
                branch.close()
            self._record_end()
            if self._run.stage is Stage.RUNNING and not self._run.aborted:
                self._run.fan_outs.pop(self.id, None)
        if self._run.aborted:
            await self._parent.halt()
        if self._errors and len(self._errors) == self._size:
            raise self._errors[0]
        if as_partial:
            self._run.partial = list(self._results)
        return self._results

    @property
    def has_ended(self) -> bool:
        return self._record_end not in self._run.unfinished

    def cancel(self) -> None:
        """Ends every branch but the one that asks. Each gives `None`."""
        self._cancelled = True
        for task in list(self._live):
            task.cancel()

    async def _begin_all(self) -> None:
        begun = 0
        while begun < self._size:
            room = await self._room(begun)
            if self._cancelled or self._run.aborted:
                return
            batch = range(begun, min(begun + room, self._size))
            begun = batch.stop
            if self._window:  # otherwise `group_start` says it all
                self._run.record(events.BranchesBegun(group=self.id, begun=begun))
            self._name_more(len(batch))
            for index in batch:
                branch = self._named.pop(index, None) or self._branch(index)
                ended = functools.partial(self._ended, branch)
                branch.task = self._run.spawn(self._work(index), branch.context(), ended)
                self._live.add(branch.task)

    def _name_more(self, count: int) -> None:
        """Makes named branches before they begin, so that an earlier branch cannot borrow their samples."""
        drawn = itertools.islice(self._names, count)
        self._named.update((index, self._branch(index, name)) for index, name in drawn if name)

    async def _room(self, begun: int) -> int:
        """Waits until more branches may begin, and gives how many."""
        if self._window:
            return await self._window.room() if begun else BATCH
        await self._fewer_live_than(self._width)
        return self._width - len(self._live)

    async def _fewer_live_than(self, limit: int) -> None:
        while len(self._live) >= limit:
            self._branch_ended.clear()
            await self._branch_ended.wait()

    def _branch(self, index: int, name: str | NamedRow | None = None) -> Branch:
        parent = self._parent
        place, own_position = (*parent.place, self.id, index), f"{self._ordinal}.{index}"
        branch = Branch(parent.run, parent.shared, parent, place, own_position, self._windows, self._sites)
        if isinstance(name, NamedRow):
            name, branch.row = name
        if name:
            branch.name(name)
        return branch

    def _ended(self, branch: Branch, task: ManagedTask) -> None:
        self._live.discard(task)
        self._branch_ended.set()
        branch.close()
        index, error = branch.place[-1], task.error
        if error is None:
            self._results[index] = task.result
        elif not isinstance(error, asyncio.CancelledError | Exited):
            self._errors[index] = error
            headline, traceback = tracebacks.headline(error), tracebacks.formatted(error, branch.shared.name_file)
            self._run.record(events.BranchError(place=branch.place, error=headline, traceback=traceback))
            if not isinstance(error, CallFailed):  # which was counted as its call failed
                branch.shared.failures.add(headline)

    def _record_end(self) -> None:
        self._run.unfinished.discard(self._record_end)
        self._run.record(events.GroupEnd(group=self.id))
