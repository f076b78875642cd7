"""`gate` and `approval`."""

import asyncio
from typing import Any

from workflow_magics.flows import conditions, placeholders, schema
from workflow_magics.flows.answers import Prose, json_or
from workflow_magics.flows.phases.verdicts import Verdict, read_score, read_verdict
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.results import Result
from workflow_magics.flows.schema.scorers import Score
from workflow_magics.runtime.primitives.approvals import approve

_ONE_RETRY = schema.Retry(max=1)
_PREVIEW_CHARACTERS = 2000
_SAY_A_VERDICT = "Unless the task asks for JSON, end with a line that says VERDICT: PASS or VERDICT: BLOCK."
_SAY_A_SCORE = "End with a line that says SCORE: and a number from 0 to 1."
# A simulation passes, so that a dry run prices the whole flow.
_VERDICT = Prose({"const": "VERDICT: PASS"})
_SCORE = Prose({"const": "SCORE: 1"})


async def gate(work: Work[schema.Gate]) -> Result:
    retry, attempt = work.phase.retry or _ONE_RETRY, 1
    result = await _decide(work)
    while result.blocked and work.phase.on_block == "retry" and await work.may_retry(retry, attempt):
        attempt += 1
        if not await work.run.redo_dependencies(work.phase, work.branch):
            break
        work.values = work.run.values(work.phase)
        result = await _decide(work)
    return result


async def approval(work: Work[schema.Approval]) -> Result:
    question = work.prompt(work.phase.task or "").strip() or "Go on?"
    previous = work.values["previous"]["output"]
    if previous and previous.strip() not in question:
        if (cut := len(previous) - _PREVIEW_CHARACTERS) > 0:
            previous = f"{previous[:_PREVIEW_CHARACTERS]}\n… and {cut:,} more characters"
        question = f"{previous}\n\n{question}"
    try:
        async with asyncio.timeout(work.phase.timeout and work.phase.timeout / 1000):
            approved = await approve(question)
    except TimeoutError:
        return Result(json={"approved": False}, error="nobody answered in time", blocked=True)
    if approved:
        return Result(output="approved", json={"approved": True})
    return Result(json={"approved": False}, error="it was not approved", blocked=True)


async def _decide(work: Work[schema.Gate]) -> Result:
    phase = work.phase
    unmet = [reason for condition in phase.eval if (reason := _why_unmet(condition, work.values))]
    if phase.eval and not unmet:
        return _decided(Verdict(True))
    if phase.score:
        return await _scored(work, phase.score)
    if phase.task:
        return await _asked(work, work.prompt(phase.task))
    return _decided(Verdict(False, unmet[0]))


def _why_unmet(condition: str, values: placeholders.Values) -> str | None:
    """Says why a condition is not met. A missing value fails it, or `status != failed` would pass with no status."""
    if missing := placeholders.missing(condition, values):
        return missing[0]
    return None if conditions.holds(condition, values) else f"{condition} does not hold"


async def _asked(work: Work[schema.Gate], prompt: str, fields: dict[str, Any] | None = None) -> Result:
    if work.phase.expect:
        answer = await work.ask(prompt)
    else:
        answer = await work.ask(prompt, instruction=_SAY_A_VERDICT, contract=_VERDICT)
    said = json_or(None, answer)
    return _decided(read_verdict(answer), answer, (said if isinstance(said, dict) else {}) | (fields or {}))


async def _scored(work: Work[schema.Gate], score: Score) -> Result:
    target = work.fill(score.target)
    results = score.results(target)
    passed = [each["passed"] for each in results]
    fields: dict[str, Any] = {"combined": score.combined(passed), "results": results}
    faults = [f"{each['name']}: {each['detail']}" for each in results if not each["passed"]]
    if fields["combined"] < score.threshold:
        evidence = (
            "\n\n## To be judged\n\n" + target + "\n\n## Checks that it failed\n\n" + ("\n".join(faults) or "None.")
        )
        if score.judge:
            answer = await work.ask(work.prompt(score.judge.task) + evidence, score.judge.agent, _SAY_A_SCORE, _SCORE)
            judged = read_score(answer)
            faults.append(
                "the judge gave no score above 0 that can be read" if not judged else f"the judge gave {judged:g}"
            )
            fields |= {"combined": score.combined(passed, judged), "judge": {"score": judged, "output": answer}}
        elif work.phase.task:
            return await _asked(work, work.prompt(work.phase.task) + evidence, fields)
    reason = f"it scored {fields['combined']:.3g} ({'; '.join(faults)})"
    return _decided(Verdict(fields["combined"] >= score.threshold, reason), fields=fields)


def _decided(verdict: Verdict, answer: str | None = None, fields: dict[str, Any] | None = None) -> Result:
    """Makes a gate's result. A block that no model wrote has no output, so the partial result is the work refused."""
    return Result(
        output=answer or ("VERDICT: PASS" if verdict.passed else None),
        json=(fields or {}) | {"verdict": "pass" if verdict.passed else "block"},
        error=None if verdict.passed else verdict.reason,
        blocked=not verdict.passed,
    )
