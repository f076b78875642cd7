"""Keeps the holds of the requests whose bills never came."""

from workflow_magics.budget.holds import Hold
from workflow_magics.budget.kinds import ENOUGH_REPLIES
from workflow_magics.budget.usage import Usage
from workflow_magics.records.call import Call
from workflow_magics.records.journal import events
from workflow_magics.records.state import KindState, RunState


def learn(state: RunState, kind: KindState, usage: Usage) -> None:
    """Adds a reply to what is known of its kind. If it is the dearest yet, the kind's early holds follow it."""
    dearest = kind.known.dearest_request
    for tally in kind.tallies:
        tally.add_reply(usage)
    early = state.spending.early_holds.get(kind.start.id)
    if early and (kind.known.dearest_request != dearest or kind.own.replies == ENOUGH_REPLIES):
        for hold in early:
            hold.revise(kind.dearest(hold.bound))


def hold_if_unreported(state: RunState, call: Call, end: events.RequestEnd) -> None:
    """Gives a call's latest request a hold, unless its bill has come."""
    request, spending = call.exchanges[-1], state.spending
    if end.partial or not end.abandoned:
        spending.have_replied.add(call.model)
    if end.usage and end.usage.tokens is not None and not end.partial:
        return
    abandoned = end.partial or (end.abandoned and end.usage is None)
    if request.bound.input_tokens is None and not abandoned:
        return  # nothing says what it cost
    hold = Hold(end.usage, request.bound, request.limit, spending.policy, abandoned=abandoned, written=end.written)
    request.hold, kind = hold, state.kinds[call.kind]
    if abandoned and end.server_error and call.model not in spending.have_replied and spending.policy != "hard":
        return  # a model that is not running bills nothing
    hold.revise(kind.dearest(request.bound))
    if kind.guide.replies < ENOUGH_REPLIES:
        hold.listeners.append(spending.revise)
        spending.early_holds.setdefault(call.kind, []).append(hold)
