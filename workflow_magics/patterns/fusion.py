"""`wf.fusion`: one question to a panel of models, and a judge's synthesis of their answers."""

import reprlib
from collections.abc import Iterable
from typing import Any

from workflow_magics.answers.contracts import contract_for
from workflow_magics.errors import Refused
from workflow_magics.patterns.judging import check_judge, check_options, numbered
from workflow_magics.runtime.branches.context import panel
from workflow_magics.runtime.branches.items import take
from workflow_magics.runtime.primitives.calls import agent
from workflow_magics.runtime.primitives.group import ArgumentCheck, Group, contained
from workflow_magics.runtime.primitives.progress import log
from workflow_magics.runtime.specs import call_options
from workflow_magics.spelling import counted

_SYNTHESISE = (
    "Those answers to the task were written independently. Write the one best answer to it: keep what they get "
    "right, settle where they disagree, and leave out what is wrong. Give that answer alone."
)


async def fusion(question: str = "", members: Iterable[Any] = (), judge: Any = None, **options: Any) -> Any:
    """Ask each of two or more models, and give the model `judge`'s synthesis, or `None` if there is none.

    `options` are those of `agent()`: `schema` and `choice` are the judge's alone, and `tools` the members'.
    No member starts unless `totalAgents` has room for all the fresh ones and the judge.
    """
    async with ArgumentCheck("wf.fusion()") as parent:
        models = take(members, parent.shared.max_items) if isinstance(members, list | tuple) else []
        if len(models) < 2:
            raise Refused(f"needs a list of two or more models as its members (got {reprlib.repr(members)}).")
        if "model" in options:
            raise Refused("has no option model. Name its models with members= and judge=.")
        check_options(options)
        parsed = call_options.parse(options)
        contract_for(parsed.shape, parsed.choice)
        check_judge(judge, parsed.provider)
    prefix = f"{parsed.label}: " if parsed.label else ""

    def ask_member(index: int) -> Any:
        own = {"model": models[index], "label": f"{prefix}member {index + 1}", "schema": None, "choice": None}
        return agent(question, **options | own)

    with panel(len(models)):
        answers = await Group(parent, "fusion", len(models), ask_member).run(as_partial=True)
        if not (heard := [answer for answer in answers if answer is not None]):
            return None
        if len(heard) < len(models):
            log(f"warning: only {len(heard)} of {counted(len(models), 'member')} of the panel answered.")
        judged_with = options | {"model": judge, "label": f"{prefix}judge", "tools": None}
        return await contained(parent, "judge", lambda: agent(synthesis_prompt(question, heard), **judged_with))


def synthesis_prompt(question: str, answers: Iterable[Any]) -> str:
    return f"{numbered(question, answers)}\n\n{_SYNTHESISE}"
