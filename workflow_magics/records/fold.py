"""The one fold from events to state. It reads nothing but its arguments."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from workflow_magics.records import events
from workflow_magics.records.state import Call, CallStatus, OpenGroup, RunState, Span, Tally


def begin(start: events.RunStart) -> RunState:
    return RunState(start, phases={phase["title"]: Tally() for phase in start.meta.get("phases", [])})


def apply(state: RunState, event: events.Event) -> None:
    state.activity.held(event.t, len(state.running), state.waiting - _passed_straight_through(state, event))
    state.t = event.t
    state.just_queued = event.call if isinstance(event, events.AgentQueued) else None
    if step := _STEPS.get(type(event)):
        step(state, event)


def fold(start: events.RunStart, rest: Iterable[events.Event]) -> RunState:
    state = begin(start)
    for event in rest:
        apply(state, event)
    return state


def interrupt(state: RunState) -> None:
    """The journal stops short and its process is gone, so nothing that was open will end."""
    state.status = "interrupted"
    state.narrowed_groups.clear()
    for number, call in enumerate(state.calls):
        if call.status in ("queued", "running"):
            _agent_end(state, events.AgentEnd(t=state.t, call=number, status="cancelled", cause="interrupted"))


def _passed_straight_through(state: RunState, event: events.Event) -> bool:
    """Every call is queued first, but one that starts or replays at once has not waited."""
    at_once = isinstance(event, events.AgentStart) or (isinstance(event, events.AgentEnd) and bool(event.replayed))
    return at_once and getattr(event, "call", None) == state.just_queued


def _tallies(state: RunState, call: Call) -> tuple[Tally, ...]:
    return (state.total,) if call.phase is None else (state.total, state.phases[call.phase])


def _move(state: RunState, call: Call, status: CallStatus) -> None:
    for tally in _tallies(state, call):
        tally.statuses[call.status] -= 1
        tally.statuses[status] += 1
    call.status = status


def _name_phase(state: RunState, title: str | None) -> None:
    if title is not None and title not in state.phases:
        state.phases[title] = Tally()


def _note_branch(state: RunState, place: tuple[int, ...]) -> None:
    if place and (group := state.narrowed_groups.get(place[-2])):
        group.begun = max(group.begun, place[-1] + 1)


def _setup(state: RunState, event: events.Setup) -> None:
    state.setups[event.id] = event
    state.models[event.model] = None
    state.simulated |= event.simulated


def _group_start(state: RunState, event: events.GroupStart) -> None:
    _note_branch(state, event.place)
    if event.concurrency:
        state.narrowed_groups[event.group] = OpenGroup(event, begun=min(event.concurrency, event.size))


def _agent_queued(state: RunState, event: events.AgentQueued) -> None:
    if event.attempt > 1:
        call = state.calls[event.call]
        state.causes -= Counter([(call.status, call.cause or "")])
        call.cause = call.detail = None
        _move(state, call, "queued")
        return
    _name_phase(state, event.phase)
    _note_branch(state, event.place)
    call = Call(event, state.setups[event.setup].model)
    state.calls.append(call)
    for tally in _tallies(state, call):
        tally.statuses["queued"] += 1


def _agent_start(state: RunState, event: events.AgentStart) -> None:
    call = state.calls[event.call]
    span = Span(call, heapq.heappop(state.free_lanes) if state.free_lanes else len(state.running), event.t)
    call.spans.append(span)
    state.spans.append(span)
    state.running[event.call] = span
    state.peaks.concurrency = max(state.peaks.concurrency, len(state.running))
    state.peaks.tool_calls = state.peaks.tool_calls or 0
    _move(state, call, "running")
    for tally in _tallies(state, call):
        tally.fresh += 1


def _request_start(state: RunState, event: events.RequestStart) -> None:
    span = state.running[event.call]
    span.turns += 1
    state.requests_in_flight += 1
    state.peaks.turns = max(state.peaks.turns or 0, span.turns)
    span.call.usage.append(None)
    span.call.spend.requests += 1
    for tally in _tallies(state, span.call):
        tally.spend.requests += 1


def _request_end(state: RunState, event: events.RequestEnd) -> None:
    call = state.calls[event.call]
    state.requests_in_flight -= 1
    if event.billed:
        call.usage[-1] = event.usage
    else:
        call.usage.pop()
    call.spend.add(event.usage, billed=event.billed)
    for tally in _tallies(state, call):
        tally.spend.add(event.usage, billed=event.billed)


def _tool_use(state: RunState, event: events.ToolUse) -> None:
    span = state.running[event.call]
    span.tool_calls += 1
    state.peaks.tool_calls = max(state.peaks.tool_calls or 0, span.tool_calls)
    state.tool_errors += event.error is not None


def _agent_end(state: RunState, event: events.AgentEnd) -> None:
    call = state.calls[event.call]
    if span := state.running.pop(event.call, None):
        span.end, span.status = event.t, event.status
        heapq.heappush(state.free_lanes, span.lane)
        state.peaks.seconds = max(state.peaks.seconds or 0, event.t - span.start)
    call.cause, call.detail, call.answer = event.cause, event.detail, event.answer
    call.received += event.received
    _move(state, call, event.status)
    state.abandoned += event.abandoned
    if event.status == "completed":
        state.last_answer = event.answer
    else:
        state.causes[event.status, event.cause or ""] += 1
        state.examples[event.status, event.cause or ""] = event.detail or ""
    if event.replayed:
        _replayed(state, call, event.replayed)
    if (span or event.replayed) and call not in state.recent:
        state.recent.append(call)


def _replayed(state: RunState, call: Call, original: events.Original) -> None:
    call.original = original
    state.activity.replayed(state.t)
    state.unchecked_tools += original.tool_calls > 0
    for tally in _tallies(state, call):
        tally.replayed += 1
        tally.replayed_failures += call.status == "failed"
    state.saved.requests += len(original.usage)
    for usage in original.usage:
        state.saved.add(usage)


def _budget_stop(state: RunState, event: events.BudgetStop) -> None:
    state.stopping_axes.add(event.axis)
    if event.call is None:
        state.stop = event


def _run_end(state: RunState, event: events.RunEnd) -> None:
    state.end, state.status = event, event.status
    state.narrowed_groups.clear()


_STEPS: dict[type, Callable[[RunState, Any], object]] = {
    events.Setup: _setup,
    events.PhaseSet: lambda state, event: _name_phase(state, event.title),
    events.Log: lambda state, event: state.logs.append(event),
    events.GroupStart: _group_start,
    events.BranchError: lambda state, event: state.branch_errors.append(event),
    events.GroupEnd: lambda state, event: state.narrowed_groups.pop(event.group, None),
    events.AgentQueued: _agent_queued,
    events.AgentStart: _agent_start,
    events.RequestStart: _request_start,
    events.RequestEnd: _request_end,
    events.ToolUse: _tool_use,
    events.AgentEnd: _agent_end,
    events.BudgetRaise: lambda state, event: state.raises.update([(event.axis, event.old, event.requested)]),
    events.BudgetStop: _budget_stop,
    events.RunEnd: _run_end,
}
