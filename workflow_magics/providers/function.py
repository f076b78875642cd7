"""A function as a model."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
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
            returned = await _call(self._function, "\n\n".join(self._parts))
        except Exception as error:
            raise failure_of(error) from error
        turn = Turn(returned.text, _usage(returned)) if isinstance(returned, Reply) else Turn(returned)
        self._last = turn.answer
        return turn


async def _call(function: Callable[[str], Any], prompt: str) -> Any:
    """One that is not async gets a thread of its own: the loop's shared pool is narrower than many runs."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await function(prompt)
    thread = ThreadPoolExecutor(max_workers=1)
    pending = thread.submit(contextvars.copy_context().run, function, prompt)
    thread.shutdown(wait=False)
    returned = await asyncio.wrap_future(pending)
    return await returned if inspect.isawaitable(returned) else returned


def check_signature(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind("a prompt")
    except (TypeError, ValueError):
        raise CannotStart(f"the model function {function_name(function)} must take one argument, the prompt") from None


def _usage(reply: Reply) -> Usage:
    """A figure that makes no sense is not recorded, which is no reason to lose the answer."""
    return Usage(_count(reply.input_tokens), _count(reply.output_tokens), cost=_cost(reply.cost))


def _count(reported: object) -> int | None:
    try:
        return parse_count(reported, minimum=0)
    except ValueError:
        return None


def _cost(reported: object) -> Decimal | None:
    try:
        cost = Decimal(str(reported))
    except InvalidOperation:
        return None
    return cost if cost.is_finite() and cost >= 0 else None
