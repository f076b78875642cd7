"""Builds a run's state by applying its events one by one. It reads nothing but its arguments."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from workflow_magics.budget.axes import SPEND_AXES
from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.usage import Bill, Charge, Spend, Usage
from workflow_magics.records import events
from workflow_magics.records.call import Call, CallStatus, Exchange, Span
from workflow_magics.records.state import (
    MAX_SPANS,
    Approval,
    KindState,
    ModelTally,
    OpenGroup,
    RunState,
    SubflowState,
    Tally,
)
from workflow_magics.records.state.spending import Spending

_MOST_DETAILS = 20
_WITHIN_A_CHILD = {events.RequestStart, events.RequestEnd, events.Reply}  # they change neither who runs nor who waits


def begin(start: events.RunStart) -> RunState:
    return RunState(start, Spending(start), phases={phase["title"]: Tally() for phase in start.meta.get("phases", [])})


def apply(state: RunState, event: events.Event) -> None:
    kind, now = type(event), event.t
    if kind not in _WITHIN_A_CHILD:
        waiting = state.waiting - (state.just_queued is not None and _passed_straight_through(state, event))
        state.activity.held(now, state.slots_in_use, waiting)
    if state.held_back:
        state.held_back_seconds += now - state.t
    elif state.spending.meters and now > state.t and (axis := state.narrowed_by):
        state.spending.narrowing_axis = axis
        state.spending.narrowed_seconds += now - state.t
    state.t, state.just_queued = now, None
    if handler := _HANDLERS.get(kind):
        handler(state, event)


def interrupt(state: RunState) -> None:
    """Marks a run as interrupted and cancels its open calls, for a journal whose process died before the end."""
    state.status = "interrupted"
    state.narrowed_groups, state.held_by_groups = {}, 0
    for call in state.calls.in_memory():
        if call.status in ("queued", "running"):
            end = events.AgentEnd(t=state.t, call=call.queued.call, status="cancelled", cause="interrupted")
            _agent_end(state, end)


def _passed_straight_through(state: RunState, event: events.Event) -> bool:
    """Whether the event starts or replays the call that was just queued, which therefore has not waited."""
    at_once = isinstance(event, events.AgentStart) or (isinstance(event, events.AgentEnd) and bool(event.replayed))
    return at_once and getattr(event, "call", None) == state.just_queued


def _tallies(state: RunState, call: Call) -> tuple[Tally, ...]:
    queued = call.queued
    tallies = (state.total,) if queued.phase is None else (state.total, state.phases[queued.phase])
    return tallies if queued.subflow is None else tallies + state.subflows[queued.subflow].tallies


def _spends(state: RunState, call: Call) -> list[Spend]:
    spends = [call.spend, state.models[call.model].spent]
    if call.simulated:
        spends.append(state.made_up)
    for tally in _tallies(state, call):
        spends.append(tally.spend)
    return spends


def _move(state: RunState, call: Call, status: CallStatus) -> None:
    for tally in _tallies(state, call):
        tally.statuses[call.status] -= 1
        tally.statuses[status] += 1
        tally.fresh += status == "running"
    call.status = status


def _name_phase(state: RunState, title: str | None) -> None:
    if title is not None and title not in state.phases:
        state.phases[title] = Tally()


def _note_branch(state: RunState, place: tuple[int, ...]) -> None:
    if place and (group := state.narrowed_groups.get(place[-2])):
        _leave_unbegun(state, group, group.start.size - place[-1] - 1)


def _leave_unbegun(state: RunState, group: OpenGroup, at_most: int) -> None:
    if at_most < group.unbegun:
        state.held_by_groups -= group.unbegun - at_most
        group.unbegun = at_most


def _setup(state: RunState, event: events.Setup) -> None:
    state.setups[event.id] = event
    state.models.setdefault(event.model, ModelTally(simulated=event.simulated))
    state.simulated |= event.simulated
    state.paid |= not event.simulated


def _kind(state: RunState, event: events.Kind) -> None:
    kind = state.kinds[event.id] = KindState(event)
    if event.race:
        kind.of_race = state.usage_by_race.setdefault(event.race, KindUsage())
    if event.stored:
        for usage in kind.tallies[1:]:
            usage.add_all(event.stored)


def _group_start(state: RunState, event: events.GroupStart) -> None:
    _note_branch(state, event.place)
    state.groups.append(event)
    state.work.group_started(event, len(state.calls))
    if event.concurrency:
        _hold(state, event, begun=event.concurrency)


def _branches_begun(state: RunState, event: events.BranchesBegun) -> None:
    state.batches.setdefault(event.group, []).append(event)
    if group := state.narrowed_groups.get(event.group):
        _leave_unbegun(state, group, group.start.size - event.begun)
    else:
        _hold(state, state.groups[event.group], event.begun)


def _hold(state: RunState, start: events.GroupStart, begun: int) -> None:
    group = state.narrowed_groups[start.group] = OpenGroup(start, max(0, start.size - begun))
    state.held_by_groups += group.unbegun


def _group_end(state: RunState, event: events.GroupEnd) -> None:
    state.work.group_ended(event.group)
    if group := state.narrowed_groups.pop(event.group, None):
        _leave_unbegun(state, group, 0)


def _subflow_start(state: RunState, event: events.SubflowStart) -> None:
    around = () if event.outer is None else state.subflows[event.outer].tallies
    state.open_subflows[event.subflow] = subflow = SubflowState(event, (Tally(), *around))
    state.subflows.append(subflow)
    state.capped_subflows |= any(axis in event.budget for axis in SPEND_AXES)


def _agent_queued(state: RunState, event: events.AgentQueued) -> None:
    state.just_queued = event.call
    if event.attempt > 1:
        call = state.calls[event.call]
        state.causes -= Counter([cause := (call.status, call.cause or "")])
        state.details[cause] = state.details.get(cause, Counter()) - Counter([call.detail or ""])
        if event.fallback > call.queued.fallback:
            _fall_back(state, call, event)
        else:
            _count_ending(state, call, -1)
        state.work.call_queued(call, state.kinds[call.kind].start)
        call.cause = call.detail = None
        _move(state, call, "queued")
        return
    _name_phase(state, event.phase)
    _note_branch(state, event.place)
    setup = state.setups[event.setup]
    call = Call(event, setup.model, setup.simulated or state.start.dry_run)
    state.calls.append(call)
    if (kind := call.kind) not in state.kinds:
        _kind(state, events.Kind(id=kind, setup=event.setup))
    state.work.call_queued(call, state.kinds[kind].start)
    state.fitted |= event.fitted
    if event.limits and "ownOutputTokens" not in event.limits:
        state.output_limit = call.output_limit or state.output_limit
    for tally in _tallies(state, call):
        tally.statuses["queued"] += 1


def _fall_back(state: RunState, call: Call, event: events.AgentQueued) -> None:
    """Moves a call on to its next model. It stays a failure of the model that it leaves, but not of the run."""
    setup = state.setups[event.setup]
    state.fallbacks[call.model, setup.model] += 1
    state.fallback_reasons.setdefault(call.model, call.detail or "")
    state.fitted |= event.fitted
    for tally in _tallies(state, call):
        tally.replayed -= call.replayed
        tally.replayed_failures -= call.replayed
    call.fall_back(event, setup.model, setup.simulated or state.start.dry_run)


def _agent_start(state: RunState, event: events.AgentStart) -> None:
    call = state.calls[event.call]
    span = Span(call, heapq.heappop(state.free_lanes) if state.free_lanes else len(state.running), event.t)
    if call.fresh_because and not call.spans:
        state.fresh_reasons[call.fresh_because] += 1
    if event.kept and not call.spans:
        state.resumed_turns += len(event.kept)
        _save(state, call, [turn.usage for turn in event.kept])
    span.kept = call.conversation = event.kept
    _waits_no_more(state, event.call)
    call.spans += (span,)
    if len(state.spans) < MAX_SPANS:
        state.spans.append(span)
        state.calls.pinned.add(event.call)
    state.work.count_time(event.t, len(state.running))
    state.running[event.call] = span
    peaks = state.peaks
    peaks.concurrency, peaks.lanes = max(peaks.concurrency, state.slots_in_use), max(peaks.lanes, span.lane + 1)
    peaks.tool_calls = peaks.tool_calls or 0
    _move(state, call, "running")


def _waits_no_more(state: RunState, call: int) -> None:
    state.held_back.discard(call)
    state.sharing.pop(call, None)


def _request_start(state: RunState, event: events.RequestStart) -> None:
    span = state.running[event.call]
    span.turns += 1
    span.waited += event.waited
    state.requests_in_flight += 1
    state.held_back.discard(event.call)
    state.peaks.turns = max(state.peaks.turns or 0, len(span.kept) + span.turns)
    exchange = Exchange(span, event.bound, event.t, event.limit or span.call.queued.limits.get("maxOutputTokens"))
    exchange.billed = span.call.simulated or not state.start.batch  # a batch is billed to the run that collects it
    span.call.exchanges += (exchange,)
    for spend in _spends(state, span.call):
        spend.requests += 1
    if state.spending.meters:
        state.spending.reserve(event.t, exchange.worst, event.limit, state.kinds[span.call.kind].guide)


def _request_end(state: RunState, event: events.RequestEnd) -> None:
    call = state.calls[event.call]
    state.requests_in_flight -= 1
    exchange = call.exchanges[-1]
    exchange.end, exchange.usage, exchange.billed = event.t, event.usage, event.billed
    call.answered_by = event.answered_by
    if event.usage or not event.billed:
        for spend in _spends(state, call):
            spend.add(event.usage, billed=event.billed)
    kind = state.kinds[call.kind]
    if usage := event.usage:
        state.cached_tokens += usage.cache_read_tokens + usage.cache_write_tokens
        state.cache_saving += usage.cache_saving
        for tally in kind.tallies:
            tally.add_reply(usage)
    elif event.abandoned:
        exchange.held = Bill.of_abandoned(exchange.bound, exchange.limit, kind.guide.dearest_request)
    if state.spending.meters:
        state.spending.settle(event.t, exchange.worst, exchange.bill)
        if usage and (most := exchange.bound.input_tokens) is not None:
            state.spending.input_overran |= (usage.input_tokens or 0) > most
    if event.basis:
        state.bases[event.basis] += 1
        exchange.estimate = event
    if event.worker:
        exchange.span.worker = event.worker
        state.workers[event.worker] += 1


def _resend(state: RunState, event: events.Throttle | events.Resend) -> None:
    state.running[event.call].turns -= 1  # sending it again is the same turn
    exchange = state.calls[event.call].exchanges[-1]
    exchange.sequel += (event,)
    if isinstance(event, events.Throttle):
        state.throttles += 1
        if (until := event.t + event.seconds) > state.paused_until:
            state.paused_until, state.paused_model = until, state.calls[event.call].model
        return
    state.resends[event.reason] += 1
    if event.reason == "cut-off":
        state.cut_off.requests += 1
        state.cut_off.add(exchange.usage)


def _outage(state: RunState, event: events.Outage) -> None:
    state.outages += event.down
    if event.down:
        state.down_since[event.provider] = event.t
    else:
        state.down_since.pop(event.provider, None)


def _slot_retaken(state: RunState, event: events.SlotRetaken) -> None:
    state.lent_slots.discard(event.call)
    state.peaks.concurrency = max(state.peaks.concurrency, state.slots_in_use)


def _batch_result(state: RunState, _: events.BatchResult) -> None:
    state.batch_results += 1


def _reply(state: RunState, event: events.Reply) -> None:
    call = state.calls[event.call]
    paid = call.exchanges[-1]
    paid.reply = event
    turn = events.KeptTurn(run=state.start.id, reply=event, usage=paid.usage, bound=paid.bound, seconds=paid.seconds)
    call.conversation += (turn,)


def _resumed(state: RunState, event: events.Resumed) -> None:
    span, call = state.running[event.call], state.calls[event.call]
    call.conversation = (*call.conversation[: len(span.kept)], event.turn, *call.conversation[len(span.kept) :])
    span.kept += (event.turn,)
    if span is call.spans[0]:
        state.resumed_turns += 1
        _save(state, call, [event.turn.usage])


def _clarification(state: RunState, event: events.Clarification) -> None:
    call = state.calls[event.call]
    call.clarifications += (event,)
    if state.running[event.call].turns:  # or else an agent was given only kept turns
        call.exchanges[-1].sequel += (event,)


def _tool_use(state: RunState, event: events.ToolUse) -> None:
    span, call = state.running[event.call], state.calls[event.call]
    span.tool_calls += 1
    call.tool_uses += (event,)
    turns = list(call.conversation)
    asker = next((at for at in reversed(range(len(turns))) if event.id and _asks_for(turns[at], event)), None)
    if asker is None and span.turns:  # or else a kept turn asked for it
        call.exchanges[-1].sequel += (event,)
    elif asker is not None and asker >= len(span.kept):
        next(each for each in reversed(call.exchanges) if each.reply is turns[asker].reply).sequel += (event,)
    if turns and not event.interrupted:
        at = -1 if asker is None else asker
        turns[at] = replace(turns[at], uses=(*turns[at].uses, event))
        call.conversation = tuple(turns)
    kept = sum(len(turn.uses) for turn in span.kept)
    state.peaks.tool_calls = max(state.peaks.tool_calls or 0, kept + span.tool_calls)
    state.tool_errors += event.error is not None


def _asks_for(turn: events.KeptTurn, use: events.ToolUse) -> bool:
    return any(asked["id"] == use.id for asked in turn.reply.tool_calls)


def _agent_end(state: RunState, event: events.AgentEnd) -> None:
    call = state.calls[event.call]
    if call.in_flight:  # its child was abandoned, or its process died
        lost = call.exchanges[-1].billed
        _request_end(state, events.RequestEnd(t=event.t, call=event.call, abandoned=lost, billed=lost))
    if span := state.running.pop(event.call, None):
        state.work.count_time(event.t, len(state.running) + 1)
        span.end, span.status, span.cause, span.detail = event.t, event.status, event.cause, event.detail
        heapq.heappush(state.free_lanes, span.lane)
        state.lent_slots.discard(event.call)
        state.peaks.seconds = max(state.peaks.seconds or 0, event.t - span.start)
    call.cause, call.detail, call.answer, call.ended = event.cause, event.detail, event.answer, event.t
    call.received += event.received
    call.reasoning, call.logprobs = event.reasoning, event.logprobs
    unchanged = "" if call.queued.worktree and event.status == "completed" else None  # as in a dry run
    call.patch = event.replayed.patch if event.replayed else unchanged if event.patch is None else event.patch
    if event.replayed and event.call in state.sharing:
        state.shared[event.replayed.run] += 1
    _waits_no_more(state, event.call)
    _move(state, call, event.status)
    state.abandoned += event.abandoned
    if event.status == "completed":
        state.last_answer = event.answer
        state.answers_not_kept += call.queued.always_fresh
        if span:
            _finished(state, call)
    else:
        state.causes[event.status, event.cause or ""] += 1
        details = state.details.setdefault((event.status, event.cause or ""), Counter())
        if (event.detail or "") in details or len(details) < _MOST_DETAILS:
            details[event.detail or ""] += 1
    if event.replayed:
        _replayed(state, call, event.replayed)
    _count_ending(state, call, 1)
    if call.answered_by and event.status == "completed":
        model = (call.model, state.setups[call.queued.setup].model_digest)
        state.answered_by.setdefault(model, Counter())[call.answered_by] += 1
    state.work.call_ended(call, span)
    if (span or event.replayed) and call not in state.recent:
        state.recent.append(call)


def _count_ending(state: RunState, call: Call, change: int) -> None:
    tally = state.models[call.model]
    tally.calls += change
    tally.replayed += call.replayed
    if call.status == "completed":
        tally.answered += 1
        tally.seconds += call.seconds
    elif call.status == "failed":
        tally.failed += change


def _finished(state: RunState, call: Call) -> None:
    total = Charge.of(call.paid_for)
    for tally in state.kinds[call.kind].tallies:
        tally.add_child(total)


def _replayed(state: RunState, call: Call, original: events.Original) -> None:
    call.original, call.answered_by = original, original.answered_by
    call.reasoning, call.logprobs = original.reasoning, original.logprobs
    state.edited_replays += call.queued.edited
    state.activity.replayed(state.t)
    state.unchecked_tools += original.tool_calls > len(original.readings)
    for tally in _tallies(state, call):
        tally.replayed += 1
        tally.replayed_failures += call.status == "failed"
    _save(state, call, original.usage)


def _save(state: RunState, call: Call, usages: list[Usage | None]) -> None:
    model = state.models[call.model]
    for saved in (state.saved, model.saved, state.made_up_saved) if model.simulated else (state.saved, model.saved):
        saved.requests += len(usages)
        for usage in usages:
            saved.add(usage)


def _step(state: RunState, event: events.Step) -> None:
    state.steps.append(event)
    state.replayed_steps += event.replayed is not None
    state.edited_replays += event.edited
    if event.worker and not event.replayed:
        state.workers[event.worker] += 1


def _thread_released(state: RunState, event: events.ThreadReleased) -> None:
    state.overrunning -= Counter([event.name])
    if event.left_running:
        state.left_running[event.name] += 1


def _approval_answered(state: RunState, event: events.ApprovalAnswered) -> None:
    state.approvals[event.approval].answer = event


def _budget_stop(state: RunState, event: events.BudgetStop) -> None:
    if event.subflow is not None:
        state.subflows[event.subflow].stop = event
        state.stopped_subflows.append(state.subflows[event.subflow])
        return
    state.stopping_axes.add(event.axis)
    if event.call is None:
        state.stop = event


def _run_end(state: RunState, event: events.RunEnd) -> None:
    state.end, state.status = event, event.status
    state.left_running += state.overrunning
    state.narrowed_groups, state.held_by_groups = {}, 0


_HANDLERS: dict[type, Callable[[RunState, Any], object]] = {
    events.Setup: _setup,
    events.Kind: _kind,
    events.Message: lambda state, event: state.messages.setdefault(event.id, event),
    events.Expected: lambda state, event: state.work.expect(event),
    events.PhaseSet: lambda state, event: _name_phase(state, event.title),
    events.Log: lambda state, event: state.logs.append(event),
    events.GroupStart: _group_start,
    events.BranchesBegun: _branches_begun,
    events.GroupSkipped: lambda state, event: state.skipped_groups.append(event),
    events.BranchError: lambda state, event: state.branch_errors.append(event),
    events.GroupEnd: _group_end,
    events.RaceWon: lambda state, event: state.races.append(event),
    events.SubflowStart: _subflow_start,
    events.SubflowEnd: lambda state, event: state.open_subflows.pop(event.subflow),
    events.AgentQueued: _agent_queued,
    events.Sharing: lambda state, event: state.sharing.update({event.call: event.run}),
    events.HeldBack: lambda state, event: state.held_back.add(event.call),
    events.AgentStart: _agent_start,
    events.RequestStart: _request_start,
    events.RequestEnd: _request_end,
    events.Throttle: _resend,
    events.Resend: _resend,
    events.Outage: _outage,
    events.BatchUpdate: lambda state, event: state.vendor_batches.update({event.batch: event}),
    events.BatchResult: _batch_result,
    events.Slowed: lambda state, event: state.slowed_until.update({event.provider: event.t + event.seconds}),
    events.SlotLent: lambda state, event: state.lent_slots.add(event.call),
    events.SlotRetaken: _slot_retaken,
    events.Reply: _reply,
    events.ToolUse: _tool_use,
    events.Resumed: _resumed,
    events.Clarification: _clarification,
    events.AgentEnd: _agent_end,
    events.Step: _step,
    events.Published: lambda state, event: state.documents.setdefault(event.name),
    events.ThreadOverran: lambda state, event: state.overrunning.update([event.name]),
    events.ThreadReleased: _thread_released,
    events.ApprovalAsked: lambda state, event: state.approvals.setdefault(event.approval, Approval(event)),
    events.ApprovalAnswered: _approval_answered,
    events.BudgetRaise: lambda state, event: state.raises.update([(event.axis, event.old, event.requested)]),
    events.BudgetStop: _budget_stop,
    events.RunEnd: _run_end,
    **dict.fromkeys(get_args(events.FlowEvent), lambda state, event: state.flow.append(event)),
}
