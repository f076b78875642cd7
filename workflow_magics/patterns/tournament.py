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
JUDGE_SKIPPED = "judge skipped: run aborted or budget exceeded. The first surviving variant wins."
JUDGE_FAILED = "judge failed. The first surviving variant wins."
_PICK = "Which answer to the task best meets this rubric? Give its number."
# The options that say where a call goes and how it is filed, which the judge shares with the variants.
_SHARED = ("model", "provider", "fallback", "phase", "tags", "attempts", "timeout_ms", "fresh", "key")


class Verdict(NamedTuple):
    """The winning entry. `warning` says why the judge did not decide."""

    winner: Any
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
    survivors = [entry for entry in entries if entry is not None]
    verdict = await pick(parent, prompt, survivors, judge, label=f"{prefix}judge", **judged_with)
    parent.run.partial = verdict.winner
    return verdict.winner


async def pick(parent: Branch, task: str, survivors: list[Any], rubric: str, **options: Any) -> Verdict:
    """Asks a judge for the best of the entries that survived. One survivor needs no judge."""
    if len(survivors) < 2:
        return Verdict(survivors[0] if survivors else None)
    by_number = {str(number): entry for number, entry in enumerate(survivors, 1)}
    prompt = f"{numbered(task, survivors)}\n\n{_PICK}\n{rubric}"
    if chosen := await contained(parent, "judge", lambda: agent(prompt, choice=list(by_number), **options)):
        return Verdict(by_number[chosen])
    warning = JUDGE_SKIPPED if parent.stopping else JUDGE_FAILED
    log("warning:", warning)
    return Verdict(survivors[0], warning)
