"""The shape of a flow: one model for each type of phase."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from workflow_magics.budget.quantities import Count, Dollars, Duration
from workflow_magics.flows.schema.fields import (
    Age,
    Command,
    Condition,
    Fingerprint,
    Items,
    JsonSchema,
    Name,
    Part,
    Task,
    Text,
)
from workflow_magics.flows.schema.scorers import Score

MAX_BACKOFF_MS = 60_000
DEFAULT_MAX_NODES = 50


class Retry(Part):
    max: Annotated[int, Field(ge=0, le=20)]
    backoff_ms: Annotated[float, Field(ge=0, le=MAX_BACKOFF_MS)] = 0
    factor: Annotated[float, Field(ge=1, le=10)] = 1

    def pause(self, attempt: int) -> float | None:
        """Gives the seconds to wait after this attempt failed, or `None` if it was the last."""
        if attempt > self.max:
            return None
        return min(self.backoff_ms * self.factor ** (attempt - 1), MAX_BACKOFF_MS) / 1000


class Cache(Part):
    scope: Literal["cross-run", "run-only", "off"] = "cross-run"
    ttl: Age | None = None
    fingerprint: list[Fingerprint] = Field(default_factory=list)


class Phase(Part):
    id: Name
    type: str = "agent"
    task: Text | None = None
    agent: Text | None = None
    model: Text | None = None
    tools: list[str] = Field(default_factory=list)
    output: Literal["text", "json"] = "text"
    expect: JsonSchema | None = None
    context: list[Any] = Field(default_factory=list)
    context_limit: Count = 8000
    depends_on: list[str] = Field(default_factory=list)
    from_: list[str] = Field(default_factory=list)  # further dependencies
    join: Literal["all", "any"] = "all"
    when: Condition | None = None
    retry: Retry | None = None
    timeout: Duration | None = None
    optional: bool = False
    idempotent: bool = True
    final: bool = False
    concurrency: Count | None = None
    cache: Cache = Field(default_factory=Cache)
    # These two are checked only where the model is a coding agent, since any other ignores them.
    cwd: Any = None
    thinking: Any = None

    @property
    def gives_json(self) -> bool:
        return self.output == "json" or self.expect is not None


class Agent(Phase):
    task: Text


class Parallel(Phase):
    branches: Annotated[list[Task], Field(min_length=1)]


class Map(Phase):
    task: Text
    over: Items
    as_: Name = "item"


class Reduce(Phase):
    task: Text
    from_: Annotated[list[str], Field(min_length=1)]
    reduce_strategy: Literal["one-shot", "tree"] = "one-shot"
    batch_size: Annotated[int, Field(ge=2)] = 2


class Loop(Phase):
    task: Text
    until: Condition | None = None
    max_iterations: Annotated[int, Field(ge=1, le=100)] = 10
    convergence: bool = True
    reflexion: bool = False


class Tournament(Phase):
    variants: Annotated[int, Field(ge=2, le=20)] = 3
    branches: Annotated[list[Task], Field(min_length=2, max_length=20)] | None = None
    judge: Text | None = None
    judge_agent: Text | None = None
    mode: Literal["best", "aggregate"] = "best"

    @model_validator(mode="after")
    def _has_entries(self) -> Self:
        if not (self.task or self.branches):
            raise ValueError("needs a task or branches")
        return self


class Race(Phase):
    branches: Annotated[list[Task], Field(min_length=2)]
    cancel_losers: bool = True


class Gate(Phase):
    eval: list[Condition] = Field(default_factory=list)
    score: Score | None = None
    on_block: Literal["halt", "retry"] = "halt"

    @model_validator(mode="after")
    def _can_decide(self) -> Self:
        if not (self.eval or self.score or self.task):
            raise ValueError("needs eval, score or a task to decide by")
        return self


class Approval(Phase):
    """A phase that asks the operator. `task` is the question."""


class Script(Phase):
    run: Command
    input: str | None = None


class Nested(Phase):
    use: Text | None = None
    def_: Any = None
    with_: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.use is None) == (self.def_ is None):
            raise ValueError("needs either use or def, and not both")
        return self


class Expand(Phase):
    def_: Any
    with_: dict[str, Any] = Field(default_factory=dict)
    expand_mode: Literal["nested", "graft"] = "nested"
    max_nodes: Annotated[int, Field(ge=1, le=100)] = DEFAULT_MAX_NODES


PHASE_TYPES: dict[str, type[Phase]] = {
    "agent": Agent,
    "parallel": Parallel,
    "map": Map,
    "reduce": Reduce,
    "loop": Loop,
    "tournament": Tournament,
    "race": Race,
    "gate": Gate,
    "approval": Approval,
    "script": Script,
    "flow": Nested,
    "expand": Expand,
}

AnyPhase = Annotated[
    Annotated[Agent, Tag("agent")]
    | Annotated[Parallel, Tag("parallel")]
    | Annotated[Map, Tag("map")]
    | Annotated[Reduce, Tag("reduce")]
    | Annotated[Loop, Tag("loop")]
    | Annotated[Tournament, Tag("tournament")]
    | Annotated[Race, Tag("race")]
    | Annotated[Gate, Tag("gate")]
    | Annotated[Approval, Tag("approval")]
    | Annotated[Script, Tag("script")]
    | Annotated[Nested, Tag("flow")]
    | Annotated[Expand, Tag("expand")],
    Discriminator(lambda phase: str(phase.get("type") or "agent") if isinstance(phase, dict) else "agent"),
]


class Arg(Part):
    type: Literal["string", "number", "boolean", "enum", "relative-path"] | None = None
    values: list[Any] | None = None
    default: Any = None
    description: str | None = None
    required: bool = False

    @model_validator(mode="after")
    def _values_go_with_enum(self) -> Self:
        if (self.type == "enum") != bool(self.values):
            raise ValueError('needs "type": "enum" and a list of values together')
        return self


class Budget(Part):
    max_usd: Dollars | None = Field(None, alias="maxUSD")
    max_tokens: Count | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _is_not_null(cls, cap: Any) -> Any:
        if cap is None:  # more likely a figure that went missing than a wish for no cap
            raise ValueError("may not be null. Give a number, or leave it out to have no cap")
        return cap


class Flow(Part):
    name: Text
    description: str | None = None
    version: Any = None
    args: dict[str, Arg] = Field(default_factory=dict)
    concurrency: Count | None = None
    budget: Budget = Field(default_factory=lambda: Budget.model_validate({}))
    phases: list[AnyPhase]
