"""What the events of a run add up to. Every view reads this, live or from disk."""

from collections import Counter, deque
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from workflow_magics.budget.usage import Spend, Usage
from workflow_magics.records import events
from workflow_magics.records.activity import Activity

Status = Literal["running", "interrupted"] | events.Ending
CallStatus = Literal["queued", "running"] | events.CallEnding

RECENT_CALLS = 3


@dataclass(slots=True)
class Span:
    """One fresh child's time in one slot of the gate."""

    call: "Call"
    lane: int
    start: float
    end: float | None = None
    status: CallStatus = "running"
    turns: int = 0
    tool_calls: int = 0


@dataclass(slots=True, repr=False, eq=False)
class Call:
    """One `agent()` call, over all its attempts. `attempts`, `turns`, `tokens` and the like are this run's."""

    queued: events.AgentQueued
    model: str
    status: CallStatus = "queued"
    cause: str | None = None
    detail: str | None = None
    answer: Any = None
    received: tuple[str, ...] = ()
    original: events.Original | None = None
    spans: list[Span] = field(default_factory=list)
    usage: list[Usage | None] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)

    @property
    def label(self) -> str | None:
        return self.queued.label

    @property
    def phase(self) -> str | None:
        return self.queued.phase

    @property
    def prompt(self) -> str:
        return self.queued.prompt

    @property
    def replayed(self) -> bool:
        return self.original is not None

    @property
    def attempts(self) -> int:
        return len(self.spans)

    @property
    def turns(self) -> int:
        return sum(span.turns for span in self.spans)

    @property
    def tool_calls(self) -> int:
        return sum(span.tool_calls for span in self.spans)

    @property
    def seconds(self) -> float:
        return sum(span.end - span.start for span in self.spans if span.end is not None)

    @property
    def tokens(self) -> int | None:
        return self.spend.tokens

    @property
    def cost(self) -> Decimal | None:
        return self.spend.cost

    def __repr__(self) -> str:
        notes = ["replayed"] * self.replayed + ([self.cause] if self.cause else [])
        return f"<Call {(self.label or self.prompt)[:40]!r} {', '.join([self.status, *notes])}>"


@dataclass(slots=True)
class Tally:
    """Calls by status, for the run or for one phase."""

    statuses: Counter[CallStatus] = field(default_factory=Counter)
    fresh: int = 0
    replayed: int = 0
    replayed_failures: int = 0
    spend: Spend = field(default_factory=Spend)


@dataclass(slots=True)
class Peaks:
    """The most of each axis that was used at once, or by one child."""

    concurrency: int = 0
    seconds: float | None = None
    turns: int | None = None
    tool_calls: int | None = None


@dataclass(slots=True)
class OpenGroup:
    start: events.GroupStart
    begun: int = 0


@dataclass(slots=True)
class RunState:
    start: events.RunStart
    end: events.RunEnd | None = None
    status: Status = "running"
    t: float = 0.0
    stop: events.BudgetStop | None = None
    stopping_axes: set[str] = field(default_factory=set)
    models: dict[str, None] = field(default_factory=dict)
    simulated: bool = False
    last_answer: Any = None
    just_queued: int | None = None

    calls: list[Call] = field(default_factory=list)
    recent: deque[Call] = field(default_factory=lambda: deque(maxlen=RECENT_CALLS))
    setups: dict[str, events.Setup] = field(default_factory=dict)
    narrowed_groups: dict[int, OpenGroup] = field(default_factory=dict)
    logs: list[events.Log] = field(default_factory=list)
    branch_errors: list[events.BranchError] = field(default_factory=list)

    total: Tally = field(default_factory=Tally)
    phases: dict[str, Tally] = field(default_factory=dict)
    saved: Spend = field(default_factory=Spend)
    causes: Counter[tuple[CallStatus, str]] = field(default_factory=Counter)
    examples: dict[tuple[CallStatus, str], str] = field(default_factory=dict)
    raises: Counter[tuple[str, int, int]] = field(default_factory=Counter)
    requests_in_flight: int = 0
    abandoned: int = 0
    tool_errors: int = 0
    unchecked_tools: int = 0

    spans: list[Span] = field(default_factory=list)
    running: dict[int, Span] = field(default_factory=dict)
    free_lanes: list[int] = field(default_factory=list)
    peaks: Peaks = field(default_factory=Peaks)
    activity: Activity = field(default_factory=Activity)

    @property
    def held_by_groups(self) -> int:
        """Branches that have not begun, because their group has a concurrency of its own."""
        return sum(group.start.size - group.begun for group in self.narrowed_groups.values())

    @property
    def waiting(self) -> int:
        return self.total.statuses["queued"] + self.held_by_groups
