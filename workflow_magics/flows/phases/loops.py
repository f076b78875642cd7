"""`loop`."""

from dataclasses import replace
from typing import Any

from workflow_magics.flows import conditions, placeholders, schema
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.results import PhaseFailed, Result, why_stopped
from workflow_magics.patterns.loop import loop


async def iterate(work: Work[schema.Loop]) -> Result:
    phase, rounds = work.phase, _Rounds(work)
    body = (lambda previous, failure: rounds.next(previous)) if phase.reflexion else rounds.next
    if not work.branch.stopping:
        await loop(body, rounds.are_enough, phase.max_iterations, converge=phase.convergence)
    if rounds.under_way:  # so it was the stop that ended it
        return replace(rounds.latest, truncated=True, error=why_stopped(work.branch))
    if rounds.failure:
        return replace(rounds.latest, status="failed", error=f"iteration {rounds.number}: {rounds.failure}")
    return rounds.latest


class _Rounds:
    def __init__(self, work: Work[schema.Loop]) -> None:
        self._work = work
        self.number = 0
        self.latest = Result("skipped")
        self.failure: PhaseFailed | None = None
        self.under_way = False

    async def next(self, previous: str | None) -> str | None:
        work, task = self._work, self._work.phase.task
        self.number += 1
        reflexion = self._reflexion(previous) if work.phase.reflexion else ""
        if reflexion and ("reflexion",) not in placeholders.paths(task):
            task += "\n\n{reflexion}"
        self.under_way, self.failure = True, None
        try:
            self.latest = work.result(await work.ask(work.prompt(task, self._locals(reflexion))))
        except PhaseFailed as failure:
            self.failure = failure
        self.under_way = bool(self.failure and work.phase.reflexion and work.branch.stopping)
        return None if self.failure else self.latest.output

    def are_enough(self, _: str) -> bool:
        if (until := self._work.phase.until) is None:
            return False
        values = self._work.values | self._locals()
        for sentence in placeholders.missing(until, values):
            self._work.warn(sentence)
        return conditions.holds(until, values)

    def _locals(self, reflexion: str = "") -> dict[str, Any]:
        phase = self._work.phase
        previous = self._work.values["previous"] if self._work.run.listed(phase) else {"output": self.latest.output}
        return {
            "previous": previous,
            "steps": self._work.run.steps | {phase.id: self.latest.as_step()},
            "loop": {"iteration": self.number, "lastOutput": self.latest.output, "maxIterations": phase.max_iterations},
            "reflexion": reflexion,
        }

    def _reflexion(self, previous: str | None) -> str:
        if self.failure:
            return f"Your previous attempt failed, so do not repeat its mistake. {self.failure}"
        if previous is None:
            return ""
        until = self._work.phase.until
        shortfall = f"did not yet meet {until}" if until else "can be improved"
        return f"Your previous attempt {shortfall}. It was:\n{previous}"
