"""Money and tokens in words: what was spent and saved, and how the run stands against its caps."""

import math
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from workflow_magics.budget.ledger import Meter
from workflow_magics.budget.usage import Spend
from workflow_magics.records.state import RunState
from workflow_magics.records.state.spending import Point
from workflow_magics.spelling import counted
from workflow_magics.views import text
from workflow_magics.views.run import advice, allowance, batches, replays

HALTED = "Budget exceeded — run halted."
FOR_THE_OLDER = "so that the cap can pay for the older ones to finish. A higher cap runs wider"
_SAMPLES = 6
_MOST_RUNS = 3
_WORTH_A_NOTE = 0.2  # of the run's time, spent waiting on the ledger beside a free slot
_OVERSHOOT = {
    "reserve": "allows one request's worth",
    "serial": "allows one request's worth, or one race's",
    "eager": "allows a request for each slot",
}


class SpendRow(NamedTuple):
    title: str
    calls: int | None
    spend: Spend


def amount(axis: str, figure: Decimal) -> str:
    if not figure.is_finite():
        return "no bound"
    return text.dollars(figure) if axis == "maxUSD" else f"{figure:,.0f}"


def with_unit(axis: str, figure: Decimal) -> str:
    return amount(axis, figure) + (" tokens" if axis == "maxTokens" else "")


def used(meter: Meter) -> str:
    """Formats what was reported against a cap. What is only held against it is a guess, and is said apart."""
    return ("at least " if meter.held else "") + amount(meter.axis, meter.billed)


def rows(state: RunState) -> list[SpendRow]:
    """Gives the rows of the spend table, where made-up figures are never added to real ones."""
    total, replayed = state.total, "Replayed, with kept turns: saved" if state.resumed_turns else "Replayed: saved"
    if not state.mixed:
        fresh = "Fresh: would spend, estimated" if state.start.dry_run else "Fresh: spent now"
        return [SpendRow(fresh, total.fresh, total.spend), SpendRow(replayed, total.replayed, state.saved)]
    return [
        SpendRow("Fresh: spent now", total.fresh, state.real),
        SpendRow(replayed, total.replayed, state.saved.without(state.made_up_saved)),
        SpendRow("Simulated besides: fresh", None, state.made_up),
        SpendRow("Simulated besides: replayed", None, state.made_up_saved),
    ]


def headline(state: RunState) -> str:
    """Sums up the spend in a line. While a request is in flight its usage is not missing, only not in yet."""
    spend, saved, *simulated = (row.spend for row in rows(state))
    if state.status == "running":
        calls = (span.call for span in state.running.values() if not (state.mixed and span.call.simulated))
        spend = replace(spend, requests=spend.requests - sum(call.in_flight for call in calls))
    parts = [
        "tokens not recorded" if spend.tokens is None else f"{text.tokens(spend)} tokens",
        "cost not recorded" if spend.cost is None else text.cost(spend),
    ]
    if state.start.dry_run:
        parts[0] = f"estimated: {parts[0]}"
    if saved.cost or saved.tokens:
        parts.append(f"replay saved {text.cost(saved) if saved.cost else text.tokens(saved) + ' tokens'}")
    if simulated and simulated[0].cost:
        parts.append(f"{text.dollars(simulated[0].cost)} simulated besides")
    return " · ".join(parts)


def samples(state: RunState, axis: str) -> list[Point]:
    """Gives a few points of a cap's curve, ending with its last."""
    points = state.spending.curves[axis].points
    return points[:: -math.ceil(len(points) / _SAMPLES)][::-1]


def rules(state: RunState) -> str:
    """Lists the settings that decide when a request is sent, as far as they apply."""
    start = state.start
    return text.dotted(
        f"admission {start.admission}" if state.spending.meters or state.capped_subflows else "",
        f"output limit {state.output_limit:,} tokens" if state.output_limit else "",
        "in batches" if start.batch else "",
        "output limit fitted" if state.fitted else "",
        f"account {text.line(start.account, 40)}" if start.account else "",
        f"renewed each {start.period}" if start.period else "",
        f"{counted(start.rpm, 'request')} a minute" if start.rpm else "",
        f"{counted(start.tpm, 'token')} a minute" if start.tpm else "",
    )


def since_the_stop(state: RunState, axis: str) -> str:
    """Gives the final figure under `eager`, where it may be far above the one that stopped the run."""
    meter = state.spending.meters.get(axis)
    if not (meter and state.end and state.start.admission == "eager"):
        return ""
    return f" With the requests that were already in flight, it came to {used(meter)}."


def way_on(state: RunState, axis: str) -> str:
    flag, start = advice.flag(state, axis), state.start
    if said := allowance.way_on(state):
        return said
    if start.account and start.period:
        covered = f"every run of the account {text.line(start.account, 40)} this {start.period}"
        return f"The cap covers {covered}. To go on, raise {flag} or wait until it is renewed, and run it again."
    if start.account or start.recovers:
        covered = f"every run of the account {text.line(start.account, 40)}" if start.account else "the recovered run"
        then = "" if start.account else ", drop --recover"
        return f"The cap covers {covered} too. To go on, raise {flag}{then} and run it again."
    if start.admission == "hard" and not state.total.fresh:
        return f"To go on, raise {flag} or lower --max-output-tokens, and run it again."
    return f"To go on, raise {flag} and run it again. Each run has the whole cap to spend."


def narrowing(state: RunState, axis: str) -> str:
    """Says why the ledger keeps calls from free slots, and what would widen the run."""
    worst = state.spending.latest_worst.on(axis)
    if elsewhere := state.spending.elsewhere.get(axis):
        return f"other live runs on the account have reserved {with_unit(axis, elsewhere)} of {axis}"
    if state.start.admission == "serial":
        return "--admission serial sends one request at a time"
    if not worst.is_finite():
        hint = ". Give --max-output-tokens a number" if state.start.max_output_tokens == "none" else ""
        return f"these requests have no worst case, so under {axis} they go one at a time{hint}"
    reserves = f"each request reserves up to {with_unit(axis, worst)} of {axis}"
    if (limit := state.spending.latest_limit) is None:
        return f"{reserves}. A lower --max-output-tokens or a higher cap runs wider"
    fitted = f"{reserves}, for an output limit fitted at {limit:,} tokens"
    if state.spending.latest_is_a_guess:
        return f"{fitted} until eight replies of its kind are known. A lower --max-output-tokens runs wider"
    return f"{fitted}. A higher cap runs wider"


def notes(state: RunState) -> Iterator[str]:
    spending, start = state.spending, state.start
    yield from replays.warnings(state)
    if balance := allowance.of_run(state):
        yield balance
    for meter in spending.meters.values():
        yield from _meter_notes(state, meter)
    if spending.overruns:
        yield (
            f"{counted(spending.overruns, 'request')} used more than was reserved, "
            f"so --admission {start.admission} could not promise its bound."
        )
    if state.end and spending.narrowing_axis and spending.narrowed_seconds > _WORTH_A_NOTE * state.t:
        waited = text.duration(spending.narrowed_seconds)
        yield f"For {waited}, calls waited beside free slots: {narrowing(state, spending.narrowing_axis)}."
    if state.end and state.held_back_seconds > _WORTH_A_NOTE * state.t:
        yield f"For {text.duration(state.held_back_seconds)}, younger children waited {FOR_THE_OLDER}."
    if state.cached_tokens and "maxTokens" in spending.meters:
        yield f"maxTokens leaves out {state.cached_tokens:,} tokens that the provider's cache read or wrote."
    yield from batches.notes(state)
    yield from _savings(state)
    yield from _sent_again(state)


def _savings(state: RunState) -> Iterator[str]:
    if (saving := state.cache_saving) > 0:
        yield f"The prompt cache saved {text.dollars(saving)}, against the price of sending all input anew."
    elif saving:
        advice = " For this job, --prompt-cache off may be cheaper." if state.start.prompt_cache == "auto" else ""
        yield f"The prompt cache cost {text.dollars(-saving)} more than it saved.{advice}"
    for run, answers in state.shared.most_common(_MOST_RUNS):
        yield f"{counted(answers, 'answer')} came from {run}, which was live at the same time and was buying the same."
    if state.repeats:
        repeated = state.repeats_spend
        paid = text.cost(repeated) if repeated.cost else counted(repeated.requests, "request")
        would = f"would save about {paid}" if state.start.dry_run else f"would have saved {paid}"
        yield (
            f"{counted(state.repeats, 'fresh row')} asked the same as an earlier row. "
            f"wf.map(…, distinct=True) asks each prompt once, which {would}."
        )
    if state.resumed_turns:
        yield f"Children went on from {counted(state.resumed_turns, 'turn')} that an earlier run had paid for."


def _sent_again(state: RunState) -> Iterator[str]:
    if (cut_off := state.cut_off).requests:
        paid = f"{text.tokens(cut_off)} tokens" if cut_off.cost is None else text.cost(cut_off)
        replies = counted(cut_off.requests, "reply", "replies")
        yield f"The fitted output limit cut off {replies}, which took {paid}. Each was asked again with more room."
    if state.outages:
        resent = counted(state.resends["outage"], "request")
        yield f"The run waited through {counted(state.outages, 'outage')}, in which {resent} went unanswered."
    if retries := state.resends["retry"]:
        yield f"{counted(retries, 'failed request')} had to be sent again, as --retries allows."


def own_held(state: RunState, meter: Meter) -> Decimal:
    """Gives what is held against a cap for this run's requests, and not for others on its account."""
    return meter.held - state.spending.carried.held.on(meter.axis)


def _meter_notes(state: RunState, meter: Meter) -> Iterator[str]:
    axis, start = meter.axis, state.start
    given, own = start.allowance, own_held(state, meter)
    is_the_allowance = given and given.usd == meter.cap and start.account in (None, given.account)
    is_in_the_balance = axis == "maxUSD" and state.paid and is_the_allowance
    if meter.carried and not is_in_the_balance:
        runs = counted(state.spending.carried.runs, "earlier run")
        yield f"{axis} includes {with_unit(axis, meter.carried)} carried over from {runs}."
    if meter.held > own and not is_in_the_balance:
        yield f"{with_unit(axis, meter.held - own)} that other runs may still be billed is held against {axis}."
    if own:
        yield (
            f"Up to {with_unit(axis, own)} more may be billed for requests that ended without reporting "
            f"usage. That is held against {axis}."
        )
    if meter.measured and (over := meter.billed - meter.cap) > 0:
        allowed = _OVERSHOOT.get(start.admission or "")
        policy = f" --admission {start.admission} {allowed}; hard allows none." if allowed else ""
        yield f"Overshoot: {with_unit(axis, over)} past {axis}.{policy}"
