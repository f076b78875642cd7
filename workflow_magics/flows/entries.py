"""The two ways into a flow from outside: as a whole run, and through `wf.invoke`."""

from typing import Any

from workflow_magics.flows.definition.plan import Plan
from workflow_magics.flows.phases import perform
from workflow_magics.flows.results import FlowFailed, PhaseFailed
from workflow_magics.flows.runner import FlowRun, is_coding_agent
from workflow_magics.runtime.branches.branch import PHASE, current_branch
from workflow_magics.runtime.primitives.progress import log


async def as_a_run(plan: Plan) -> Any:
    run, flow = current_branch("A flow").run, FlowRun(plan, perform)
    try:
        return await _value_of(flow)
    except FlowFailed as failure:
        run.partial = flow.value
        run.fail(str(failure))  # and not raised, since a traceback would show only our own lines
        return flow.value


async def invoked(plan: Plan, name: str) -> Any:
    """Runs a flow that `wf.invoke` has named, and gives its value. Raises `FlowFailed`."""
    prefix = "".join(f"{part}/" for part in (PHASE.get(), name) if part)
    return await _value_of(FlowRun(plan, perform, prefix))


async def _value_of(flow: FlowRun) -> Any:
    ignored = [each.name for each in flow.plan.ignored if not (each.for_coding and is_coding_agent(each.model))]
    warning = f"warning: ignored, as only a coding host has them: {', '.join(dict.fromkeys(ignored))}."
    logs = current_branch("A flow").run.state.logs
    if ignored and all(each.message != warning for each in logs):
        log(warning)
    try:
        await flow.run()
    except PhaseFailed as failure:
        raise FlowFailed(str(failure)) from None
    if flow.failure:
        raise FlowFailed(flow.failure)
    return flow.value
