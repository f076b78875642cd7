"""A flow's run in the shape of taskflow's own run record, worked out from the journal."""

import copy
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from workflow_magics.budget.axes import SPEND_AXES
from workflow_magics.budget.usage import Usage
from workflow_magics.records.call import Call
from workflow_magics.records.journal.events import GATE_AXES
from workflow_magics.records.state import RunState
from workflow_magics.records.state.flows import FlowState, PhaseState, innermost, is_whole_run, outermost

_FAN_OUTS = ("map", "parallel")


def record(state: RunState) -> dict[str, Any] | None:
    """Gives the run as taskflow's run record, or `None` unless it is a flow."""
    if not is_whole_run(state):
        return None
    flow = outermost(state)
    caps = {axis: cap for axis in SPEND_AXES if (cap := state.start.budget.get(axis, "unbounded")) != "unbounded"}
    definition = flow.start.definition
    return copy.deepcopy(
        {
            "runId": state.start.id,
            "def": definition | ({"budget": caps} if caps else {}),
            "args": flow.start.args,
            "status": "failed" if state.status == "error" else state.status,
            "finalOutput": _final_output(state, flow),
            "totalUsage": _spent(state.calls),
            "phases": _phases(flow, state.calls),
        }
    )


def _final_output(state: RunState, flow: FlowState) -> str:
    output = (flow.outcome and flow.outcome.output) or ""
    if (stop := state.stop) is None:
        return output
    heading = "Gate blocked the workflow." if stop.axis in GATE_AXES else "Budget exceeded — run halted."
    notice = f"{heading}\nReason: {stop.reason or stop.message}"
    return f"{notice}\n\n{output}" if output else notice


def _phases(flow: FlowState, calls: Sequence[Call]) -> dict[str, Any]:
    owned: dict[str, list[Call]] = {name: [] for name in flow.phases}
    owners = {place: phase.id for phase in flow.phases.values() for place in phase.places}
    for call in calls:
        # A phase that a gate sends back runs inside the gate's branch, and its calls are still its own.
        if (place := innermost(call.queued.place, owners)) is not None:
            owned[owners[place]].append(call)
    return {name: _phase(phase, owned[name]) for name, phase in flow.phases.items()}


def _phase(phase: PhaseState, calls: list[Call]) -> dict[str, Any]:
    end = phase.end
    answered = [call for call in calls if call.replayed or call.attempts]
    fields = {
        "id": phase.id,
        "status": phase.status,
        "output": end and end.output,
        "json": end and end.json,
        "error": phase.error,
        "warnings": list(end.warnings) if end else [],
        "usage": _spent(calls),
        "cachedUsage": _usage([usage for call in calls if call.original for usage in call.original.usage]),
        "attempts": sum(call.attempts for call in calls),
        "budgetTruncated": bool(end and end.truncated),
        "cacheHit": "cross-run" if answered and all(call.replayed for call in answered) else None,
    }
    if phase.type in _FAN_OUTS:
        fields["items"] = _items(phase, calls, unstarted="budget-skipped" if fields["budgetTruncated"] else "skipped")
    if phase.inner:
        fields["phases"] = _phases(phase.inner, calls)
    return fields


def _items(phase: PhaseState, calls: list[Call], unstarted: str) -> list[dict[str, Any]]:
    """Describes the items of a phase's latest start, in order."""
    place = phase.places[-1] if phase.places else ()
    latest = [call for call in calls if call.queued.place[: len(place)] == place]
    return [
        {
            "index": call.queued.place[-1],
            "stopReason": unstarted if call.status == "skipped" else call.status,
            "output": call.answer,
            "error": call.detail,
            "usage": _spent([call]),
        }
        for call in sorted(latest, key=lambda call: call.queued.place)
    ]


def _spent(calls: Iterable[Call]) -> dict[str, Any]:
    return _usage([usage for call in calls for usage in call.usage])


def _usage(requests: list[Usage | None]) -> dict[str, Any]:
    """Adds up usage, with `None` for what was not reported. `input` leaves out cached tokens, as a token cap does."""
    reported = list(filter(None, requests))

    def total(figures: Iterable[int | Decimal | None]) -> Any:
        known = [figure for figure in figures if figure is not None]
        return sum(known) if known or not requests else None

    cost = total(usage.cost for usage in reported)
    return {
        "input": total(_uncached_input(usage) for usage in reported),
        "output": total(usage.output_tokens for usage in reported),
        "cacheRead": total(usage.cache_read_tokens for usage in reported),
        "cacheWrite": total(usage.cache_write_tokens for usage in reported),
        "cost": None if cost is None else float(cost),
        "contextTokens": total([max((usage.tokens for usage in reported if usage.tokens), default=None)]),
        "turns": len(requests),
    }


def _uncached_input(usage: Usage) -> int | None:
    return usage.input_tokens and max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
