"""`agent()`: replays the call if it was recorded, and otherwise starts a child for each attempt."""

import asyncio
from dataclasses import replace
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.providers.contracts import Answer
from workflow_magics.providers.failures import CannotStart
from workflow_magics.records import events
from workflow_magics.records.index_rows import Recorded
from workflow_magics.runtime.branches.branch import PHASE, Branch, enter
from workflow_magics.runtime.children import replay
from workflow_magics.runtime.children.child import Child, cannot_start
from workflow_magics.runtime.children.spec import CallSpec, resolve
from workflow_magics.runtime.children.turns import TurnLoop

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
    with branch.calling():
        try:
            if unexpected:
                raise Refused('takes its options as keywords, as in agent(prompt, label="review").')
            spec = resolve(branch.run, prompt, options)
            position = branch.position_of(spec.digest)
            sample, recorded = branch.shared.samples.take(spec.digest, branch.path, position)
            checked = await replay.check(branch, spec, recorded)
        except Refused as error:
            where = f" That was in branch {branch.place[-1]} of its fan-out, counting from 0." if branch.place else ""
            await branch.fault(f"agent() {error}{where}")
        except CannotStart as error:
            await branch.fault(cannot_start(error))
        because, recorded = (checked, None) if isinstance(checked, str) else (None, recorded)
        await branch.shared.wait_in_line(replays=recorded is not None)
        queued = _queued(branch, spec, sample, position, recorded)
        if recorded and (checked or branch.run.state.start.replay == "replay-only"):
            _record_queued(branch, spec, queued)
            _record_replay(branch, spec, queued.call, recorded)
            answer = checked
        else:
            setup = branch.run.state.setups[spec.setup]
            queued.fresh_because = because or branch.shared.samples.why_fresh(queued, setup, recorded)
            _record_queued(branch, spec, queued)
            answer = await run_fresh(branch, spec, queued)
    return answer.deliver() if isinstance(answer, Answer) else None


async def run_fresh(branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> Answer | None:
    """Starts a child for a call that has been recorded as queued, and another for each retry. `None` is a failure."""
    child = Child(branch, spec, queued)
    await _wait_to_spend(branch, spec, queued, child)
    end = await child.run(TurnLoop(branch, spec, queued))
    while end.status == "failed" and not branch.stopping and (delay := _retry_delay(spec, end)) is not None:
        if delay:
            await asyncio.sleep(delay)
            if branch.stopping:
                break
        branch.run.record(queued := replace(queued, attempt=queued.attempt + 1))
        child = Child(branch, spec, queued)
        end = await child.run(TurnLoop(branch, spec, queued))
    if end.status == "failed":
        branch.shared.failures.add(f"{end.cause}: {end.detail}", queued.call)
    if branch.run.aborted or end.status in ("skipped", "cancelled"):
        await branch.halt()
    return child.answer if end.status == "completed" else None


def _queued(
    branch: Branch, spec: CallSpec, sample: int, position: str, recorded: Recorded | None
) -> events.AgentQueued:
    options, panel, call = spec.options, spec.context.panel, len(branch.run.state.calls)
    if panel and panel.first_call is None:
        panel.first_call = call
    limits, output_limit = options.recorded_limits, spec.prompt.max_output_tokens
    return events.AgentQueued(
        call=call,
        place=branch.place,
        label=options.label,
        phase=options.phase or PHASE.get(),
        setup=spec.setup,
        prompt=spec.prompt.text,
        key=options.key,
        limits=limits | {"maxOutputTokens": output_limit} if output_limit else limits,
        request=spec.digest,
        sample=sample,
        branch=branch.path,
        position=position,
        earlier_failures=recorded.failures if recorded else 0,
        subflow=spec.context.subflow,
        panel=panel.first_call if panel else None,
    )


def _record_queued(branch: Branch, spec: CallSpec, queued: events.AgentQueued) -> None:
    for axis, old, requested in spec.raised_limits:
        branch.run.record(events.BudgetRaise(axis=axis, old=old, requested=requested, call=queued.call))
    branch.run.record(queued)
    for calls in spec.context.observers:
        calls += branch.run.state.calls[queued.call :]


def _record_replay(branch: Branch, spec: CallSpec, call: int, recorded: Recorded) -> None:
    end = events.AgentEnd(call=call, status="failed" if recorded.cause else "completed", replayed=recorded.original)
    end.answer, end.cause, end.detail = recorded.answer, recorded.cause, recorded.detail
    branch.run.record(end)
    if recorded.cause:
        branch.shared.failures.add(f"{recorded.cause}: {recorded.detail}")
    else:
        branch.run.partial = end.answer
    if spec.context.panel:
        spec.context.panel.arrive(fresh=False)


async def _wait_to_spend(branch: Branch, spec: CallSpec, queued: events.AgentQueued, child: Child) -> None:
    """Waits for whatever a race or a panel around the call needs first. Under `--replay-only` it is a fault."""
    context = spec.context
    try:
        if context.before_fresh:
            await context.before_fresh()
        if branch.run.state.start.replay == "replay-only":
            child.finish("skipped", cause="fault", detail="no record to replay")
            await branch.fault(_not_replayable(queued))
        if context.panel:
            context.panel.arrive(fresh=True)
            await context.panel.complete.wait()
    except asyncio.CancelledError:
        child.withdraw()
        raise


def _not_replayable(queued: events.AgentQueued) -> str:
    call, because = repr(queued.label or queued.prompt[:60]), queued.fresh_because
    if because in (replay.ASKED, replay.NOT_IDEMPOTENT):
        return f"--replay-only cannot replay {call}, which is marked fresh=True or idempotent=False. Drop one of them."
    why = f" (fresh because: {because})" if because else ""
    return f"--replay-only found no record to replay for {call}{why}. Run once without that flag to record it."


def _retry_delay(spec: CallSpec, end: events.AgentEnd) -> float | None:
    if spec.context.retry:
        return spec.context.retry(end)
    return 0 if end.cause in RETRIED_CAUSES and end.attempt < spec.options.attempts else None
