"""`parallel` and `pipeline`: fan-outs whose branches end one by one, and never take each other down."""

import functools
import inspect
import itertools
import reprlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from workflow_magics.budget.quantities import parse_count
from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest, function_name
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.runtime.branch import Branch, enter
from workflow_magics.runtime.group import Group


async def parallel(
    branches: Iterable[Awaitable[Any] | Callable[[], Any]] = (), *unexpected: Any, concurrency: int | None = None
) -> list[Any]:
    """Run awaitables, or functions of no arguments, side by side. Gives their results in order.

    A branch that raises gives `None`. If every branch raises, so does this, with the first exception.
    `concurrency` limits how many branches are under way at once.
    """
    taken: list[Any] = list(branches) if isinstance(branches, list | tuple) else [branches]
    try:
        parent = await _enter("parallel()")
        try:
            if unexpected:
                raise Refused("takes one list of branches: write parallel([a, b]), and concurrency=N to narrow it.")
            if isinstance(branches, dict):
                taken = list(branches.values())
                raise Refused("would see only the keys of a dict. Pass its .values(), and zip the keys back on.")
            width = _width(concurrency)
            taken = _take(parent, branches)
            _check_branches(taken)
        except Refused as error:
            await parent.fault(f"parallel() {error}")
        return await Group(parent, "parallel", len(taken), lambda index: _branch(taken[index]), width).run()
    finally:
        _discard_unstarted([*taken, *unexpected])


async def pipeline(items: Iterable[Any], *stages: Callable[..., Any], concurrency: int | None = None) -> list[Any]:
    """Pass each item through the stages, with no barrier between stages. Gives the last results in order.

    A stage takes `(previous)`, `(previous, item)` or `(previous, item, index)`. A `None` ends that item.
    `concurrency` limits how many items are under way at once.
    """
    parent = await _enter("pipeline()")
    try:
        if not stages:
            raise Refused("needs at least one stage after its items.")
        steps = [(stage, _arity(stage)) for stage in stages]
        width = _width(concurrency)
        taken = _take(parent, items)
    except Refused as error:
        _discard_unstarted(stages)
        await parent.fault(f"pipeline() {error}")
    group = Group(parent, "pipeline", len(taken), functools.partial(_through, steps, taken), width)
    group.name_branches(map(_item_name, taken))
    return await group.run()


async def _enter(primitive: str) -> Branch:
    parent = await enter(primitive)
    if parent.execution.stopping:
        await parent.halt()
    return parent


async def _branch(branch: Any) -> Any:
    result = branch if inspect.isawaitable(branch) else branch()
    return await result if inspect.isawaitable(result) else result


async def _through(steps: list[tuple[Callable[..., Any], int]], items: list[Any], index: int) -> Any:
    previous = item = items[index]
    for stage, arity in steps:
        previous = stage(*(previous, item, index)[:arity])
        if inspect.isawaitable(previous):
            previous = await previous
        if previous is None:
            break
    return previous


def _take(parent: Branch, source: Any) -> list[Any]:
    """Draws one past the cap and no more, so an endless generator is refused at once."""
    if isinstance(source, str | bytes) or not isinstance(source, Iterable) or inspect.isawaitable(source):
        hint = "Leave out the `await` inside it" if inspect.isasyncgen(source) else "Put it in a list"
        raise Refused(f"needs a list or another iterable (got {type(source).__name__}). {hint}.")
    if hasattr(source, "to_dict") and hasattr(source, "columns"):
        raise Refused('would see only the column names of a DataFrame. Pass df.to_dict("records").')
    cap = parent.execution.max_items
    taken: list[Any] = []
    try:
        taken.extend(itertools.islice(source, cap + 1))
        if len(taken) > cap:
            raise Refused(f"was given more than {cap:,} items. If you mean that, raise the cap with --max-items.")
    except BaseException:
        _discard_unstarted([*taken, *(source if isinstance(source, list | tuple) else ())])
        raise
    return taken


def _check_branches(branches: list[Any]) -> None:
    for index, branch in enumerate(branches):
        if not (inspect.isawaitable(branch) or callable(branch)):
            raise Refused(
                f"needs awaitables or functions, but branch {index} is {reprlib.repr(branch)}. "
                "Write agent(…) without `await` inside it."
            )
    calls = [id(branch) for branch in branches if inspect.iscoroutine(branch)]
    if len(set(calls)) < len(calls):
        raise Refused("was given one call more than once. For several samples, write agent(…) for _ in range(n).")


def _width(concurrency: Any) -> int | None:
    try:
        return None if concurrency is None else parse_count(concurrency)
    except ValueError as error:
        raise Refused(f"concurrency {error}.") from None


def _arity(stage: Any) -> int:
    """Parameters with defaults keep them, so `lambda text, n=n:` is not handed the item."""
    if not callable(stage):
        raise Refused(f"stages must be functions, such as lambda text: agent(text) (got {type(stage).__name__}).")
    try:
        parameters = inspect.signature(stage).parameters.values()
    except ValueError:  # a built-in, such as str
        return 1
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if not positional and any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return 3
    required = sum(each.default is each.empty for each in positional)
    if not positional or required > 3:
        raise Refused(
            f"stage {function_name(stage)} must take (previous), (previous, item) or (previous, item, index)."
        )
    return max(required, 1)


def _item_name(item: Any) -> str | None:
    """`None` for an item that would look different in another kernel. Its first request names it instead."""
    try:
        return digest(to_json(item))
    except NotJson:
        return None if " at 0x" in (shown := repr(item)) else digest(shown)


def _discard_unstarted(branches: Sequence[Any]) -> None:
    """Or Python would warn that each was never awaited."""
    for branch in branches:
        if inspect.iscoroutine(branch) and inspect.getcoroutinestate(branch) == inspect.CORO_CREATED:
            branch.close()
