"""What each type of phase does. One that a stop halts before it has anything to give is skipped."""

from collections.abc import Awaitable, Callable
from typing import Any

from workflow_magics.flows import schema
from workflow_magics.flows.phases import commands, contests, fan_outs, gates, loops, nesting
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.results import Result
from workflow_magics.flows.runner import FlowRun
from workflow_magics.runtime.branches.branch import Branch


async def _agent(work: Work[schema.Agent]) -> Result:
    return work.result(await work.ask(work.prompt(work.phase.task)))


_BEHAVIOURS: dict[type[schema.Phase], Callable[[Work[Any]], Awaitable[Result]]] = {
    schema.Agent: _agent,
    schema.Parallel: fan_outs.parallel,
    schema.Map: fan_outs.map_over,
    schema.Reduce: fan_outs.reduce,
    schema.Loop: loops.iterate,
    schema.Tournament: contests.tournament,
    schema.Race: contests.race,
    schema.Gate: gates.gate,
    schema.Approval: gates.approval,
    schema.Script: commands.script,
    schema.Nested: nesting.flow,
    schema.Expand: nesting.expand,
}


async def perform(
    run: FlowRun, phase: schema.Phase, branch: Branch, options: dict[str, Any], warnings: dict[str, None]
) -> Result:
    return await _BEHAVIOURS[type(phase)](Work(run, phase, branch, options, warnings))
