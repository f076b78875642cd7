"""What an adapter for one coding agent's program is given, and what it gives."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar, Literal

from workflow_magics.budget.prices import reported_cost
from workflow_magics.budget.usage import Usage
from workflow_magics.providers.gateway.base import GatewayEndpoint
from workflow_magics.providers.workspace import Permissions
from workflow_magics.tools.base import ToolCall, ToolResult

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True, slots=True)
class Launch:
    """How one child's program is to run. Without a `gateway` it uses its own login."""

    model: str
    permissions: Permissions
    thinking: str | None
    folder: Path  # where it works
    home: Path  # an empty folder for its settings and state
    gateway: GatewayEndpoint | None = None
    api: Api = "chat"  # which one the model behind the gateway speaks
    own_server: bool = False  # whether that is a server of the user's, which has none of a vendor's other models


@dataclass(slots=True)
class Invocation:
    """A program's arguments and environment variables, and the files that it needs in its `home`."""

    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Transcript:
    """What a program has said of its work so far."""

    on_call: Callable[[ToolCall], None] = lambda call: None
    on_result: Callable[[ToolResult], None] = lambda result: None
    answer: str | None = None
    error: str | None = None
    truncated: bool = False
    usage: Usage | None = None
    _calls: dict[str, ToolCall] = field(default_factory=dict)

    def called(self, call_id: str, name: str, arguments: Any) -> None:
        if call_id not in self._calls:
            self._calls[call_id] = ToolCall(call_id, name, json.dumps(arguments, ensure_ascii=False))
            self.on_call(self._calls[call_id])

    def returned(self, call_id: str, content: Any, *, failed: bool) -> None:
        self.on_result(ToolResult(self._calls[call_id], text_of(content), failed))

    def used(self, uncached: int, output: int, cache_read: int, cache_write: int, cost: object = None) -> None:
        """Adds to its usage. A cost of zero is not believed: programs say that of any model that they cannot price."""
        so_far, sent = self.usage or Usage(0, 0, cost=Decimal(0)), uncached + cache_read + cache_write
        usd = reported_cost(cost) or (None if sent + output else Decimal(0))
        self.usage = Usage(
            (so_far.input_tokens or 0) + sent,
            (so_far.output_tokens or 0) + output,
            so_far.cache_read_tokens + cache_read,
            so_far.cache_write_tokens + cache_write,
            None if usd is None or so_far.cost is None else so_far.cost + usd,
        )


class Program:
    """One coding agent's program. It is given its prompt on stdin, and prints one JSON event a line."""

    scheme: ClassVar[str]
    command: ClassVar[str]
    package: ClassVar[str]  # on npm
    vendor: ClassVar[str | None] = None  # the only one whose API it speaks, if it has only one
    prefixes: ClassVar[tuple[str, ...]]  # of the environment variables that it takes settings from
    reports_cost: ClassVar[bool] = True

    def invocation(self, launch: Launch) -> Invocation:
        raise NotImplementedError

    def read(self, event: Mapping[str, Any], transcript: Transcript) -> None:
        raise NotImplementedError


def text_of(content: Any) -> str:
    """Gives the text in a message's content, which is a string or a list of parts."""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())
