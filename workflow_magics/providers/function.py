"""An async function as a model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from workflow_magics.budget.quantities import parse_count
from workflow_magics.budget.usage import Usage
from workflow_magics.fingerprint import function_digest, function_name
from workflow_magics.providers.base import Brief, CannotStart, Conversation, Feedback, Turn, failure_of


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model function returns, instead of bare text, to report what the answer used. `cost` is in USD."""

    text: Any
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: Decimal | float | None = None


class FunctionProvider:
    simulated = False
    lacks = frozenset({"tools", "settings", "max_output_tokens"})

    def __init__(self, function: Callable[[str], Any]) -> None:
        self._function = function
        self.name = f"function:{function_name(function)}"
        self.identity = function_digest(function)

    def open(self, brief: Brief, sample: int, failures: int) -> Conversation:
        return _Exchange(self._function, brief)

    async def close(self) -> None:
        """A function holds nothing of ours."""


class _Exchange:
    """The function takes one string, so the system prompt, contract and correction are joined into it."""

    def __init__(self, function: Callable[[str], Any], brief: Brief) -> None:
        self._function = function
        self._parts = [part for part in (brief.system, brief.prompt, brief.contract.instruction) if part]
        self._last: Any = None

    async def send(self, feedback: Feedback) -> Turn:
        if feedback:
            self._parts += [f"You answered:\n{self._last}", str(feedback)]
        try:
            pending = self._function("\n\n".join(self._parts))
            returned = await pending if inspect.isawaitable(pending) else pending
        except Exception as error:
            raise failure_of(error) from error
        turn = Turn(returned.text, _usage(returned)) if isinstance(returned, Reply) else Turn(returned)
        self._last = turn.answer
        return turn


def check_signature(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind("a prompt")
    except (TypeError, ValueError):
        raise CannotStart(f"the model function {function_name(function)} must take one argument, the prompt") from None


def _usage(reply: Reply) -> Usage:
    sent, received = (
        None if count is None else parse_count(count, minimum=0) for count in (reply.input_tokens, reply.output_tokens)
    )
    cost = None if reply.cost is None else Decimal(str(reply.cost))
    if cost is not None and not (cost.is_finite() and cost >= 0):
        raise ValueError(f"a Reply's cost must be 0 or more (got {reply.cost})")
    return Usage(sent, received, cost=cost)
