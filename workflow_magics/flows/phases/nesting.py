"""`flow` and `expand`: a flow inside a phase."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace

from workflow_magics.errors import Refused
from workflow_magics.flows import schema
from workflow_magics.flows.answers import json_or
from workflow_magics.flows.definition import plan, source
from workflow_magics.flows.phases.work import Work
from workflow_magics.flows.placeholders import as_text
from workflow_magics.flows.results import PhaseFailed, Result
from workflow_magics.flows.runner import FlowRun
from workflow_magics.runtime.primitives.subflow import Subflow


async def flow(work: Work[schema.Nested]) -> Result:
    """Runs the phase's def, or the saved workflow that it names."""
    if (name := work.phase.use) is None:
        return _result(await _run_inline(work))
    library, args, child = work.run.plan.origin.library, work.value(work.phase.with_), None
    try:
        if saved := library.read(name, args):  # args that do not fit fail this phase, and not the whole run
            inner = plan.load(saved.definition, saved.args, saved.origin)
            child = work.run.child(inner, work.phase, work.options)
    except Refused as refusal:
        raise PhaseFailed(str(refusal)) from None
    data = None
    async with _narrowed(work):
        data = await library.invoke(name, args or None, child.run if child else None)
    if child:
        return _result(child)
    if data is None and work.branch.stopping:
        return Result("skipped")
    return Result(output=as_text(data), json=None if isinstance(data, str) else data, is_data=not isinstance(data, str))


def _narrowed(work: Work[schema.Phase]) -> AbstractAsyncContextManager[object]:
    width = work.phase.concurrency
    return Subflow(work.run.prefix + work.phase.id, {"concurrency": width}) if width else nullcontext()


async def expand(work: Work[schema.Expand]) -> Result:
    """Runs the flow that a phase's def gives. A graft also gives its phases to the flow around it, as steps."""
    inner = await _run_inline(work)
    if work.phase.expand_mode == "graft":
        grafted = {f"{work.phase.id}-{name}": step for name, step in inner.steps.items()}
        work.run.steps.update({name: step for name, step in grafted.items() if name not in work.run.phases})
    return _result(inner)


async def _run_inline(work: Work[schema.Nested | schema.Expand]) -> FlowRun:
    """Runs a phase's def under its own caps, which can only tighten those around it."""
    outer, phase = work.run.plan, work.phase
    raw = next(each for each in outer.definition["phases"] if each["id"] == phase.id)
    written = work.value(phase.def_) if plan.is_filled_in(phase.def_) else phase.def_
    try:
        definition = source.read(json_or(written, written) if isinstance(written, str) else written)
        inner = plan.load(plan.as_flow(definition, phase.id), work.value(phase.with_), outer.origin.inline("def", raw))
    except Refused as refusal:
        raise PhaseFailed(f"its def cannot be run. {refusal}") from None
    child, budget = work.run.child(inner, phase, work.options), inner.flow.budget
    width = min(filter(None, (phase.concurrency, inner.flow.concurrency)), default=None)
    caps = {"max_usd": budget.max_usd, "max_tokens": budget.max_tokens, "concurrency": width}
    async with Subflow(work.run.prefix + phase.id, caps):
        await child.run()
    return child


def _result(inner: FlowRun) -> Result:
    outcome = replace(inner.outcome, error=inner.stopped, blocked=False)
    outcome = replace(outcome, truncated=any(result.truncated for result in inner.results.values()))
    if inner.failure:
        return replace(outcome, status="failed", error=inner.failure)
    if not inner.stopped:
        return replace(outcome, status="done", output=outcome.output or "")
    # What a gate was to check must not reach the phases that follow, merely because the money ran out first.
    unchecked = any(
        isinstance(phase, schema.Gate | schema.Approval) and inner.results[name].error == inner.stopped
        for name, phase in inner.phases.items()
    )
    return replace(outcome, status="skipped" if unchecked else outcome.status, truncated=True)
