"""The journal's events. Users keep these on disk, so a field may be added but never changed or removed."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, dataclass_transform

from pydantic import Field

from workflow_magics.budget.axes import Mode, OutputLimit
from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.ledger import Policy
from workflow_magics.budget.pacing.limits import Limits
from workflow_magics.budget.pacing.pace import DEFAULT_PATIENCE_MS
from workflow_magics.budget.periods import Period
from workflow_magics.budget.usage import NOTHING, UNKNOWN, Bound, Charge, Spend, Usage, Usd
from workflow_magics.identity import digest
from workflow_magics.identity.inputs.record import Inputs, Left
from workflow_magics.records.journal.file import File

FORMAT = 1
MATCHING = 3  # the version of the digests that replay matches on

Ending = Literal["completed", "blocked", "cancelled", "error"]
CallEnding = Literal["completed", "failed", "cancelled", "skipped"]
Basis = Literal["similar", "other-model", "other-prompts", "assumed", "length"]
ReplayMode = Literal["auto", "fresh", "replay-only"]
ResendReason = Literal["outage", "retry", "cut-off", "refused"]
BatchStage = Literal["submitting", "searching", "submitted", "cancelling", "ended", "dropped"]
PhaseEnding = Literal["done", "failed", "skipped"]

# What `Run.stopped_by` says when a phase, and not a budget, halted the run.
GATE_AXES = ("gate", "approval")
ANY_ACCOUNT = "*\0"  # that of a run whose start is damaged, which every account counts
# How the reason for a stop begins, if the cap was the deployment's.
ALLOWANCE_SPENT = "the allowance is spent"

SIMULATED_RESULT = "(simulated, not run)"
NO_SUCH_TOOL = "There is no tool named"

T = TypeVar("T")

TYPES: dict[str, Any] = {}  # each event's class, by its `type`


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def event(cls: type[T]) -> type[T]:
    """Makes a dataclass for the journal. One that sets a `type` is an event, and joins `TYPES`."""
    made = dataclass(kw_only=True, slots=True)(cls)
    if name := vars(cls).get("type"):
        TYPES[name] = made
    return made


@event
class Event:
    """The base of every event. `t` is seconds since the run began, on the loop's clock, set as it is recorded."""

    type: str
    t: Annotated[float, Field(ge=0, validate_default=True)] = -1.0  # so a journal's line always has it


@event
class Carried:
    """What earlier runs spent under the same caps: those of an account, or those that this run recovers.

    `usd` and `tokens` include the part that is only `held`.
    """

    runs: int = 0
    usd: Usd = Decimal(0)
    tokens: int = 0
    agents: int = 0
    held: Charge = NOTHING

    @property
    def charge(self) -> Charge:
        return Charge(self.usd, Decimal(self.tokens))

    def plus(self, billed: Charge, held: Charge, runs: int = 0) -> "Carried":
        usd, tokens = self.charge.plus(billed).plus(held)
        return Carried(
            runs=self.runs + runs, usd=usd, tokens=int(tokens), agents=self.agents, held=self.held.plus(held)
        )


@event
class Allowance:
    """The account that a deployment puts every run on, with its cap. `used` is the real money of its other runs."""

    account: str
    usd: Usd | None = None
    period: Period | None = None
    used: Carried = field(default_factory=Carried)


@event
class AccountUpdate(Event):
    """What the other runs of its accounts have spent has changed since `run_start`, or what they have `reserved`."""

    type: Literal["account_update"] = "account_update"
    carried: Carried | None = None
    reserved: dict[str, Usd] = field(default_factory=dict)  # by axis
    allowance: Allowance | None = None


@event
class RunStart(Event):
    """A run began, with these settings. `recovers` is the first run of the chain of recoveries that it continues."""

    type: Literal["run_start"] = "run_start"
    format: int
    id: str
    started_at: str
    meta: dict[str, Any]
    args: Any
    mode: Mode
    budget: dict[str, int | float | str]
    replay: ReplayMode
    backstops: dict[str, int | None]
    admission: Policy | None = None
    max_output_tokens: OutputLimit = None
    rpm: int | None = None
    tpm: int | None = None
    patience_ms: int = DEFAULT_PATIENCE_MS
    retries: int = 0
    prompt_cache: Literal["auto", "off"] = "off"
    account: str | None = None
    period: Period | None = None
    allowance: Allowance | None = None
    user: str | None = None
    recovers: str | None = None
    carried: Carried | None = None
    dry_run: bool = False
    notebook: str | None = None
    magic: str | None = None  # of the cell that it was written as
    flags: tuple[str, ...] = ()  # the names of that cell's flags, as they were typed
    stream: bool = False
    matching: int = 1
    batch: bool = False
    capture: bool = False
    tool_concurrency: int | None = None  # under `--batch`, the width that was asked for, which only tools keep to

    def __post_init__(self) -> None:
        """Checks the names and the start time, since every view relies on them and a journal may come from anywhere."""
        titles = [phase["title"] for phase in self.meta.get("phases", [])]
        if not all(isinstance(name, str) for name in (self.meta["name"], *titles)):
            raise ValueError("a name is not text")
        if not datetime.fromisoformat(self.started_at).tzinfo:
            raise ValueError("the start has no time zone")


@event
class Setup(Event):
    """Everything in a request but its prompt and key. Written once, and shared by the calls that use it."""

    type: Literal["setup"] = "setup"
    id: str
    model: str
    unlabelled: str | None = None  # the model's own name, if `model` is a label
    model_digest: str
    simulated: bool = False
    system: str | None = None
    contract: dict[str, Any] | None = None
    tools: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    limits: Limits | None = None  # if the model is a `wf.Model`
    own_loop: bool = False  # whether the model is an agent, which decides its own requests


@event
class Kind(Event):
    """A kind of call: a setup, and the `site` where it is made. `stored` is what earlier runs measured of it.

    `site` names the fan-outs around the call, and then the call. Kinds with the same `race` compete in one.
    `sites` is the most sites at which one of those runs made calls. Until this run has as many, more may be to come.
    """

    type: Literal["kind"] = "kind"
    id: str
    setup: str
    site: tuple[str, ...] = ()
    race: str | None = None
    stored: KindUsage | None = None
    sites: int = 0


@event
class Expected(Event):
    """The calls that a run expected to make at `site`, scaled from the pilot `run`. Only old journals have it."""

    type: Literal["expected"] = "expected"
    run: str
    site: tuple[str, ...]
    calls: int
    usd: float
    tokens: float
    seconds: float


@event
class Message(Event):
    """A message in some calls' history, written once. It follows the message `after`."""

    type: Literal["message"] = "message"
    id: str
    after: str | None = None
    role: str
    content: str
    files: tuple[File, ...] = ()


@event
class PhaseSet(Event):
    """The script named the phase of the calls that follow."""

    type: Literal["phase"] = "phase"
    title: str


@event
class Log(Event):
    """A line of the run's log."""

    type: Literal["log"] = "log"
    message: str


@event
class Unseen(Event):
    """The run's code sent a model's request that the run could not count, so its totals are only the least."""

    type: Literal["unseen"] = "unseen"
    message: str


@event
class GroupStart(Event):
    """A fan-out or pattern began in the branch `place`: pairs of group id and branch index, outermost first.

    A map has its `template`: the text, or the source of the function.
    Only earlier releases wrote `windowed`, which means that `concurrency` was the window and not the script's choice.
    """

    type: Literal["group_start"] = "group_start"
    group: int
    kind: str
    place: tuple[int, ...] = ()
    size: int
    concurrency: int | None = None
    windowed: bool = False
    template: str | None = None


@event
class BranchesBegun(Event):
    """A large fan-out began another batch of its branches, which makes `begun` in all."""

    type: Literal["branches_begun"] = "branches_begun"
    group: int
    begun: int


@event
class GroupSkipped(Event):
    """A fan-out or pattern that a stop kept from beginning. Its branch ends there."""

    type: Literal["group_skipped"] = "group_skipped"
    place: tuple[int, ...] = ()


@event
class BranchError(Event):
    """A branch of a fan-out raised."""

    type: Literal["branch_error"] = "branch_error"
    place: tuple[int, ...]
    error: str
    traceback: str


@event
class GroupEnd(Event):
    """A fan-out or a pattern ended."""

    type: Literal["group_end"] = "group_end"
    group: int


@event
class RaceWon(Event):
    """A branch won a race. `request` and `position` identify the race to the next run, which tries that one first."""

    type: Literal["race_won"] = "race_won"
    group: int
    winner: int
    request: str
    position: str


@event
class SubflowStart(Event):
    """A subflow began. `outer` is the subflow around it, and `budget` holds the axes that it set."""

    type: Literal["subflow_start"] = "subflow_start"
    subflow: int
    outer: int | None = None
    place: tuple[int, ...] = ()
    title: str
    budget: dict[str, int | float] = field(default_factory=dict)


@event
class SubflowEnd(Event):
    """A subflow or a saved workflow ended."""

    type: Literal["subflow_end"] = "subflow_end"
    subflow: int


@event
class AgentQueued(Event):
    """One attempt at a call was queued. Exactly one `agent_end` follows.

    In `limits`, `maxOutputTokens` is the output limit, unless that is `fitted` to each request, and `ownOutputTokens`
    is the call's own.
    `panel` is the first call of the fusion panel that this one belongs to.
    `row` is what a map's row is known by, whatever the template: its identity, a colon, and what breaks a tie.
    A `nested` call is a sub-agent, or a request of users' own code, in tool call number `use` of the call `parent`.
    One that was made as that call's records were `checked` has no `parent`, and that call lists it.
    """

    type: Literal["agent_queued"] = "agent_queued"
    call: int
    attempt: int = 1
    fallback: int = 0  # how many models have failed the call before this one
    place: tuple[int, ...] = ()
    label: str | None = None
    phase: str | None = None
    setup: str
    kind: str = ""
    prompt: str
    files: tuple[File, ...] = ()
    key: Any = None
    cwd: str | None = None  # of a coding agent
    worktree: bool = False
    limits: dict[str, int] = field(default_factory=dict)
    fitted: bool = False
    # Replay: which request this is, which sample of it, and the branch that the sample belongs to.
    request: str
    sample: int = 0
    branch: str = ""
    position: str = ""
    edited: bool = False  # only earlier releases wrote it
    inherited: str | None = None  # an earlier release's digest, under which its answer or its turns were filed
    inherited_sample: int | None = None  # which sample of that, if it is another than `sample`
    revised: bool = False  # it replays an answer that is now filed under other inputs, or is its latest again
    earlier_failures: int = 0
    fresh_because: str | None = None
    always_fresh: bool = False  # so the next run will not replay its answer
    may_resend: bool = True  # whether a request of its may be sent again
    subflow: int | None = None
    panel: int | None = None
    tags: dict[str, Any] | None = None
    history: str | None = None  # the id of the message before its prompt
    row: str = ""
    repeats: bool = False  # an earlier row of its map asked the same
    nested: Literal["agent", "request"] | None = None
    parent: int | None = None
    use: int = 0
    slotless: bool = False  # it takes no slot of its own
    checked: tuple[int, ...] = ()


@event
class Sharing(Event):
    """A queued call waits for another live `run`, which is buying the same answer."""

    type: Literal["sharing"] = "sharing"
    call: int
    run: str


@event
class HeldBack(Event):
    """A call's next request waits, so that the cap can pay for older children to finish."""

    type: Literal["held_back"] = "held_back"
    call: int


@event
class RequestStart(Event):
    """A request left. `limit` is its output limit, if that was fitted. It had `waited` for money or a rate limit."""

    type: Literal["request_start"] = "request_start"
    call: int
    bound: Bound = UNKNOWN
    limit: int | None = None
    waited: float = 0.0


@event
class Margin:
    """How far a dry run's estimate of one child may be off, in fractions of it. It rests on `calls` recorded ones.

    `spread` is their standard deviation. `least` and `most` allow for what they cannot show, such as another model.
    `flat` and `steep` are for the least and the most that answers may grow with their prompts.
    It is `unlike` them if its prompt is far longer or shorter than theirs, or lacks what they all say.
    """

    calls: int = 0
    spread: float = 0.0
    least: float = 1.0
    most: float = 1.0
    flat: float = 1.0
    steep: float = 1.0
    unlike: bool = False


@event
class RequestEnd(Event):
    """A request ended. `billed` is false only when it never left, or the provider answered with an error status.

    In a dry run nothing was sent, and `basis` says which recorded calls the usage was estimated from.
    It was `abandoned` if it was cancelled or its connection was lost, so that the model may have gone on to finish.
    """

    type: Literal["request_end"] = "request_end"
    call: int
    usage: Usage | None = None
    billed: bool = True
    worker: str | None = None
    basis: Basis | None = None
    margin: Margin | None = None
    answered_by: str | None = None  # the model's name in the reply
    abandoned: bool = False
    server_error: bool = False  # whether a 5xx ended it
    partial: bool = False  # whether `usage` leaves out a further request of a wrapper's, which was abandoned
    written: int = 0  # about how many tokens a reply had, which came without usage


@event
class Throttle(Event):
    """The request that just ended was turned away. It will be sent again, after a pause of `seconds`."""

    type: Literal["throttle"] = "throttle"
    call: int
    seconds: float
    detail: str


@event
class Resend(Event):
    """The request that just ended will be sent again as the same turn, for another reason than throttling.

    After a "cut-off" it has a higher output limit. A "refused" one is asked with a lower limit, or in another way.
    """

    type: Literal["resend"] = "resend"
    call: int
    reason: ResendReason
    detail: str
    seconds: float = 0.0


@event
class Outage(Event):
    """Requests to a provider are paused, but for those that probe it. Without `down`, that is over."""

    type: Literal["outage"] = "outage"
    provider: str
    down: bool


@event
class Slowed(Event):
    """A provider's next request waits for `seconds`, since its replies say that a rate limit is nearly used."""

    type: Literal["slowed"] = "slowed"
    provider: str
    seconds: float


@event
class SlotLent(Event):
    """A child that is waiting let other models' children have its slot. It has none until `slot_retaken`."""

    type: Literal["slot_lent"] = "slot_lent"
    call: int


@event
class SlotRetaken(Event):
    """A child that had lent its slot has one again."""

    type: Literal["slot_retaken"] = "slot_retaken"
    call: int


@event
class BatchUpdate(Event):
    """A batch that `run` submitted has moved on. "submitting" is the intent, and comes before anything is sent.

    It is "searching" if its `id` was lost, and "dropped" if the vendor never had it.
    """

    type: Literal["batch"] = "batch"
    batch: str
    stage: BatchStage
    id: str | None = None
    run: str
    model: str
    requests: int
    done: int = 0
    note: str | None = None


@event
class BatchResult(Event):
    """The request that is about to end has its result from this `line` of a batch."""

    type: Literal["batch_result"] = "batch_result"
    call: int
    line: str


@event
class Reply(Event):
    """A reply that the child goes on from. `message` is the provider's own form of it, to be sent back as it came."""

    type: Literal["reply"] = "reply"
    call: int
    answer: Any = None
    reasoning: str | None = None
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    message: Any = None
    own_loop: bool = False  # whether an agent was given it, which has every reply journaled
    error: str | None = None  # what such an agent was given in place of a reply
    inputs: Inputs | None = None  # of the function that made it, if the model is one


@event
class ToolUse(Event):
    """One tool call of a child, with its result."""

    type: Literal["tool_call"] = "tool_call"
    call: int
    started: float
    name: str
    arguments: Any = None
    result: str | None = None
    error: str | None = None
    files: tuple[File, ...] = ()
    reads: bool = False
    interrupted: bool = False
    id: str = ""  # of the call, where an agent may have made other requests since the reply that asked for it
    inputs: Inputs | None = None
    toolset: str | None = None

    @property
    def ran(self) -> bool:
        """Whether we ran a tool for it, which we do not for an agent's own."""
        if self.inputs:
            return True
        return not (self.id or self.result == SIMULATED_RESULT or (self.error or "").startswith(NO_SUCH_TOOL))

    def as_reading(self) -> "Reading":
        reading = Reading(name=self.name, arguments=self.arguments, digest=digest(self.result, self.error))
        reading.inputs, reading.toolset = self.inputs, self.toolset
        reading.failed, reading.reads = self.error is not None, self.reads
        return reading


@event
class KeptTurn:
    """A turn that `run` paid for: its reply, and those of its tool calls that finished, in order."""

    run: str
    reply: Reply
    uses: tuple[ToolUse, ...] = ()
    usage: Usage | None = None
    bound: Bound = UNKNOWN
    seconds: float = 0.0


@event
class Rechecked(Event):
    """The check of a queued call ran a tool that may have acted. These `turns` keep its result, whatever follows."""

    type: Literal["rechecked"] = "rechecked"
    call: int
    turns: tuple[KeptTurn, ...]


@event
class AgentStart(Event):
    """A child started. It goes on from the `kept` turns, if an earlier run or attempt was cut short."""

    type: Literal["agent_start"] = "agent_start"
    call: int
    kept: tuple[KeptTurn, ...] = ()


@event
class Resumed(Event):
    """An agent made a request that a child which was cut short had paid for, and was given that `turn` again."""

    type: Literal["resumed"] = "resumed"
    call: int
    turn: KeptTurn


@event
class Clarification(Event):
    """A child's answer did not fit, so the model is told the `problem` and asked again."""

    type: Literal["clarification"] = "clarification"
    call: int
    problem: str
    submissions_allowed: int


@event
class Reading:
    """A tool call, with a digest of what it gave. Earlier releases kept only those of `wf.reads` tools."""

    name: str
    arguments: Any
    digest: str
    inputs: Inputs | None = None
    toolset: str | None = None
    failed: bool = False
    reads: bool = True


def parsed_arguments(arguments: Any) -> Any:
    """Gives a tool call's arguments as data, or as the model wrote them if they are not JSON."""
    try:
        return json.loads(arguments or "{}")
    except (TypeError, ValueError, RecursionError):
        return arguments


def readings_of(turns: Iterable[KeptTurn]) -> tuple[Reading, ...]:
    return tuple(use.as_reading() for turn in turns for use in turn.uses if use.ran)


@event
class Original:
    """The paid call behind a replayed one. `usage`, `bounds` and `durations` have an entry for each request.

    `cut_off` has the numbers of the requests whose replies were cut off and asked again.
    `call` is its number in its run, and `inputs` are those of the code behind its model, or of a step, by role.
    """

    run: str
    call: int | None = None
    inputs: dict[str, Inputs] | None = None
    seconds: float
    usage: list[Usage | None]
    tool_calls: int = 0
    bounds: tuple[Bound, ...] = ()
    durations: tuple[float, ...] = ()
    readings: tuple[Reading, ...] = ()
    cut_off: tuple[int, ...] = ()
    answered_by: str | None = None
    patch: str | None = None
    response: dict[str, str] | None = None
    reasoning: str | None = None
    logprobs: Any = None

    @property
    def inputs_by_name(self) -> dict[str, Inputs]:
        """The inputs of each tool's first call, and those of the other code by its role."""
        tools = {reading.name: reading.inputs for reading in reversed(self.readings) if reading.inputs}
        return tools | (self.inputs or {})

    @property
    def spend(self) -> Spend:
        spend = Spend(requests=len(self.usage))
        for usage in self.usage:
            spend.add(usage)
        return spend


@event
class AgentEnd(Event):
    """One attempt at a call ended. `received` keeps the text that was paid for but did not become the answer."""

    type: Literal["agent_end"] = "agent_end"
    call: int
    attempt: int = 1
    status: CallEnding
    cause: str | None = None
    detail: str | None = None
    answer: Any = None
    received: tuple[str, ...] = ()
    reasoning: str | None = None  # of its last reply
    logprobs: Any = None  # likewise
    patch: str | None = None  # what it changed in its worktree
    response: dict[str, str] | None = None  # what the client of a captured request was given
    replayed: Original | None = None
    inputs: dict[str, Inputs] | None = None  # as in `Original`
    abandoned: bool = False


@event
class Step(Event):
    """The result of a `wf.step`. `replayed` is the run that worked it out, if this one did not.

    The fields for replay are those of `AgentQueued`.
    """

    type: Literal["step"] = "step"
    place: tuple[int, ...] = ()
    name: str
    request: str
    sample: int = 0
    branch: str = ""
    position: str = ""
    value: Any = None
    seconds: float = 0.0
    replayed: str | None = None
    edited: bool = False
    inherited: str | None = None
    inherited_sample: int | None = None
    revised: bool = False
    worker: str | None = None
    number: int | None = None  # among the steps of the run that worked it out
    inputs: Inputs | None = None
    fresh_because: str | None = None
    own: bool = False  # it is no `wf.step`, but a person's answer, a reading of the caps or a round of `wf.classify`


@event
class Outputs(Event):
    """How users' code left the variables and files that it changed, in this run and in those that it relied on."""

    type: Literal["outputs"] = "outputs"
    left: list[Left]


@event
class Classification(Event):
    """How far the `wf.classify` that is this `group` has come. Each such event takes the place of the one before.

    Once it is certified, at most `differing` rows lack the model's answer, with that `confidence`. `choices` then has,
    for each: its name, the rows inferred to have it, the rows of the `sample` that had it, and those guessed right.
    """

    type: Literal["classification"] = "classification"
    group: int = 0
    rows: int = 0
    agree: float
    confidence: float
    outcome: Literal["certified", "all-asked", "estimated"] | None = None
    asked: int = 0
    shared: int = 0  # those of them that only took an equal row's answer, under `distinct`
    stored: int = 0  # rows that it did not need to ask, but whose answers the store had
    inferred: int = 0
    differing: int = 0
    sample: int = 0
    choices: list[list[Any]] = field(default_factory=list)
    saved_usd: Usd | None = None  # an estimate of what the inferred rows would have cost
    embedding_usd: Usd | None = None


@event
class Published(Event):
    """`wf.publish` wrote a document. `name` is its path under `outputs/`."""

    type: Literal["published"] = "published"
    name: str


@event
class ThreadOverran(Event):
    """A user's function is still running although its call has ended. It holds its place in the run's width."""

    type: Literal["thread_overran"] = "thread_overran"
    name: str


@event
class ThreadReleased(Event):
    """A function that overran gave up its place in the run's width: it has ended, or was `left_running`."""

    type: Literal["thread_released"] = "thread_released"
    name: str
    left_running: bool = False


@event
class Form:
    """How a person answers `wf.ask`: with one of the `choices`, or else in a box that begins with the `draft`."""

    choices: tuple[str, ...] = ()
    hint: str = ""  # what to type
    draft: str = ""
    problem: str = ""  # why their last answer was not accepted


@event
class ApprovalAsked(Event):
    """A question was put to the operator. With no `form` it is an approval, which takes a yes or a no."""

    type: Literal["approval_asked"] = "approval_asked"
    approval: int
    question: str
    form: Form | None = None


@event
class ApprovalAnswered(Event):
    """An approval was granted or denied. `operator` is false if nobody could be asked.

    A question with a form has an `answer`, and is `approved` if that was accepted.
    """

    type: Literal["approval_answered"] = "approval_answered"
    approval: int
    approved: bool
    operator: bool = True
    withdrawn: bool = False
    answer: Any = None
    replayed: bool = False


@event
class BudgetRaise(Event):
    """A limit was set higher than it would otherwise have been, for the run or for one `call`."""

    type: Literal["budget_raise"] = "budget_raise"
    axis: str
    old: int
    requested: int
    call: int | None = None


@event
class BudgetStop(Event):
    """A limit was reached. It stopped the child of `call` or the `subflow`, or with neither, the run."""

    type: Literal["budget_stop"] = "budget_stop"
    axis: str
    message: str
    call: int | None = None
    subflow: int | None = None
    reason: str | None = None


@event
class Damaged(Event):
    """What a reader gives in place of a `line` that is damaged. `legible` has fields that it seems to have had."""

    type: Literal["damaged"] = "damaged"
    line: int
    legible: dict[str, Any] = field(default_factory=dict)


@event
class RunEnd(Event):
    """The outcome. A journal with none, and no live process, reads as `interrupted`."""

    type: Literal["run_end"] = "run_end"
    status: Ending
    value: Any = None
    partial: Any = None
    error: str | None = None
    traceback: str | None = None
    stopped_by: str | None = None
    so_far: Any = None


@event
class FlowStart(Event):
    """A flow began. `flow` is its number in the run, and its calls are filed under `prefix` and their phase's id.

    `prefix` is empty when the flow is the whole run. `needs` maps each phase to those it waits for, implied ones too.
    """

    type: Literal["flow_start"] = "flow_start"
    flow: int
    prefix: str = ""
    place: tuple[int, ...] = ()
    args: dict[str, Any] = field(default_factory=dict)
    definition: dict[str, Any]
    needs: dict[str, list[str]]
    waits: dict[str, list[str]] = field(default_factory=dict)  # `needs`, and the gates that may send one of them back


@event
class FlowPhaseStart(Event):
    """A flow's phase began, or began again when a gate sent it back. Its calls are those at or under `place`."""

    type: Literal["flow_phase_start"] = "flow_phase_start"
    flow: int
    phase: str
    place: tuple[int, ...] = ()


@event
class FlowPhaseEnd(Event):
    """A flow's phase ended. `truncated`: a limit cut it short. `blocked`: it is a gate or approval that said no."""

    type: Literal["flow_phase_end"] = "flow_phase_end"
    flow: int
    phase: str
    status: PhaseEnding
    output: str | None = None
    json: Any = None
    error: str | None = None
    truncated: bool = False
    blocked: bool = False
    warnings: tuple[str, ...] = ()


def inheritance(asked: AgentQueued | Step) -> tuple[str, int] | None:
    """Gives the request and the sample under which an earlier release filed a call or a step."""
    if asked.inherited is None:
        return None
    return asked.inherited, asked.sample if asked.inherited_sample is None else asked.inherited_sample


FlowEvent = FlowStart | FlowPhaseStart | FlowPhaseEnd
