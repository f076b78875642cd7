"""A what-if beside the run that it was played from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from workflow_magics.analysis.what_if import MOST_CALLS, Prediction, Terms, afresh
from workflow_magics.budget.axes import AXES, UNBOUNDED
from workflow_magics.records.journal.events import Carried
from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views import templating, text
from workflow_magics.views.run import budget, spend_chart, summary, timeline

HEADINGS = ("Status", "Fresh", "Failed", "Skipped", "Peak", "Tokens", "Cost", "Time")
_BY_INTEREST = ("Status", "Cost", "Time", "Fresh", "Failed", "Skipped", "Peak", "Tokens")  # for narrow pages
_NOTICED_SECONDS = 0.2
# The figures that have a range, each with how to measure it and how to write it.
_RANGED: dict[str, tuple[Callable[[RunState], Any], Callable[[Any], str]]] = {
    "Fresh": (lambda played: played.total.fresh, text.count),
    "Failed": (lambda played: played.total.statuses["failed"], text.count),
    "Cost": (lambda played: played.total.spend.cost, text.dollars),
    "Time": (lambda played: played.t, text.duration),
}


@dataclass(frozen=True)
class Side:
    title: str
    terms: str
    state: RunState
    mark: str
    figures: dict[str, str]
    ranges: dict[str, str]
    timeline: timeline.Timeline
    charts: list[spend_chart.Chart]


def html(prediction: Prediction) -> str:
    """Renders the recorded run beside the predicted one, on one scale of time and one of spend."""
    recorded, played = prediction.recorded, prediction.played
    before, after = spend_chart.side_by_side(recorded, played)

    def side(title: str, terms: Terms, state: RunState, mark: str, figures: dict[str, str]) -> Side:
        drawn = timeline.timeline(state, max(recorded.t, played.t))
        spread, own = (ranges(prediction), after) if state is played else ({}, before)
        return Side(title, _limits(terms), state, mark, figures, spread, drawn, own)

    sides = [
        side("As it ran", Terms.of(recorded), recorded, summary.look(recorded), _recorded_figures(recorded)),
        side("What if", prediction.terms, played, _mark(prediction), figures(prediction)),
    ]
    return templating.render(
        "what_if.html", recorded=recorded, change=change(prediction), sides=sides, notes=notes(prediction)
    )


def table_html(predictions: Sequence[Prediction]) -> str:
    rows = [(change(each), _mark(each), figures(each), ranges(each)) for each in predictions]
    return templating.render("what_if_table.html", headings=_BY_INTEREST, rows=rows)


def plain(recorded: RunState, predictions: Sequence[Prediction]) -> str:
    rows = [("", *HEADINGS), ("As it ran", *_recorded_figures(recorded).values())]
    rows += [(f"What if {change(each)}", *_with_ranges(each)) for each in predictions]
    said = dict.fromkeys(note for each in predictions for note in notes(each))
    return "\n".join([text.aligned(rows, right=range(2, len(rows[0]))), *said])


def line(prediction: Prediction) -> str:
    shown, basis = figures(prediction), summary.basis(prediction.recorded)
    return f"{change(prediction)}{basis}: {shown['Status']}, {shown['Fresh']} fresh, {shown['Cost']}, {shown['Time']}"


def change(prediction: Prediction) -> str:
    before, after = _described(Terms.of(prediction.recorded)), _described(prediction.terms)
    if prediction.terms.budget.caps and before["maxUSD"] != after["maxUSD"]:
        del before["admission"]  # so that a new cap is never shown without its policy
    return ", ".join(f"{name} {value}" for name, value in after.items() if before.get(name) != value) or "run afresh"


def figures(prediction: Prediction) -> dict[str, str]:
    status = prediction.status or "beyond the record"
    shown = _figures(prediction.played, f"blocked by {prediction.stopped_by}" if prediction.stopped_by else status)
    if prediction.at_least:
        for name in ("Fresh", "Peak", "Tokens", "Cost", "Time"):
            if not shown[name].startswith(("at least", text.NOT_RECORDED)):
                shown[name] = f"at least {shown[name]}"
    return shown if prediction.status else shown | {"Skipped": "unknown"}


def _mark(prediction: Prediction) -> str:
    return summary.look(prediction.played) if prediction.status else "queued"


def ranges(prediction: Prediction) -> dict[str, str]:
    """Gives the range of each figure that changes with the timing of the requests."""
    found = {name: list(map(write, prediction.range(measure) or ())) for name, (measure, write) in _RANGED.items()}
    return {name: " to ".join(ends) for name, ends in found.items() if len(set(ends)) > 1}


def _with_ranges(prediction: Prediction) -> list[str]:
    spread = ranges(prediction)
    return [f"{shown} ({spread[name]})" if name in spread else shown for name, shown in figures(prediction).items()]


def notes(prediction: Prediction) -> Iterator[str]:
    recorded, terms, end = prediction.recorded, prediction.terms, prediction.played.end
    if end and end.error and prediction.status:
        yield text.line(end.error, 300)
    requests = counted(afresh(recorded).requests, "recorded request")
    yield f"This is the cell run again with --fresh, if each of its {requests} went as it did."
    if (ready := timeline.getting_ready(recorded)) > max(_NOTICED_SECONDS, recorded.t / 10):
        yield f"The run waited {text.duration(ready)} for its model to be ready, which is not played again."
    yield from _range_notes(prediction)
    if terms.account and terms.budget.caps:
        spent = terms.carried or Carried()
        yield (
            f"The caps also count the {text.dollars(spent.usd)} and {counted(spent.tokens, 'token')} that the account "
            f"{text.line(terms.account)} has used by now. To leave that out, give the account as none."
        )
    yield from _record_notes(prediction)


def _range_notes(prediction: Prediction) -> Iterator[str]:
    if ranges(prediction):
        yield "A range allows each request a quarter less time or a third more."
    if len(prediction.recorded.calls) > MOST_CALLS:
        yield f"A run of more than {MOST_CALLS:,} calls gets no range."
    if any(each.at_least for each in prediction.trials):
        yield "With other timing it could go beyond the record."


def _record_notes(prediction: Prediction) -> Iterator[str]:
    """Says where the record does not show what the run would have done."""
    if prediction.at_least:
        yield "This budget goes beyond what the run got to, so the figures are least ones."
    if replayed := prediction.recorded.total.replayed:
        yield f"{counted(replayed, 'replayed call')} played as fresh, with the original usage and time."
    if lost := prediction.lost:
        yield f"{counted(lost, 'answered call')} would fail. What the script would do then is not on record."
    if prediction.has_tasks:
        yield "The script made tasks of its own, whose order is inferred from their times."
    if prediction.bounds_inferred and prediction.terms.budget.caps:
        yield "Where the record has no worst case, a request reserves just what it used."
    if prediction.recorded.start.dry_run:
        yield "It was a dry run, so its usage is an estimate and its calls took no time."


def _recorded_figures(state: RunState) -> dict[str, str]:
    return _figures(state, f"blocked by {text.line(state.stop.axis)}" if state.stop else state.status)


def _figures(state: RunState, status: str) -> dict[str, str]:
    total = state.total
    numbers = map(
        text.count, (total.fresh, total.statuses["failed"], total.statuses["skipped"], state.peaks.concurrency)
    )
    spent = text.tokens(total.spend), text.cost(total.spend)
    if status == "completed":
        status = summary.with_failures(state, status)
    return dict(zip(HEADINGS, (status, *numbers, *spent, text.duration(state.t)), strict=True))


def _described(terms: Terms) -> dict[str, str]:
    limits: dict[str, int | Decimal | None] = {axis: getattr(terms.budget, name) for name, axis in AXES.items()}
    price, limit = terms.price, terms.max_output_tokens
    return {axis: budget.applied(axis, float(cap)) if cap else UNBOUNDED for axis, cap in limits.items()} | {
        "admission": terms.admission,
        "output limit": f"{limit:,}" if isinstance(limit, int) else limit or "default",
        "price": f"{price.input:f}/{price.output:f}" if price else "default",
        "account": text.line(terms.account, 40) if terms.account else "none",
    }


def _limits(terms: Terms) -> str:
    shown = {name: value for name, value in _described(terms).items() if value not in (UNBOUNDED, "default")}
    if not terms.account:
        del shown["account"]
    return " · ".join(f"{name} {value}" for name, value in shown.items() if terms.budget.caps or name != "admission")
