"""Where in a run the current code is: the script itself, a branch of a group, or inside a child."""

import asyncio
import contextvars
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from workflow_magics.budget.ledger import Stop
from workflow_magics.errors import Refused
from workflow_magics.runtime.ambient import ambient
from workflow_magics.runtime.scope import Halt, Scope

if TYPE_CHECKING:
    from workflow_magics.runtime.execution import Execution

# How often a branch may call on after the stop before it is suspended.
PATIENCE = 16
UNNAMED = "-"

CURRENT: contextvars.ContextVar["Branch | None"] = contextvars.ContextVar("workflow branch", default=None)
PHASE: contextvars.ContextVar[str | None] = contextvars.ContextVar("workflow phase", default=None)


class Branch:
    """`place` says where it is in this run. `path` and `position` recognise it in the next one."""

    __slots__ = (
        *("execution", "leaf", "path", "place", "position", "scope", "taskless"),
        *("_named", "_parent", "_seen", "_step", "_task"),
    )

    def __init__(
        self,
        execution: "Execution",
        parent: "Branch | None" = None,
        place: tuple[int, ...] = (),
        step: str | None = None,
        *,
        leaf: bool = False,
    ) -> None:
        self.execution, self.place, self.leaf = execution, place, leaf
        self._parent, self._step = parent, step
        self._named = parent is None
        self.path = self.position = ""
        self.scope: Scope | None = None
        self.taskless = False  # its group is running it by hand, and it may await nothing before `get_task`
        self._task: asyncio.Task[Any] | None = None
        self._seen: dict[str, int] = {}

    @property
    def stop(self) -> Stop | None:
        """What has stopped the current code: a subflow around it, or the run."""
        return ambient().gate.stop

    @property
    def stopping(self) -> bool:
        return self.stop is not None

    def context(self) -> contextvars.Context:
        context = contextvars.copy_context()
        context.run(CURRENT.set, self)
        return context

    def name(self, name: str) -> None:
        """The first name stands: an item's, or else the first request's."""
        if self._named or self._parent is None:
            return
        parent, self._named = self._parent, True
        parent.name(UNNAMED)
        self.path = f"{parent.path}/{name[:12]}"
        self.position = f"{parent.position}/{self._step or 't' + str(parent.ordinal('task ' + name))}"
        self.execution.scribe.samples.branch_opened(self.path, self.position)

    def close(self) -> None:
        if self.path:
            self.execution.scribe.samples.branch_closed(self.path, self.position)

    def ordinal(self, kind: str) -> int:
        """How many of this kind it has had before."""
        before = self._seen.get(kind, 0)
        self._seen[kind] = before + 1
        return before

    def of_this_task(self) -> "Branch":
        """A task that the script made for itself is a branch too, so its samples do not depend on timing."""
        task = asyncio.current_task(self.execution.loop)
        if task is None or task is (self.scope.task if self.scope else self._task):
            return self
        branch = Branch(self.execution, self, self.place)
        branch._task = task
        task.add_done_callback(lambda _: branch.close())
        CURRENT.set(branch)
        return branch

    async def get_task(self) -> None:
        """Goes on in the turn of the loop where it would have, had it begun with a task."""
        if self.taskless:
            await asyncio.sleep(0)
            await enter("agent()")

    async def fault(self, message: str) -> NoReturn:
        await self.get_task()
        self.execution.fail(message, self.execution.trace(sys._getframe(1)))
        await self.halt()

    async def halt(self) -> NoReturn:
        """End this branch. Code that catches that and keeps calling is left waiting here for good."""
        owner = self
        while owner.scope is None and owner._parent:
            owner = owner._parent
        halt = "halt" if self.execution.stopping else f"halt of subflow {ambient().subflow}"
        # Tasks of the script's own are halted in bulk, as many as a fan-out might hold.
        spent = self.ordinal(halt) >= PATIENCE or owner.ordinal(f"{halt} within") > 2 * self.execution.max_items
        if not self.execution.stopping:  # the branch may well go on, after the subflow's block
            if spent:
                await self.fault("the script kept calling after its subflow had stopped. Let the stop end the block.")
            raise Halt
        if owner.scope and spent:
            owner.scope.suspend()
        elif self.scope:
            self.scope.expect_end()
        if spent:
            await asyncio.get_running_loop().create_future()
        raise Halt


def current_branch(primitive: str) -> Branch:
    branch = CURRENT.get()
    if branch is None:
        raise Refused(f"{primitive} works only during a run. Put %%workflow at the top of the cell, or use wf.run().")
    return branch


async def enter(primitive: str) -> Branch:
    """What every awaited primitive does first. It yields, so that a retry loop cannot freeze the kernel."""
    if (branch := CURRENT.get()) and branch.taskless:  # its group yields for it
        return branch
    await asyncio.sleep(0)
    branch = current_branch(primitive)
    if branch.leaf:
        await branch.fault(
            f"{primitive} was called inside a tool, a step or a model function. Children are leaves: "
            "return to the script, and call it from there."
        )
    branch = branch.of_this_task()
    if branch.execution.aborted:
        await branch.halt()
    return branch
