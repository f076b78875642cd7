"""`wf.approve`: a question for the person who is running the workflow."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from workflow_magics.records import events
from workflow_magics.runtime.branch import enter


@dataclass(frozen=True)
class Nobody:
    """Stands in for the operator where a question would wait for ever."""

    because: str


Operator = Callable[[str], Awaitable[bool]] | Nobody

HEADLESS = Nobody("the run is headless")


async def approve(question: str) -> bool:
    """Ask the operator, and wait for the answer. `False` at once where there is nobody to ask.

    Other branches go on meanwhile. An answer is never replayed: each run asks again.
    """
    branch = await enter("wf.approve()")
    if not isinstance(question, str) or not question.strip():
        await branch.fault("wf.approve() requires a non-empty question string.")
    execution = branch.execution
    operator: Operator = execution.operator or HEADLESS
    number = len(execution.state.approvals)
    execution.record(events.ApprovalAsked(t=execution.now(), approval=number, question=question))
    approved, asked = False, not isinstance(operator, Nobody)
    if not isinstance(operator, Nobody):
        approved = await operator(question)
    elif not number:
        execution.record(events.Log(t=execution.now(), message=f"Every approval is answered no: {operator.because}."))
    execution.record(events.ApprovalAnswered(t=execution.now(), approval=number, approved=approved, operator=asked))
    return approved
