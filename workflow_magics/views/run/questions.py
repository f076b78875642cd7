"""A question for the operator, as the cell, the terminal and the Lab panel show it.

What is asked may come last, after the work that it is about, as it does in a flow. So its end is never cut off.
"""

from workflow_magics.records.journal.events import ApprovalAsked, Form
from workflow_magics.records.state import RunState
from workflow_magics.views import text

WITH_THIS_BUDGET = "with this budget?"  # how the question of --confirm ends
_LONGEST = 50_000
_LONGEST_ENDING = 600


def waiting(state: RunState) -> tuple[ApprovalAsked, ...]:
    """Gives the questions that a live run is waiting for, oldest first."""
    asked = state.approvals.values() if state.status == "running" else ()
    return tuple(each.asked for each in asked if each.answer is None)


def split(question: str) -> tuple[str, str]:
    """Gives the part that may scroll, and then the last paragraph if that is short enough to stay in sight."""
    body, gap, ending = question.rstrip().rpartition("\n\n")
    if not body or len(ending) > _LONGEST_ENDING:
        return text.block(question, _LONGEST), ""
    return text.block(body, _LONGEST), text.block(gap[1:] + ending)


def guidance(form: Form | None) -> tuple[str, str]:
    """Gives a sentence on what to type, and one on why the last answer was not accepted. Either may be empty."""
    hint = f"Type {text.line(form.hint, 600)}." if form and form.hint else ""
    return hint, f"That was not accepted: {text.line(form.problem, 600)}." if form and form.problem else ""


def gist(question: str) -> str:
    body, ending = split(question)
    if not ending and (first := body.partition("\n")[0]).endswith(WITH_THIS_BUDGET):  # and not its table, in one line
        body = first
    return f"{text.line(body, 60)} {text.line(ending, 140)}" if ending else text.line(body, 200)
