"""Python functions that a child may call."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import pydantic_core

from workflow_magics.errors import Refused
from workflow_magics.fingerprint import function_digest, function_name
from workflow_magics.json_data import NotJson, to_json

if TYPE_CHECKING:
    import pydantic_ai

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A simulated one counts against the limits and is not run: made-up arguments could do real harm."""

    id: str
    name: str
    arguments: str = "{}"
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class ToolResult:
    call: ToolCall
    content: str
    failed: bool = False


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function_name(function)
        if not _NAME.fullmatch(self.name):
            raise Refused(f"tools need a plain name for the model to call, not {self.name!r}: use `def`.")
        self.digest = function_digest(function)

    @functools.cached_property
    def described(self) -> "pydantic_ai.Tool[Any]":
        """Built on first use, so that a replay needs no pydantic-ai."""
        import pydantic_ai

        return pydantic_ai.Tool(self.function, name=self.name, takes_ctx=False)

    async def run(self, call: ToolCall) -> ToolResult:
        """A synchronous function runs in a thread. An exception goes to the model, which may try another way."""
        signature = self.described.function_schema
        try:
            arguments = signature.validator.validate_json(call.arguments or "{}")
            result = await signature.call(arguments, cast(Any, None))  # no tool of ours takes a context
            if not isinstance(result, str):
                result = pydantic_core.to_json(result, fallback=_for_a_model).decode()
        except Exception as error:
            return ToolResult(call, f"{type(error).__name__}: {error}", failed=True)
        return ToolResult(call, result)


def _for_a_model(value: Any) -> Any:
    """The printed form of a table or an array leaves most of it out."""
    if hasattr(value, "to_frame"):
        value = value.to_frame()
    try:
        return to_json(value)
    except NotJson:
        return value.tolist() if hasattr(value, "tolist") else str(value)
