"""Applies the events within one child: its requests, replies, clarifications and tool calls."""

from dataclasses import replace

from workflow_magics.budget.holds import reservation
from workflow_magics.records.call import SentRequest
from workflow_magics.records.journal import events
from workflow_magics.records.state import RunState
from workflow_magics.records.state.fold import holds
from workflow_magics.records.state.fold.tallies import save, spends_of


def request_start(state: RunState, event: events.RequestStart) -> None:
    span = state.running[event.call]
    span.turns += 1
    span.waited += event.waited
    state.held_back.discard(event.call)
    state.peaks.turns = max(state.peaks.turns or 0, len(span.kept) + span.turns)
    exchange = SentRequest(span, event.bound, event.t, event.limit or span.call.queued.limits.get("maxOutputTokens"))
    exchange.billed = span.call.simulated or not state.start.batch  # a batch is billed to the run that collects it
    span.call.exchanges += (exchange,)
    for spend in spends_of(state, span.call):
        spend.requests += 1
    if state.spending.meters:
        kind = state.kinds[span.call.kind]
        exchange.reserved = reservation(event.bound, exchange.limit, kind.dearest(event.bound), state.spending.policy)
        state.spending.reserve(event.t, exchange.reserved, event.limit, kind.guide)


def request_end(state: RunState, event: events.RequestEnd) -> None:
    call = state.calls[event.call]
    exchange = call.exchanges[-1]
    exchange.end, exchange.usage, exchange.billed = event.t, event.usage, event.billed
    exchange.abandoned, exchange.server_error = event.abandoned, event.server_error
    call.answered_by = event.answered_by
    for spend in spends_of(state, call):
        spend.add(event.usage, billed=event.billed)
        spend.unseen += event.partial
    if usage := event.usage:
        state.cached_tokens += usage.cache_read_tokens + usage.cache_write_tokens - usage.unasked_write_tokens
        state.cache_saving += usage.cache_saving
        holds.learn(state, state.kinds[call.kind], usage)
    if event.billed:
        holds.hold_if_unreported(state, call, event)
    state.spending.billed.request_ended(event.t, call, exchange)
    if event.billed and not (event.abandoned or state.start.batch):
        for tally in state.kinds[call.kind].tallies:
            tally.add_wait(exchange.seconds)
    if state.spending.meters:
        state.spending.settle(event.t, exchange.reserved, exchange.bill)
        if usage and not exchange.bound.unsized and (most := exchange.bound.input_tokens) is not None:
            state.spending.input_overran |= (usage.input_tokens or 0) > most
    if event.basis:
        state.bases[event.basis] += 1
        exchange.estimate = event
    if event.worker:
        exchange.span.worker = event.worker
        state.workers[event.worker] += 1


def resend(state: RunState, event: events.Throttle | events.Resend) -> None:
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


def reply(state: RunState, event: events.Reply) -> None:
    call = state.calls[event.call]
    paid = call.exchanges[-1]
    paid.reply = event
    turn = events.KeptTurn(run=state.start.id, reply=event, usage=paid.usage, bound=paid.bound, seconds=paid.seconds)
    call.conversation += (turn,)


def resumed(state: RunState, event: events.Resumed) -> None:
    span, call = state.running[event.call], state.calls[event.call]
    call.conversation = (*call.conversation[: len(span.kept)], event.turn, *call.conversation[len(span.kept) :])
    span.kept += (event.turn,)
    if span is call.spans[0]:
        state.resumed_turns += 1
        save(state, call, [event.turn.usage])


def rechecked(state: RunState, event: events.Rechecked) -> None:
    state.calls[event.call].conversation = event.turns


def clarification(state: RunState, event: events.Clarification) -> None:
    call = state.calls[event.call]
    call.clarifications += (event,)
    if state.running[event.call].turns:  # or else an agent was given only kept turns
        call.exchanges[-1].sequel += (event,)


def tool_use(state: RunState, event: events.ToolUse) -> None:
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
    if event.error is not None:
        state.tool_errors += 1


def _asks_for(turn: events.KeptTurn, use: events.ToolUse) -> bool:
    return any(asked["id"] == use.id for asked in turn.reply.tool_calls)
