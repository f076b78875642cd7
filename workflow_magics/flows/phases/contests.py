"""`race` and `tournament`."""

import functools

from workflow_magics.flows import schema
from workflow_magics.flows.phases.fan_outs import Outcome, ask_branch, attempted, side_by_side
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.results import PhaseFailed, Result
from workflow_magics.flows.schema.fields import Task
from workflow_magics.patterns.fusion import synthesis_prompt
from workflow_magics.patterns.race import first_success
from workflow_magics.patterns.tournament import DEFAULT_RUBRIC, JUDGE_FAILED, JUDGE_SKIPPED, Verdict, pick
from workflow_magics.runtime.primitives.group import contained


async def race(work: Work[schema.Race]) -> Result:
    phase = work.phase
    prompts = [work.prompt(branch.task) for branch in phase.branches]
    outcomes: list[Outcome] = [None] * len(prompts)

    async def compete(index: int) -> str | None:
        outcome = outcomes[index] = await attempted(lambda: work.ask(prompts[index], phase.branches[index].agent))
        return outcome if isinstance(outcome, str) else None

    branches = [functools.partial(compete, index) for index in range(len(prompts))]
    winner = await first_success(work.branch, branches, key=prompts, cancel_losers=phase.cancel_losers)
    return work.result(winner.value) if winner else _none_survived(outcomes)


async def tournament(work: Work[schema.Tournament]) -> Result:
    phase = work.phase
    entrants = phase.branches or [Task(task=str(phase.task))] * phase.variants
    outcomes = await side_by_side(work, len(entrants), lambda index: ask_branch(work, entrants[index]))
    survivors = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not survivors:
        return _none_survived(outcomes)
    if fallen := sum(isinstance(outcome, PhaseFailed) for outcome in outcomes):
        work.warn(f"{fallen} of {len(outcomes)} variants failed.")
    if len(survivors) == 1:
        if None in outcomes:
            work.warn(JUDGE_SKIPPED)
        return work.result(survivors[0])
    task = work.prompt(phase.task or "\n\n".join(entrant.task for entrant in entrants))
    rubric = work.fill(phase.judge or DEFAULT_RUBRIC)
    if phase.mode == "best":
        options = work.call_options(phase.judge_agent) | {"label": phase.judge_agent or "judge"}
        verdict = await pick(work.branch, task, survivors, rubric, **options)
    else:
        verdict = await _aggregate(work, task, survivors, rubric)
    if verdict.warning:
        work.warn(verdict.warning)
    return work.result(verdict.winner)


async def _aggregate(work: Work[schema.Tournament], task: str, survivors: list[str], rubric: str) -> Verdict:
    prompt = f"{synthesis_prompt(task, survivors)}\n{rubric}"
    outcome = await contained(work.branch, "judge", lambda: attempted(lambda: work.ask(prompt, work.phase.judge_agent)))
    if isinstance(outcome, str):
        return Verdict(outcome)
    return Verdict(survivors[0], JUDGE_FAILED if outcome else JUDGE_SKIPPED)


def _none_survived(outcomes: list[Outcome]) -> Result:
    if None in outcomes:
        return Result("skipped")
    return Result("failed", error=f"all {len(outcomes)} branches failed, the first with {outcomes[0]}")
