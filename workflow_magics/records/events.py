"""The journal's events. Users keep these on disk, so a field may be added but never changed or removed.

`t` is seconds since the run began, on the event loop's clock.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, dataclass_transform

from workflow_magics.budget.axes import Mode
from workflow_magics.budget.usage import Usage

FORMAT = 1

Ending = Literal["completed", "blocked", "cancelled", "error"]
CallEnding = Literal["completed", "failed", "cancelled", "skipped"]
ReplayMode = Literal["auto", "fresh", "replay-only"]

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def event(cls: type[T]) -> type[T]:
    return dataclass(kw_only=True, slots=True)(cls)


@event
class RunStart:
    type: Literal["run_start"] = "run_start"
    t: float
    format: int
    id: str
    started_at: str
    meta: dict[str, Any]
    args: Any
    mode: Mode
    budget: dict[str, int | str]
    replay: ReplayMode
    backstops: dict[str, int | None]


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
    """`place` is the branch that opened the group: pairs of group id and branch index, outermost first."""

    type: Literal["group_start"] = "group_start"
    t: float
    group: int
    kind: str
    place: tuple[int, ...] = ()
    size: int
    concurrency: int | None = None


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
class AgentQueued:
    """Demand for one attempt at a call. Exactly one `agent_end` follows."""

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


@event
class RequestEnd:
    """`billed` is false only when the request never left, or the provider answered with an error status."""

    type: Literal["request_end"] = "request_end"
    t: float
    call: int
    usage: Usage | None = None
    billed: bool = True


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


@event
class Clarification:
    type: Literal["clarification"] = "clarification"
    t: float
    call: int
    problem: str
    submissions_allowed: int


@event
class Original:
    """The paid call behind a replayed one."""

    run: str
    seconds: float
    usage: list[Usage | None]
    tool_calls: int = 0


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
class BudgetRaise:
    type: Literal["budget_raise"] = "budget_raise"
    t: float
    axis: str
    old: int
    requested: int
    call: int | None = None


@event
class BudgetStop:
    """With a `call`, that child alone stopped. Without, the run did."""

    type: Literal["budget_stop"] = "budget_stop"
    t: float
    axis: str
    message: str
    call: int | None = None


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
    | BranchError
    | GroupEnd
    | AgentQueued
    | AgentStart
    | RequestStart
    | RequestEnd
    | ToolUse
    | Clarification
    | AgentEnd
    | BudgetRaise
    | BudgetStop
    | RunEnd
)
