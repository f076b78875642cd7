"""Other budgets that are worth a look, for a run about which nothing in particular was asked."""

from dataclasses import replace
from decimal import Context, Decimal

from workflow_magics.analysis.what_if import Prediction, Terms, predict
from workflow_magics.budget.ledger import POLICIES
from workflow_magics.budget.usage import Spend
from workflow_magics.records.state import RunState

MOST_CALLS = 2000  # past which so many playbacks would keep a person waiting


def wider(state: RunState) -> Terms:
    own = Terms.of(state)
    return replace(own, budget=replace(own.budget, concurrency=2 * own.budget.concurrency))


def alternatives(state: RunState) -> list[Prediction]:
    """Three other widths, and half the money under each policy."""
    if len(state.calls) > MOST_CALLS:
        return []
    own = Terms.of(state)
    width = own.budget.concurrency
    widths = sorted({max(1, width // 2), 2 * width, 4 * width} - {width})
    terms = [replace(own, budget=replace(own.budget, concurrency=each)) for each in widths]
    if cost := afresh(state).cost:
        halved = replace(own.budget, max_usd=rounded(cost / 2))
        terms += [replace(own, budget=halved, admission=policy) for policy in POLICIES]
    return [predict(state, each) for each in terms]


def afresh(state: RunState) -> Spend:
    """What its calls used, in this run or in the one that they were replayed from."""
    return state.total.spend.plus(state.saved)


def rounded(figure: Decimal) -> Decimal:
    return Decimal(f"{Context(prec=2).plus(figure):f}")
