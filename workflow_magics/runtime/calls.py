"""`agent()`: replay the call if it was recorded, and otherwise start a child."""

from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.providers.base import CannotStart
from workflow_magics.providers.contracts import Mismatch
from workflow_magics.records import events
from workflow_magics.records.index import Recorded
from workflow_magics.runtime.attempt import Attempt, cannot_start
from workflow_magics.runtime.branch import PHASE, Branch, enter
from workflow_magics.runtime.child import Answer
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request, resolve

RETRIED_CAUSES = ("transport", "timeout")


async def agent(prompt: str = "", *unexpected: Any, **options: Any) -> Any:
    """Ask one child. Gives its text, its choice or its schema's value, or `None` if it failed.

    The answer:  schema (a Pydantic model or JSON Schema), choice (two or more strings)
    The model:   model, provider, system, settings, tools (Python functions)
    Limits:      attempts, timeout_ms, max_turns, max_tool_calls, max_output_tokens
    Replay:      fresh, idempotent, key
    The report:  label, phase
    """
    branch = await enter("agent()")
    execution = branch.execution
    try:
        if unexpected:
            raise Refused('takes its options as keywords, as in agent(prompt, label="review").')
        request = resolve(execution, prompt, options)
    except Refused as error:
        where = f" That was in branch {branch.place[-1]} of its fan-out, counting from 0." if branch.place else ""
        await branch.fault(f"agent() {error}{where}")
    except CannotStart as error:
        await branch.fault(cannot_start(error))

    attempt, recorded = _queue(branch, request)
    if recorded and _replay(execution, request, attempt, recorded):
        return attempt.answer.deliver()
    if execution.state.start.replay == "replay-only":
        attempt.finish("skipped", cause="fault", detail="no record to replay")
        await branch.fault(_not_replayable(request))
    return await _run_fresh(branch, request, attempt)


def _not_replayable(request: Request) -> str:
    options = request.options
    call = repr(options.label or request.brief.prompt[:60])
    if not options.replayable:
        return f"--replay-only cannot replay {call}, which is marked fresh=True or idempotent=False. Drop one of them."
    return f"--replay-only found no record to replay for {call}. Run once without that flag to record it."


def _queue(branch: Branch, request: Request) -> tuple[Attempt, Recorded | None]:
    execution, options = branch.execution, request.options
    branch.name(request.digest)
    position = f"{branch.position}#{branch.ordinal(request.digest)}"
    sample, recorded = execution.samples.take(request.digest, branch.path, position)
    if not options.replayable or execution.state.start.replay == "fresh":
        recorded = None
    limits = {
        "attempts": options.attempts if options.attempts > 1 else None,
        "timeoutMs": options.timeout_ms,
        "turns": options.max_turns,
        "toolCalls": options.max_tool_calls,
        "maxOutputTokens": request.brief.max_output_tokens,
    }
    queued = events.AgentQueued(
        t=execution.now(),
        call=len(execution.state.calls),
        place=branch.place,
        label=options.label,
        phase=options.phase or PHASE.get(),
        setup=request.setup,
        prompt=request.brief.prompt,
        key=options.key,
        limits={name: value for name, value in limits.items() if value},
        request=request.digest,
        sample=sample,
        branch=branch.path,
        position=position,
        earlier_failures=recorded.failures if recorded else 0,
    )
    for axis, old, requested in request.raises:
        execution.record(events.BudgetRaise(t=queued.t, axis=axis, old=old, requested=requested, call=queued.call))
    return Attempt(execution, request, queued), recorded


def _replay(execution: Execution, request: Request, attempt: Attempt, recorded: Recorded) -> bool:
    if recorded.cause:
        if execution.state.start.replay != "replay-only":
            return False
        attempt.finish("failed", cause=recorded.cause, detail=recorded.detail, replayed=recorded.original)
        execution.note_failure(f"{recorded.cause}: {recorded.detail}")
        return True
    try:
        attempt.answer = Answer.under(request.brief.contract, recorded.answer)
    except Mismatch:  # a validator has become stricter since
        return False
    attempt.finish("completed", answer=recorded.answer, replayed=recorded.original)
    return True


async def _run_fresh(branch: Branch, request: Request, attempt: Attempt) -> Any:
    execution = branch.execution
    end = await attempt.run()
    while end.cause in RETRIED_CAUSES and end.attempt < request.options.attempts and not execution.stopping:
        attempt = attempt.retry()
        end = await attempt.run()
    if end.status == "failed":
        execution.note_failure(f"{end.cause}: {end.detail}", opening=attempt.opening)
    if execution.aborted or end.status in ("skipped", "cancelled"):
        await branch.halt()
    return attempt.answer.deliver()
