"""What a recorded run would have done under another budget."""

from dataclasses import dataclass, replace
from decimal import Context, Decimal

from workflow_magics.analysis.playback.clock import virtually
from workflow_magics.analysis.playback.model import Recording
from workflow_magics.analysis.playback.outline import Outline
from workflow_magics.analysis.playback.player import Player
from workflow_magics.budget.axes import Budget, OutputLimit
from workflow_magics.budget.ledger import POLICIES, Admission
from workflow_magics.budget.usage import Price, Spend
from workflow_magics.providers.registry import Providers
from workflow_magics.records import events
from workflow_magics.records.keys import Keys
from workflow_magics.records.recorder import Recorder
from workflow_magics.records.state import RunState
from workflow_magics.runtime.branches import collector
from workflow_magics.runtime.branches.branch import current_branch
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.runtime.script import Script
from workflow_magics.runtime.start import start_script

MOST_CALLS = 2000  # for `alternatives`, whose many playbacks would otherwise keep a person waiting
_RECORD_ENDS = "record"


@dataclass(frozen=True)
class Terms:
    """What a what-if may change. With no `price`, each request costs what it did."""

    budget: Budget
    admission: Admission
    max_output_tokens: OutputLimit
    price: Price | None = None

    @classmethod
    def of(cls, state: RunState) -> "Terms":
        start = state.start
        return cls(Budget.from_record(start.budget), start.admission or "reserve", start.max_output_tokens)


@dataclass
class Prediction:
    """A what-if's result. `played` is the run that would have been; with `at_least`, only as far as the record."""

    recorded: RunState
    terms: Terms
    played: RunState
    at_least: bool = False
    lost: int = 0  # calls that were answered, and would fail
    has_tasks: bool = False
    bounds_inferred: bool = False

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
def predict(recorded: RunState, terms: Terms) -> Prediction:
    start = replace(
        recorded.start,
        budget=terms.budget.as_record(),
        admission=terms.admission,
        max_output_tokens=terms.max_output_tokens,
        replay="fresh",
        dry_run=False,
        backstops={"maxFailures": recorded.start.backstops.get("maxFailures")},
    )
    recorder = Recorder(start, Keys())
    for setup in recorded.setups.values():
        recorder.record(replace(setup, t=0))
    for kind in recorded.kinds.values():
        recorder.record(replace(kind.start, t=0))
    prediction = Prediction(recorded, terms, recorder.state)

    def beyond() -> None:
        """Marks the figures as lower bounds. Under a cap or a deadline it stops, as what is admitted is unknown."""
        prediction.at_least, budget = True, call_context().budget
        if budget.caps or budget.runtime_ms:
            current_branch("A what-if").run.block(_RECORD_ENDS)

    outline, recording = Outline(recorded), Recording(recorded, terms.price, beyond)
    player = Player(recording, terms.max_output_tokens)

    async def script() -> None:
        await player.block(outline.script, 0.0)
        if recorded.end and recorded.end.status == "error" and not prediction.at_least:
            current_branch("A what-if").run.fail(recorded.end.error or "")

    async def play() -> None:
        run = start_script(Script("", script), recorder, terms.budget, Providers(), {})
        await run.closed.wait()
        if run.exception:
            raise run.exception

    virtually(play)
    prediction.lost, prediction.has_tasks = player.lost, outline.has_tasks
    prediction.bounds_inferred = recording.bounds_inferred
    return prediction


def wider(state: RunState) -> Terms:
    own = Terms.of(state)
    return replace(own, budget=replace(own.budget, concurrency=2 * own.budget.concurrency))


def alternatives(state: RunState) -> list[Prediction]:
    """Predicts the run at up to three other widths, and with half the money under each policy."""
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
    """Sums what a run's calls used, in this run or in the one that they were replayed from."""
    return state.total.spend.plus(state.saved)


def rounded(figure: Decimal) -> Decimal:
    return Decimal(f"{Context(prec=2).plus(figure):f}")
