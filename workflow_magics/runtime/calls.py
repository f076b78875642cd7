"""`agent()`: replay the call if it was recorded, and otherwise start a child."""

import asyncio
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.providers.base import CannotStart
from workflow_magics.records import events
from workflow_magics.records.index import Recorded
from workflow_magics.runtime import recall
from workflow_magics.runtime.attempt import Attempt, cannot_start
from workflow_magics.runtime.branch import PHASE, Branch, enter
from workflow_magics.runtime.child import Answer
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request, resolve

RETRIED_CAUSES = ("transport", "timeout")


async def agent(prompt: str = "", *unexpected: Any, **options: Any) -> Any:
    """Ask one child. Gives its text, its choice or its schema's value, or `None` if it failed.

    The answer:  schema (a Pydantic model or JSON Schema), choice (two or more strings)
    The model:   model, provider, system, settings, tools (Python functions or toolsets)
    Limits:      attempts, timeout_ms, max_turns, max_tool_calls, max_output_tokens
    Replay:      fresh, idempotent, key
    The report:  label, phase
    """
    branch = await enter("agent()")
    try:
        if unexpected:
            raise Refused('takes its options as keywords, as in agent(prompt, label="review").')
        request = resolve(branch.execution, prompt, options)
        attempt = await _queue(branch, request)
    except Refused as error:
        where = f" That was in branch {branch.place[-1]} of its fan-out, counting from 0." if branch.place else ""
        await branch.fault(f"agent() {error}{where}")
    except CannotStart as error:
        await branch.fault(cannot_start(error))
    if attempt.end is None:
        attempt = await run_fresh(branch, request, attempt)
    elif request.ambient.panel:
        request.ambient.panel.arrive(fresh=False)
    return attempt.answer.deliver()


async def _queue(branch: Branch, request: Request) -> Attempt:
    """The call's first attempt, which has already ended if it replayed."""
    execution = branch.execution
    branch.name(request.digest)
    position = f"{branch.position}#{branch.ordinal(request.digest)}"
    sample, recorded = execution.scribe.samples.take(request.digest, branch.path, position)
    answer: Answer | None = None
    if because := recall.always_fresh(execution, request):
        recorded = None
    elif recorded and not recorded.cause:
        if recorded.original.readings:
            await branch.get_task()
        try:
            answer = await recall.answer(execution, request, recorded)
        except recall.Stale as stale:
            because, recorded = stale.because, None
    if answer is None:
        await branch.get_task()
    queued = _queued(branch, request, sample, position, recorded)
    replays = recorded is not None and (answer is not None or execution.state.start.replay == "replay-only")
    if not replays:
        setup = execution.state.setups[request.setup]
        queued.fresh_because = because or execution.scribe.samples.why_fresh(queued, setup, recorded)
    for axis, old, requested in request.raises:
        execution.record(events.BudgetRaise(t=queued.t, axis=axis, old=old, requested=requested, call=queued.call))
    attempt = Attempt(execution, request, queued)
    for calls in request.ambient.observers:
        calls += execution.state.calls[queued.call :]
    if recorded and replays:
        _replay(execution, attempt, recorded, answer)
    return attempt


def _queued(
    branch: Branch, request: Request, sample: int, position: str, recorded: Recorded | None
) -> events.AgentQueued:
    execution, options, panel = branch.execution, request.options, request.ambient.panel
    call = len(execution.state.calls)
    if panel and panel.first_call is None:
        panel.first_call = call
    limits, output_limit = options.recorded_limits, request.brief.max_output_tokens
    return events.AgentQueued(
        t=execution.now(),
        call=call,
        place=branch.place,
        label=options.label,
        phase=options.phase or PHASE.get(),
        setup=request.setup,
        prompt=request.brief.prompt,
        key=options.key,
        limits=limits | {"maxOutputTokens": output_limit} if output_limit else limits,
        request=request.digest,
        sample=sample,
        branch=branch.path,
        position=position,
        earlier_failures=recorded.failures if recorded else 0,
        subflow=request.ambient.subflow,
        panel=panel.first_call if panel else None,
    )


def _replay(execution: Execution, attempt: Attempt, recorded: Recorded, answer: Answer | None) -> None:
    if answer:
        attempt.answer = answer
        attempt.finish("completed", answer=recorded.answer, replayed=recorded.original)
    else:
        attempt.finish("failed", cause=recorded.cause, detail=recorded.detail, replayed=recorded.original)
        execution.note_failure(f"{recorded.cause}: {recorded.detail}")


async def _before_fresh(branch: Branch, request: Request, attempt: Attempt) -> None:
    around = request.ambient
    try:
        if around.before_fresh:
            await around.before_fresh()
        if branch.execution.state.start.replay == "replay-only":
            end = attempt.finish("skipped", cause="fault", detail="no record to replay")
            await branch.fault(_not_replayable(request, branch.execution.state.calls[end.call].fresh_because))
        if around.panel:
            await around.panel.muster()
    except asyncio.CancelledError:
        attempt.withdraw()
        raise


def _not_replayable(request: Request, because: str | None) -> str:
    call = repr(request.options.label or request.brief.prompt[:60])
    if because in (recall.ASKED, recall.NOT_IDEMPOTENT):
        return f"--replay-only cannot replay {call}, which is marked fresh=True or idempotent=False. Drop one of them."
    why = f" (fresh because: {because})" if because else ""
    return f"--replay-only found no record to replay for {call}{why}. Run once without that flag to record it."


async def run_fresh(branch: Branch, request: Request, attempt: Attempt) -> Attempt:
    """Gives the last attempt."""
    execution = branch.execution
    await _before_fresh(branch, request, attempt)
    end = await attempt.run()
    while end.status == "failed" and not branch.stopping and (delay := _retry_delay(request, end)) is not None:
        if delay:
            await asyncio.sleep(delay)
            if branch.stopping:
                break
        attempt = attempt.retry()
        end = await attempt.run()
    if end.status == "failed":
        execution.note_failure(f"{end.cause}: {end.detail}", opening=attempt.opening)
    if execution.aborted or end.status in ("skipped", "cancelled"):
        await branch.halt()
    return attempt


def _retry_delay(request: Request, end: events.AgentEnd) -> float | None:
    if request.ambient.retry:
        return request.ambient.retry(end)
    return 0 if end.cause in RETRIED_CAUSES and end.attempt < request.options.attempts else None
