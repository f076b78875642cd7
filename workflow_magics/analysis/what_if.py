"""What a recorded run would have done under another budget."""

import asyncio
import functools
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Context, Decimal
from typing import TypeVar

from workflow_magics import collector
from workflow_magics.analysis.playback.clock import virtually
from workflow_magics.analysis.playback.model import Recording
from workflow_magics.analysis.playback.outline import Outline
from workflow_magics.analysis.playback.player import Player
from workflow_magics.budget.axes import Budget, OutputLimit
from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.ledger import POLICIES, Policy
from workflow_magics.budget.usage import Price, Spend
from workflow_magics.providers.registry import Providers
from workflow_magics.records.journal import events
from workflow_magics.records.journal.keys import Keys
from workflow_magics.records.recorder import Recorder
from workflow_magics.records.state import RunState
from workflow_magics.runtime.branches.branch import current_branch
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.runtime.script import Script
from workflow_magics.runtime.start import start_script

# So that the many playbacks do not keep a person waiting: the most calls for `alternatives` or a range, and for both.
MOST_CALLS, FEW_CALLS = 2000, 250
QUICKER, SLOWER = 3 / 4, 4 / 3  # what a range multiplies the time of each request by
_RECORD_ENDS = "record"

N = TypeVar("N", int, float, Decimal)


@dataclass(frozen=True)
class Terms:
    """What a what-if may change. With no `price`, each request costs what it did.

    `carried` is what has already been spent under the caps, as by the runs of the `account`. `learnt` is what the
    store knows of each kind of call, to which limits, holds and the finishing rule are fitted.
    """

    budget: Budget
    admission: Policy
    max_output_tokens: OutputLimit
    price: Price | None = None
    account: str | None = None
    carried: events.Carried | None = None
    learnt: Mapping[str, KindUsage | None] = field(default_factory=dict)

    @classmethod
    def of(cls, state: RunState) -> "Terms":
        start = state.start
        budget, admission = Budget.from_record(start.budget), start.admission or "reserve"
        return cls(budget, admission, start.max_output_tokens, account=start.account, carried=start.carried)


@dataclass
class Prediction:
    """A what-if's result. `played` is the run that would have been; with `at_least`, only as far as the record.

    `trials` are the same what-if with quicker and slower requests, once `with_range` has played them.
    """

    recorded: RunState
    terms: Terms
    played: RunState
    at_least: bool = False
    lost: int = 0  # calls that were answered, and would fail
    has_tasks: bool = False
    bounds_inferred: bool = False
    trials: list["Prediction"] = field(default_factory=list)

    def range(self, measure: Callable[[RunState], N | None]) -> tuple[N, N] | None:
        """Gives the least and the most of a measure, over the trials that stayed within the record."""
        found = [measure(each.played) for each in (self, *self.trials) if not each.at_least]
        known = [each for each in found if each is not None]
        return (min(known), max(known)) if self.trials and known else None

    @property
    def status(self) -> events.Ending | None:
        """How the run would end, or `None` if it goes past the record without having ended already."""
        end = self.played.end
        if end is None or (self.at_least and (end.status == "completed" or end.stopped_by == _RECORD_ENDS)):
            return None
        return end.status

    @property
    def stopped_by(self) -> str | None:
        return self.played.stop.axis if self.played.stop and self.status == "blocked" else None


@collector.relaxed()
def predict(recorded: RunState, terms: Terms, stretch: Callable[[], float] | None = None) -> Prediction:
    """Plays a run under other terms. `stretch` gives what to multiply each request's time by."""
    start = replace(
        recorded.start,
        budget=terms.budget.as_record(),
        admission=terms.admission,
        max_output_tokens=terms.max_output_tokens,
        account=terms.account,
        carried=terms.carried,
        replay="fresh",
        dry_run=False,
        backstops={"maxFailures": recorded.start.backstops.get("maxFailures")},
    )
    recorder = Recorder(start, Keys())
    for setup in recorded.setups.values():
        recorder.record(replace(setup, t=0))
    for kind in recorded.kinds.values():
        recorder.record(replace(kind.start, t=0, stored=terms.learnt.get(kind.start.id, kind.known)))
    prediction = Prediction(recorded, terms, recorder.state)

    def beyond() -> None:
        """Marks the figures as lower bounds. Under a cap or a deadline it stops, as what is admitted is unknown."""
        prediction.at_least, budget = True, call_context().budget
        if budget.caps or budget.runtime_ms:
            current_branch("A what-if").run.block(_RECORD_ENDS)

    outline, recording = Outline(recorded), Recording(recorded, terms.price, beyond)
    if stretch:
        recording.stretch(stretch)
    player = Player(recording, terms.max_output_tokens)

    async def script() -> None:
        await player.block(outline.script, 0.0)
        if recorded.end and recorded.end.status == "error" and not prediction.at_least:
            current_branch("A what-if").run.fail(recorded.end.error or "")

    virtually(lambda: _to_its_end(Script("", script), recorder, terms.budget))
    prediction.lost, prediction.has_tasks = player.lost, outline.has_tasks
    prediction.bounds_inferred = recording.bounds_inferred
    return prediction


async def _to_its_end(script: Script, recorder: Recorder, budget: Budget) -> None:
    run = start_script(script, recorder, budget, Providers(), {})
    try:
        await run.closed.wait()
    except asyncio.CancelledError:
        run.cancel()
        await run.closed.wait()
        raise
    if run.exception:
        raise run.exception


def with_range(prediction: Prediction) -> Prediction:
    """Plays the trials that give a prediction its range: all requests quicker, all slower, and some of each."""
    recorded, terms = prediction.recorded, prediction.terms
    if not (prediction.trials or prediction.at_least or recorded.start.dry_run or len(recorded.calls) > MOST_CALLS):
        mixed = functools.partial(random.Random(0).uniform, QUICKER, SLOWER)
        prediction.trials = [predict(recorded, terms, each) for each in (lambda: QUICKER, lambda: SLOWER, mixed)]
    return prediction


def wider(own: Terms) -> Terms:
    return replace(own, budget=replace(own.budget, concurrency=2 * own.budget.concurrency))


def alternatives(state: RunState, own: Terms) -> list[Prediction]:
    """Predicts the run at up to three other widths, and with half the money under each policy."""
    if len(state.calls) > MOST_CALLS:
        return []
    width = own.budget.concurrency
    widths = sorted({max(1, width // 2), 2 * width, 4 * width} - {width}) if not state.start.batch else []
    terms = [replace(own, budget=replace(own.budget, concurrency=each)) for each in widths]
    if cost := afresh(state).cost:
        halved = replace(own.budget, max_usd=rounded(cost / 2 + (own.carried or events.Carried()).usd))
        terms += [replace(own, budget=halved, admission=policy) for policy in POLICIES]
    found = [predict(state, each) for each in terms]
    return list(map(with_range, found)) if len(state.calls) <= FEW_CALLS else found


def afresh(state: RunState) -> Spend:
    """Sums what a run's calls used, in this run or in the one that they were replayed from."""
    return state.total.spend.plus(state.saved)


def rounded(figure: Decimal) -> Decimal:
    return Decimal(f"{Context(prec=2).plus(figure):f}")
