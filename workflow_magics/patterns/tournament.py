"""`wf.tournament`: several answers to one prompt, and a judge who picks one."""

import reprlib
from typing import Any, NamedTuple

from workflow_magics.errors import Refused
from workflow_magics.patterns.judging import check_judge, check_options, numbered
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.branches.items import count
from workflow_magics.runtime.primitives.calls import agent
from workflow_magics.runtime.primitives.group import ArgumentCheck, Group, contained
from workflow_magics.runtime.primitives.progress import log

DEFAULT_RUBRIC = "The most correct, complete and clear answer."
# The options that say where a call goes and how it is filed, which the judge shares with the variants.
_SHARED = ("model", "provider", "fallback", "phase", "tags", "attempts", "timeout_ms", "fresh", "key")


class Verdict(NamedTuple):
    """The index of the winning entry, or `None` if none survived. `warning` says why the judge did not decide."""

    entry: int | None
    warning: str | None = None


async def tournament(
    prompt: str = "", variants: int = 3, judge: str = DEFAULT_RUBRIC, *, judge_model: Any = None, **options: Any
) -> Any:
    """Ask `prompt` several times, and give the answer that best meets the rubric `judge`.

    `options` are those of `agent()`, for the variants. If the judge is skipped or fails, the first survivor wins.
    """
    name = options.pop("label", None)
    judged_with = {option: options[option] for option in _SHARED if option in options}
    async with ArgumentCheck("wf.tournament()") as parent:
        check_options(options)
        size, cap = count("variants", variants), parent.shared.max_items
        if not 2 <= size <= cap:
            raise Refused(f"takes from 2 to {cap:,} variants (got {size:,}).")
        if not isinstance(judge, str) or not judge.strip():
            raise Refused(f"takes a rubric as its judge, and a model as judge_model (got {reprlib.repr(judge)}).")
        if judge_model is not None:
            check_judge(judge_model)
            judged_with |= {"model": judge_model, "provider": None}
    prefix = f"{name}: " if name else ""
    entries = await Group(
        parent, "tournament", size, lambda index: agent(prompt, label=f"{prefix}variant {index + 1}", **options)
    ).run(as_partial=True)
    verdict = await pick(parent, prompt, entries, judge, label=f"{prefix}judge", **judged_with)
    winner = parent.run.partial = None if verdict.entry is None else entries[verdict.entry]
    return winner


async def pick(parent: Branch, task: str, entries: list[Any], rubric: str, **options: Any) -> Verdict:
    """Asks a judge for the best of the entries, in which a failed one is `None`. One survivor needs no judge."""
    survivors = {str(number): index for number, index in enumerate(_surviving(entries), 1)}
    if len(survivors) < 2:
        return Verdict(survivors.get("1"))
    prompt = (
        f"{numbered(task, (entries[index] for index in survivors.values()))}\n\n"
        f"Which answer to the task best meets this rubric? Give its number.\n{rubric}"
    )
    if chosen := await contained(parent, "judge", lambda: agent(prompt, choice=list(survivors), **options)):
        return Verdict(survivors[chosen])
    why = "judge skipped: run aborted or budget exceeded" if parent.stopping else "judge failed"
    warning = f"{why}. The first surviving variant wins."
    log("warning:", warning)
    return Verdict(survivors["1"], warning)


def _surviving(entries: list[Any]) -> list[int]:
    return [index for index, entry in enumerate(entries) if entry is not None]
