"""What the runtime asks of a provider."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from workflow_magics.budget.usage import Usage
from workflow_magics.providers.contracts import Contract
from workflow_magics.providers.tools import Tool, ToolCall, ToolResult

# What a child is told between requests: nothing at first, then tool results or a correction.
Feedback = Sequence[ToolResult] | str | None


@dataclass(frozen=True, slots=True)
class Brief:
    """What a child is given."""

    prompt: str
    contract: Contract
    system: str | None = None
    tools: tuple[Tool, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    max_output_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """What one request brought back: tool calls to run, or else text or JSON data for the contract to check."""

    answer: Any = None
    usage: Usage | None = None
    tool_calls: Sequence[ToolCall] = ()
    truncated: bool = False


class ChildFailed(Exception):
    """The child ends with no answer, and the run goes on."""

    def __init__(self, cause: str, detail: str, usage: Usage | None = None, *, billed: bool = True) -> None:
        self.cause, self.detail, self.usage, self.billed = cause, detail, usage, billed


class CannotStart(Exception):
    """No child on this model can work until the user changes something, so the run ends."""

    @property
    def sentence(self) -> str:
        return str(self) if str(self).endswith((".", "?")) else f"{self}."


class Conversation(Protocol):
    async def send(self, feedback: Feedback) -> Turn:
        """Make exactly one request. Raises `ChildFailed` or `CannotStart`."""


class Provider(Protocol):
    name: str
    identity: str  # changes whenever the answers could, and never with a key
    simulated: bool
    lacks: frozenset[str]  # the `agent()` options that it cannot honour or enforce

    def open(self, brief: Brief, sample: int, failures: int) -> Conversation:
        """Sends nothing. Raises `CannotStart`. The numbers tell equal requests apart, for a seeded model."""

    async def close(self) -> None: ...


def failure_of(error: Exception) -> ChildFailed:
    """An exception from a user's own model function."""
    cause = "transport" if isinstance(error, ConnectionError | TimeoutError) else "provider-error"
    return ChildFailed(cause, f"{type(error).__name__}: {error}")
