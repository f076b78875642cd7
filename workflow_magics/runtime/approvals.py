"""`wf.approve`: a question for the person who is running the workflow."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from workflow_magics.records import events
from workflow_magics.runtime.branch import current_branch, enter
from workflow_magics.runtime.execution import Execution


@dataclass(frozen=True)
class Nobody:
    """Stands in for the operator where a question would wait for ever."""

    because: str


Operator = Callable[[str], Awaitable[bool]] | Nobody

HEADLESS = Nobody("the run is headless")


async def approve(question: str) -> bool:
    """Ask the operator, and wait for the answer. `False` at once where there is nobody to ask.

    Other branches go on meanwhile. An answer is never replayed: each run asks again. A tool may ask too.
    """
    branch = current_branch("wf.approve()")
    execution = branch.execution
    if asyncio.get_running_loop() is not execution.loop:  # a synchronous tool, through asyncio.run()
        asking = asyncio.run_coroutine_threadsafe(approve(question), execution.loop)
        execution.on_settled.append(asking.cancel)  # no cancellation reaches a thread
        if execution.state.end:  # it settled before this thread got that far
            asking.cancel()
        return await asyncio.wrap_future(asking)
    if not branch.leaf:
        branch = await enter("wf.approve()")
    elif execution.aborted:
        return False
    if not isinstance(question, str) or not question.strip():
        await branch.fault("wf.approve() requires a non-empty question string.")
    return await _ask(execution, question)


async def _ask(execution: Execution, question: str) -> bool:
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
