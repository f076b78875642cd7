"""The journal's events. Users keep these on disk, so a field may be added but never changed or removed.

`t` is seconds since the run began, on the event loop's clock.
"""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar, dataclass_transform

from workflow_magics.budget.admission import Admission
from workflow_magics.budget.axes import Mode, OutputLimit
from workflow_magics.budget.usage import UNKNOWN, Bound, Charge, Spend, Usage, Usd
from workflow_magics.records.flow_events import FlowEvent

FORMAT = 1

Ending = Literal["completed", "blocked", "cancelled", "error"]
CallEnding = Literal["completed", "failed", "cancelled", "skipped"]
Basis = Literal["similar", "other-model", "other-prompts", "assumed"]
ReplayMode = Literal["auto", "fresh", "replay-only"]

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def event(cls: type[T]) -> type[T]:
    return dataclass(kw_only=True, slots=True)(cls)


@event
class Carried:
    """What earlier runs spent under the same caps: those of an account, or those that this run recovers."""

    runs: int = 0
    usd: Usd = Decimal(0)
    tokens: int = 0
    agents: int = 0

    @property
    def charge(self) -> Charge:
        return Charge(self.usd, Decimal(self.tokens))


@event
class RunStart:
    """`recovers` is the first run of the chain of recoveries that this one continues."""

    type: Literal["run_start"] = "run_start"
    t: float
    format: int
    id: str
    started_at: str
    meta: dict[str, Any]
    args: Any
    mode: Mode
    budget: dict[str, int | float | str]
    replay: ReplayMode
    backstops: dict[str, int | None]
    admission: Admission | None = None
    max_output_tokens: OutputLimit = None
    rpm: int | None = None
    account: str | None = None
    recovers: str | None = None
    carried: Carried | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        """Every view relies on these, and a journal may have come from anywhere."""
        titles = [phase["title"] for phase in self.meta.get("phases", [])]
        if not all(isinstance(name, str) for name in (self.meta["name"], *titles)):
            raise ValueError("a name is not text")
        if not datetime.fromisoformat(self.started_at).tzinfo:
            raise ValueError("the start has no time zone")


@event
class Setup:
    """Everything in a request but its prompt and key. Written once, and shared by the calls that use it."""

    type: Literal["setup"] = "setup"
    t: float
    id: str
    model: str
    model_digest: str
    simulated: bool = False
    system: str | None = None
    contract: dict[str, Any] | None = None
    tools: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@event
class PhaseSet:
    type: Literal["phase"] = "phase"
    t: float
    title: str


@event
class Log:
    type: Literal["log"] = "log"
    t: float
    message: str


@event
class GroupStart:
    """`place` is the branch that opened the group: pairs of group id and branch index, outermost first.

    If it is `windowed`, its `concurrency` is not the script's choice, but how many calls we queue at a time.
    """

    type: Literal["group_start"] = "group_start"
    t: float
    group: int
    kind: str
    place: tuple[int, ...] = ()
    size: int
    concurrency: int | None = None
    windowed: bool = False


@event
class BranchesBegun:
    """A huge fan-out began more of its branches, which makes `begun` in all. Any other group begins as it starts."""

    type: Literal["branches_begun"] = "branches_begun"
    t: float
    group: int
    begun: int


@event
class GroupSkipped:
    """A fan-out or pattern that a stop kept from beginning. Its branch ends there."""

    type: Literal["group_skipped"] = "group_skipped"
    t: float
    place: tuple[int, ...] = ()


@event
class BranchError:
    type: Literal["branch_error"] = "branch_error"
    t: float
    place: tuple[int, ...]
    error: str
    traceback: str


@event
class GroupEnd:
    type: Literal["group_end"] = "group_end"
    t: float
    group: int


@event
class RaceWon:
    """`request` and `position` recognise this race in the next run, which tries its winner first."""

    type: Literal["race_won"] = "race_won"
    t: float
    group: int
    winner: int
    request: str
    position: str


@event
class SubflowStart:
    """`outer` is the subflow around it, and `budget` holds the axes that it set."""

    type: Literal["subflow_start"] = "subflow_start"
    t: float
    subflow: int
    outer: int | None = None
    place: tuple[int, ...] = ()
    title: str
    budget: dict[str, int | float] = field(default_factory=dict)


@event
class SubflowEnd:
    type: Literal["subflow_end"] = "subflow_end"
    t: float
    subflow: int


@event
class AgentQueued:
    """Demand for one attempt at a call. Exactly one `agent_end` follows.

    In `limits`, `maxOutputTokens` is the output limit that applied, and `ownOutputTokens` the call's own.
    `panel` is the first call of the fusion panel that this one belongs to.
    """

    type: Literal["agent_queued"] = "agent_queued"
    t: float
    call: int
    attempt: int = 1
    place: tuple[int, ...] = ()
    label: str | None = None
    phase: str | None = None
    setup: str
    prompt: str
    key: Any = None
    limits: dict[str, int] = field(default_factory=dict)
    # Replay: which request this is, which sample of it, and the branch that the sample belongs to.
    request: str
    sample: int = 0
    branch: str = ""
    position: str = ""
    earlier_failures: int = 0
    fresh_because: str | None = None
    subflow: int | None = None
    panel: int | None = None


@event
class AgentStart:
    type: Literal["agent_start"] = "agent_start"
    t: float
    call: int


@event
class RequestStart:
    type: Literal["request_start"] = "request_start"
    t: float
    call: int
    bound: Bound = UNKNOWN


@event
class RequestEnd:
    """`billed` is false only when the request never left, or the provider answered with an error status.

    In a dry run nothing was sent, and `basis` says which recorded calls the usage was estimated from.
    """

    type: Literal["request_end"] = "request_end"
    t: float
    call: int
    usage: Usage | None = None
    billed: bool = True
    worker: str | None = None
    basis: Basis | None = None


@event
class Throttle:
    """The request that just ended was turned away. It will be sent again, after a pause of `seconds`."""

    type: Literal["throttle"] = "throttle"
    t: float
    call: int
    seconds: float
    detail: str


@event
class ToolUse:
    type: Literal["tool_call"] = "tool_call"
    t: float
    call: int
    started: float
    name: str
    arguments: Any = None
    result: str | None = None
    error: str | None = None
    reads: bool = False


@event
class Clarification:
    type: Literal["clarification"] = "clarification"
    t: float
    call: int
    problem: str
    submissions_allowed: int


@event
class Reading:
    """A call of a `wf.reads` tool, with a digest of what it gave."""

    name: str
    arguments: Any
    digest: str


@event
class Original:
    """The paid call behind a replayed one. `usage`, `bounds` and `durations` have an entry for each request."""

    run: str
    seconds: float
    usage: list[Usage | None]
    tool_calls: int = 0
    bounds: tuple[Bound, ...] = ()
    durations: tuple[float, ...] = ()
    readings: tuple[Reading, ...] = ()

    @property
    def spend(self) -> Spend:
        spend = Spend(requests=len(self.usage))
        for usage in self.usage:
            spend.add(usage)
        return spend


@event
class AgentEnd:
    """`received` keeps the text that was paid for but did not become the answer."""

    type: Literal["agent_end"] = "agent_end"
    t: float
    call: int
    attempt: int = 1
    status: CallEnding
    cause: str | None = None
    detail: str | None = None
    answer: Any = None
    received: tuple[str, ...] = ()
    replayed: Original | None = None
    abandoned: bool = False


@event
class Step:
    """The result of a `wf.step`. `replayed` is the run that worked it out, if this one did not."""

    type: Literal["step"] = "step"
    t: float
    place: tuple[int, ...] = ()
    name: str
    request: str
    sample: int = 0
    branch: str = ""
    position: str = ""
    value: Any = None
    seconds: float = 0.0
    replayed: str | None = None
    worker: str | None = None


@event
class Published:
    """`name` is the document's path under `outputs/`."""

    type: Literal["published"] = "published"
    t: float
    name: str


@event
class ApprovalAsked:
    type: Literal["approval_asked"] = "approval_asked"
    t: float
    approval: int
    question: str


@event
class ApprovalAnswered:
    """Without an `operator`, nobody could be asked."""

    type: Literal["approval_answered"] = "approval_answered"
    t: float
    approval: int
    approved: bool
    operator: bool = True


@event
class BudgetRaise:
    type: Literal["budget_raise"] = "budget_raise"
    t: float
    axis: str
    old: int
    requested: int
    call: int | None = None


@event
class BudgetStop:
    """With a `call`, that child alone stopped. With neither that nor a `subflow`, the run did."""

    type: Literal["budget_stop"] = "budget_stop"
    t: float
    axis: str
    message: str
    call: int | None = None
    subflow: int | None = None
    reason: str | None = None


@event
class RunEnd:
    type: Literal["run_end"] = "run_end"
    t: float
    status: Ending
    value: Any = None
    partial: Any = None
    error: str | None = None
    traceback: str | None = None
    stopped_by: str | None = None


Event = (
    RunStart
    | Setup
    | PhaseSet
    | Log
    | GroupStart
    | BranchesBegun
    | GroupSkipped
    | BranchError
    | GroupEnd
    | RaceWon
    | SubflowStart
    | SubflowEnd
    | AgentQueued
    | AgentStart
    | RequestStart
    | RequestEnd
    | Throttle
    | ToolUse
    | Clarification
    | AgentEnd
    | Step
    | Published
    | ApprovalAsked
    | ApprovalAnswered
    | BudgetRaise
    | BudgetStop
    | RunEnd
    | FlowEvent
)
