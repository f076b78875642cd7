"""One `agent()` call as the fold knows it: its attempts, requests and tool calls."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from workflow_magics.budget.usage import Bill, Bound, Charge, Spend, Usage
from workflow_magics.fingerprint import digest
from workflow_magics.records import events

CallStatus = Literal["queued", "running"] | events.CallEnding


@dataclass(slots=True)
class Span:
    """One fresh child's time in one slot of the gate."""

    call: "Call"
    lane: int
    start: float
    end: float | None = None
    status: CallStatus = "running"
    cause: str | None = None
    detail: str | None = None
    worker: str | None = None
    turns: int = 0
    tool_calls: int = 0


@dataclass(slots=True)
class Exchange:
    """One model request. One that was not billed is still here, with its time."""

    span: Span
    bound: Bound
    start: float
    end: float | None = None
    usage: Usage | None = None
    billed: bool = True
    sequel: tuple[events.ToolUse | events.Clarification | events.Throttle, ...] = ()  # before the next request

    @property
    def worst(self) -> Charge:
        return self.bound.worst(self.span.call.output_limit)

    @property
    def bill(self) -> Bill:
        return Bill.of(self.usage, self.bound, self.span.call.output_limit) if self.billed else Bill()


@dataclass(slots=True, repr=False, eq=False)
class Call:
    """One `agent()` call, over all its attempts. `attempts`, `turns`, `tokens` and the like are this run's."""

    queued: events.AgentQueued
    model: str
    simulated: bool = False
    status: CallStatus = "queued"
    cause: str | None = None
    detail: str | None = None
    answer: Any = None
    ended: float | None = None
    received: tuple[str, ...] = ()
    original: events.Original | None = None
    spans: tuple[Span, ...] = ()
    exchanges: tuple[Exchange, ...] = ()
    tool_uses: tuple[events.ToolUse, ...] = ()
    clarifications: tuple[events.Clarification, ...] = ()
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
    def fresh_because(self) -> str | None:
        """Why the call did not replay, such as what differed from the nearest earlier call."""
        return self.queued.fresh_because

    @property
    def output_limit(self) -> int | None:
        return self.queued.limits.get("maxOutputTokens")

    @property
    def replayed(self) -> bool:
        return self.original is not None

    @property
    def in_flight(self) -> bool:
        return bool(self.exchanges) and self.exchanges[-1].end is None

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
    def usage(self) -> list[Usage | None]:
        """The usage of each request that may have been billed."""
        return [each.usage for each in self.exchanges if each.billed]

    @property
    def tokens(self) -> int | None:
        return self.spend.tokens

    @property
    def cost(self) -> Decimal | None:
        return self.spend.cost

    def as_original(self, run_id: str) -> events.Original:
        """Gives what a later run keeps of this call when it replays it."""
        if self.original:
            return self.original
        original = events.Original(run=run_id, seconds=self.seconds, usage=[], tool_calls=len(self.tool_uses))
        for each in self.exchanges:
            if each.billed:
                original.usage.append(each.usage)
                original.bounds += (each.bound,)
                original.durations += (round((each.end or each.start) - each.start, 6),)
        for use in self.tool_uses:
            if use.reads:
                reading = events.Reading(name=use.name, arguments=use.arguments, digest=digest(use.result, use.error))
                original.readings += (reading,)
        return original

    def __repr__(self) -> str:
        notes = ["replayed"] * self.replayed + ([self.cause] if self.cause else [])
        return f"<Call {(self.label or self.prompt)[:40]!r} {', '.join([self.status, *notes])}>"
