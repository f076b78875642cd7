"""What a dry run expects the real run to cost, and what that rests on."""

from decimal import Decimal

from workflow_magics.analysis.estimates import Estimate, estimates, total_cost
from workflow_magics.budget.axes import Budget
from workflow_magics.records.events import Carried
from workflow_magics.records.replay.history import ASSUMED_OUTPUT_TOKENS
from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views import text
from workflow_magics.views.run import spend

MAX_SITES = 5
_BASES = {
    "similar": "from recorded calls with similar prompts",
    "other-model": "from another model's calls with similar prompts",
    "other-prompts": "from this model's calls with other prompts",
    "assumed": f"assumed, at up to {ASSUMED_OUTPUT_TOKENS} output tokens each",
}
_PILOT = "To narrow the range, first run a few of each kind for real."


def caveats(state: RunState) -> list[str]:
    said = _figures(state) if state.end else []
    said.append(
        "Nothing was sent or spent, and nothing here will replay. The figures are estimates, and the fresh answers "
        "placeholders. The script's own side effects did happen."
    )
    return said


def _figures(state: RunState) -> list[str]:
    found, total, likely = estimates(state), state.total.spend, total_cost(state)
    said = []
    if found and likely and total.cost is not None and total.cost_complete:
        said.append(f"The real run would cost about {text.dollars(total.cost)}{_likely(*likely)}.")
    elif state.bases and not total.cost_complete:
        said.append("A model has no known price. For its cost, give --price IN/OUT.")
    said += _caps(state, likely)
    said += map(_line, found[:MAX_SITES])
    if rest := found[MAX_SITES:]:
        calls = counted(sum(each.spend.requests for each in rest), "more call")
        said.append(f"{calls}, made in {counted(len(rest), 'other place')}, are in the total.")
    if not found:  # an old release's dry run has only the counts
        said += (f"{counted(calls, 'call')} {_BASES[basis]}." for basis, calls in state.bases.most_common())
    return said + [_PILOT] * any(each.most > 3 * each.least for each in found[:1])


def _caps(state: RunState, likely: tuple[Decimal, Decimal] | None) -> list[str]:
    """Says which caps would stop the real run, and which might."""
    said, carried = [], (state.start.carried or Carried()).charge
    for axis, cap in Budget.from_record(state.start.budget).caps.items():
        named = f"{axis} {spend.amount(axis, cap)}"
        used = f", since {spend.amount(axis, carried.on(axis))} of it is already used" * bool(carried.on(axis))
        if carried.plus(state.charged).on(axis) > cap:
            said.append(f"At that usage, {named} would block the real run{used}.")
        elif axis == "maxUSD" and likely and carried.usd + likely[1] > cap:
            said.append(f"At the top of that range, {named} would block the real run{used}.")
    return said


def _line(estimate: Estimate) -> str:
    if (cost := estimate.spend.cost) is not None:
        figure = text.dollars(cost) + _likely(*estimate.range(cost))
    else:
        low, high = (f"{end:,.0f}" for end in estimate.range(Decimal(estimate.spend.tokens or 0)))
        figure = f"{text.tokens(estimate.spend)} tokens" + f" (likely {low} to {high})" * (low != high)
    guides = f" ({estimate.guides:,} on record)" * bool(estimate.guides)
    calls = counted(estimate.spend.requests, "call")
    return f"{text.line(estimate.site, 60)}: {figure} for {calls} {_BASES[estimate.basis]}{guides}."


def _likely(least: Decimal, most: Decimal) -> str:
    low, high = text.dollars(least), text.dollars(most)
    return f" (likely {low} to {high})" * (low != high)
