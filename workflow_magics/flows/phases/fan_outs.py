"""`parallel`, `map` and `reduce`."""

import reprlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from workflow_magics.flows import placeholders, schema
from workflow_magics.flows.answers import accepted_json, json_or
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.results import PhaseFailed, Result, joined, why_stopped
from workflow_magics.flows.schema.fields import Task
from workflow_magics.runtime.branches.items import item_name
from workflow_magics.runtime.primitives.group import Group

MAX_INLINE_ITEMS = 200
_WRAPPERS = ("items", "results", "list", "data", "findings")

# An answer, a failure, or `None` for a branch that a stop ended.
Outcome = str | PhaseFailed | None


async def attempted(ask: Callable[[], Awaitable[str]]) -> Outcome:
    try:
        return await ask()
    except PhaseFailed as failure:
        return failure


async def side_by_side(
    work: Work[schema.Phase], size: int, ask: Callable[[int], Awaitable[str]], names: Iterable[str | None] = ()
) -> list[Outcome]:
    phase = work.phase
    group = Group(work.branch, phase.type, size, lambda index: attempted(lambda: ask(index)), phase.concurrency, names)
    return await group.run()


async def ask_branch(work: Work[schema.Phase], branch: Task) -> str:
    return await work.ask(work.prompt(branch.task), branch.agent)


async def parallel(work: Work[schema.Parallel]) -> Result:
    branches = work.phase.branches
    outcomes = await side_by_side(work, len(branches), lambda index: ask_branch(work, branches[index]))
    return _merged(work, outcomes, [branch.agent for branch in branches])


async def map_over(work: Work[schema.Map]) -> Result:
    phase, given = work.phase, _items(work)
    items = given[:MAX_INLINE_ITEMS] if work.run.plan.origin.inline_depth else given
    if len(items) > (cap := work.branch.shared.max_items):
        raise PhaseFailed(f"over has more than {cap:,} items. If you mean that, raise the cap with --max-items")
    if len(items) < len(given):
        work.warn(
            f"An inline flow maps at most {MAX_INLINE_ITEMS} items, so {len(given) - len(items):,} were left out."
        )

    async def ask(index: int) -> str:
        return await work.ask(work.prompt(phase.task, {phase.as_: items[index]}))

    result = _merged(work, await side_by_side(work, len(items), ask, map(item_name, items)), [None] * len(items))
    return replace(result, truncated=result.truncated or len(items) < len(given))


async def reduce(work: Work[schema.Reduce]) -> Result:
    phase = work.phase
    if phase.reduce_strategy == "one-shot":
        return work.result(await _combine(work, work.values["previous"]["output"], named_inputs_suffice=True))
    texts = _leaves(work)
    while len(texts) > phase.batch_size:
        batches = [texts[start : start + phase.batch_size] for start in range(0, len(texts), phase.batch_size)]
        outcomes = await _combine_all(work, batches)
        if failure := next((outcome for outcome in outcomes if isinstance(outcome, PhaseFailed)), None):
            raise failure
        if None in outcomes:
            return Result("skipped", truncated=True)
        texts = list(map(str, outcomes))
    return work.result(await _combine(work, _numbered(texts)))


def _items(work: Work[schema.Map]) -> list[Any]:
    found = work.value(work.phase.over)
    found = json_or(found, found) if isinstance(found, str) else found
    if isinstance(found, dict):
        found = next((found[name] for name in _WRAPPERS if isinstance(found.get(name), list)), found)
    if not isinstance(found, list):
        raise PhaseFailed(f"over must give an array, and {work.phase.over} gave {reprlib.repr(found)}")
    return found


def _merged(work: Work[schema.Phase], outcomes: list[Outcome], roles: list[str | None]) -> Result:
    phase, size = work.phase, len(outcomes)
    answers = tuple(outcome for outcome in outcomes if isinstance(outcome, str))
    failures = [f"item {n}: {outcome}" for n, outcome in enumerate(outcomes, 1) if isinstance(outcome, PhaseFailed)]
    skipped = outcomes.count(None)
    if size and skipped == size:
        return Result("skipped", truncated=True)
    sections = []
    for number, (outcome, role) in enumerate(zip(outcomes, roles, strict=True), 1):
        heading = f"[{number}/{size}] {role or phase.agent or phase.id}"
        if outcome is not None:
            sections.append((heading if isinstance(outcome, str) else f"{heading} (failed)", str(outcome)))
    errors = [f"{len(failures)} of {size} item(s) failed, first {failures[0]}"] if failures else []
    if skipped:
        errors.append(f"{skipped} item(s) skipped: {why_stopped(work.branch).partition(':')[0].lower()}")
    return Result(
        "failed" if failures else "done",
        joined(sections),
        [accepted_json(answer) if phase.gives_json else answer for answer in answers],
        "; ".join(errors) or None,
        truncated=bool(skipped),
        items=answers,
    )


def _leaves(work: Work[schema.Reduce]) -> list[str]:
    """Gives a tree's inputs. Each answer of a map is one of its own, since a long map is what a tree is for."""
    texts: list[str] = []
    for name in work.phase.from_:
        if (result := work.run.results.get(name)) and result.items is not None:
            texts += result.items
        elif step := work.run.steps.get(name):
            texts.append(step["output"])
    return texts


async def _combine_all(work: Work[schema.Reduce], batches: list[list[str]]) -> list[Outcome]:
    async def ask(index: int) -> str:
        batch = batches[index]
        return batch[0] if len(batch) == 1 else await _combine(work, _numbered(batch))

    return await side_by_side(work, len(batches), ask)


async def _combine(work: Work[schema.Reduce], inputs: str | None, *, named_inputs_suffice: bool = False) -> str:
    """Asks for the inputs to be combined. A task that does not say where they go has them put after it."""
    task = work.phase.task
    roots = {path[0] for path in placeholders.paths(task)}
    if "previous" not in roots and not (named_inputs_suffice and "steps" in roots):
        task += "\n\n{previous.output}"
    return await work.ask(work.prompt(task, {"previous": {"output": inputs}}))


def _numbered(texts: list[str]) -> str:
    return joined([(f"[{number}/{len(texts)}]", text) for number, text in enumerate(texts, 1)])
