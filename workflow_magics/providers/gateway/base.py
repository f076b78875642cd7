"""What the runtime asks of a provider that holds its own loop, and what it gives that provider in return."""

import functools
import importlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any, Protocol

from workflow_magics.budget.usage import UNKNOWN, Bound
from workflow_magics.fingerprint import Scheme
from workflow_magics.providers.base import Conversation, Once, Priced, Prompt, Turn, in_a_thread
from workflow_magics.providers.contracts import TEXT
from workflow_magics.providers.hosted.provider import HostedProvider
from workflow_magics.providers.sim import SimProvider
from workflow_magics.providers.tools import ToolCall, ToolResult

Upstream = HostedProvider | SimProvider

# Runs the agent to its answer. It is given `None` at first, and a correction if that answer was not accepted.
Ask = Callable[[str | None], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class GatewayEndpoint:
    """What a child uses in place of its model's address and key. It works until that child ends."""

    base_url: str  # ends in /v1, and also serves a client that adds /v1 itself
    api_key: str = field(repr=False)
    model: str


@dataclass(slots=True)
class KeptReply(Turn):
    """A turn that a later child can be given again, if its agent makes a request with the same digest."""

    request: str = ""
    message: Any = None  # the reply as JSON data, whole enough to give to the agent

    @classmethod
    def of(cls, turn: Turn, request: str, message: Any) -> "KeptReply":
        return cls(**{each.name: getattr(turn, each.name) for each in fields(Turn)}, request=request, message=message)


class Job(Protocol):
    """One child, as the agent inside it sees it."""

    prompt: Prompt
    seed: tuple[int, int]  # its sample and its earlier failures, for a simulated model
    results: dict[str, Any]  # further fields for its `agent_end`, such as a patch

    @property
    def tool_calls_left(self) -> float:
        """How many more tool calls its limit allows."""

    @property
    def endpoint(self) -> GatewayEndpoint:
        """The child's door to its provider's `upstream`. The gateway records the turns and tool calls that pass it."""

    async def request(self, bound: Bound, send: Callable[[int | None], Awaitable[Turn]]) -> Turn:
        """Takes a turn that does not pass the gateway. `send` is given the output limit.

        It raises `ChildFailed` if the request failed. If the budget says no, the agent is cancelled instead.
        """

    def resume(self, request: str) -> KeptReply | None:
        """Takes a turn that an earlier child paid for, if it made this request. Raises `ChildFailed` at a limit."""

    def tool_called(self, call: ToolCall) -> None:
        """Counts a tool call that the gateway did not see. Raises `ChildFailed` if it is one too many."""

    def tool_returned(self, result: ToolResult) -> None:
        """Records the result of a call that `tool_called` was told of."""


class OwnLoop(Priced):
    """A model that is an agent: it decides its own requests, and runs its own tools."""

    holds_loop = True
    keeps_turns = False  # whether its requests are the same from run to run, so that its replies are worth keeping
    upstream: Upstream | None = None  # where the gateway sends its requests, if they pass the gateway

    def runs_on(self, upstream: Upstream) -> None:
        """Sets its `upstream`, whose pace, limits and default settings are then its own."""
        self.upstream, self.simulated = upstream, upstream.simulated
        self.pool, self.limits, self.settings = upstream.pool, upstream.limits, upstream.settings

    def session(self, prompt: Prompt, job: Job) -> AbstractAsyncContextManager[Ask]:
        """Sets up one child, and cleans up after it. It is cancelled when the child is stopped.

        Raises `ChildFailed` to fail the call, or `CannotStart` if no call can work.
        """
        raise NotImplementedError

    def first_bound(self, prompt: Prompt) -> Bound:
        """Gives what to admit the child on. Each request is then admitted on a bound of its own."""
        if not self.upstream:
            return UNKNOWN
        return self.upstream.open(Prompt(as_text(prompt), TEXT, settings=prompt.settings), 0, 0).bound(None)

    def unmeasured(self, axis: str) -> str | None:
        return self.upstream.unmeasured(axis) if self.upstream else None

    def cost(self, input_tokens: int, output_tokens: int) -> Decimal | None:
        return self.upstream.cost(input_tokens, output_tokens) if self.upstream else None

    async def prepare(self) -> None:
        if self.upstream:
            await self.upstream.prepare()
            await self._gateway_imported()

    @functools.cached_property
    def _gateway_imported(self) -> Once[Any]:
        return in_a_thread(functools.partial(importlib.import_module, "workflow_magics.providers.gateway.relay"))

    def open(self, prompt: Prompt, sample: int, failures: int) -> Conversation:
        raise TypeError(f"{self.name} holds its own loop, so it has a session and no conversation")

    async def close(self) -> None:
        if self.upstream:
            await self.upstream.close()


def as_text(prompt: Prompt) -> str:
    """Joins the system prompt, the prompt and the contract, for an agent that takes one string."""
    return "\n\n".join(part for part in (prompt.system, prompt.transcript, prompt.contract.instruction) if part)


def described(upstream: Upstream, scheme: Scheme) -> str:
    """Gives what replay matches an agent's model on."""
    return upstream.fingerprint.describe(scheme) if upstream.fingerprint else upstream.identity
