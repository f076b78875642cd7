"""`parallel` and `pipeline`: fan-outs whose branches end one by one, and never take each other down."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.identity import function_name
from workflow_magics.runtime.branches.items import (
    arity,
    discard_unstarted,
    item_name,
    outcome,
    take,
    take_branches,
    width,
)
from workflow_magics.runtime.primitives.group import ArgumentCheck, Group


async def parallel(
    branches: Iterable[Awaitable[Any] | Callable[[], Any]] = (), *unexpected: Any, concurrency: int | None = None
) -> list[Any]:
    """Run awaitables, or functions of no arguments, side by side. Gives their results in order.

    A branch that raises gives `None`. If every branch raises, so does this, with the first exception.
    `concurrency` limits how many branches are under way at once.
    """
    taken: list[Any] = []
    try:
        async with ArgumentCheck("parallel()") as parent:
            if unexpected:
                raise Refused("takes one list of branches: write parallel([a, b]), and concurrency=N to narrow it.")
            at_once = width(concurrency)
            taken = take_branches(branches, parent.shared.max_items)
        group = Group(parent, "parallel", len(taken), lambda index: outcome(taken[index]), at_once)
        return await group.run(as_partial=True, so_far=list)
    finally:
        discard_unstarted([branches, taken, *unexpected])


async def pipeline(items: Iterable[Any], *stages: Callable[..., Any], concurrency: int | None = None) -> list[Any]:
    """Pass each item through the stages, with no barrier between stages. Gives the last results in order.

    A stage takes `(previous)`, `(previous, item)` or `(previous, item, index)`. A `None` ends that item.
    `concurrency` limits how many items are under way at once.
    """
    async with ArgumentCheck("pipeline()", items, *stages) as parent:
        if not stages:
            raise Refused("needs at least one stage after its items.")
        steps = [(stage, _stage_arity(stage)) for stage in stages]
        at_once = width(concurrency)
        taken = take(items, parent.shared.max_items)

    async def through(index: int) -> Any:
        previous = item = taken[index]
        for stage, wanted in steps:
            previous = await outcome(stage, *(previous, item, index)[:wanted])
            if previous is None:
                break
        return previous

    group = Group(parent, "pipeline", len(taken), through, at_once, map(item_name, taken))
    return await group.run(as_partial=True, so_far=list)


def _stage_arity(stage: Any) -> int:
    if not callable(stage):
        raise Refused(f"stages must be functions, such as lambda text: agent(text) (got {type(stage).__name__}).")
    if (taken := arity(stage, 3)) is None:
        raise Refused(
            f"stage {function_name(stage)} must take (previous), (previous, item) or (previous, item, index)."
        )
    return taken
