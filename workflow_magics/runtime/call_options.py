"""The options of `agent()`."""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError

from workflow_magics.budget.quantities import Count, CountOrZero, Duration
from workflow_magics.errors import Refused, validation_problems
from workflow_magics.providers.options import NOT_SETTINGS, Settings, as_json
from workflow_magics.providers.tools import is_tool
from workflow_magics.spelling import did_you_mean, snake_case

NO_SIZE_LIMIT = "was removed: nothing limits an answer's size. State a length in the prompt"
_DEFERRED = "is deferred, and not supported by this engine"
_WITHDRAWN = {
    "effort": _DEFERRED,
    "isolation": _DEFERRED,
    "agent_type": _DEFERRED,
    "repair": "was removed: a wrong choice or shape always gets one clarification",
    "max_answer_chars": NO_SIZE_LIMIT,
    "max_item_chars": NO_SIZE_LIMIT,
    "schema_max_length": NO_SIZE_LIMIT,
    "answer_chars": NO_SIZE_LIMIT,
}


def _listed(value: Any, kind: str) -> list[Any]:
    if isinstance(value, str | Mapping | set | frozenset) or not isinstance(value, Iterable):
        raise ValueError(f"must be a list of {kind} (got {reprlib.repr(value)})")
    return list(value)


def _choices(value: Any) -> list[str]:
    # A set's order changes between kernels, which would make it a new request each time.
    options = _listed(sorted(value, key=str) if isinstance(value, set | frozenset) else value, "strings")
    if not all(isinstance(option, str) and option.strip() for option in options) or len(set(options)) < 2:
        raise ValueError(f"needs two or more different, nonblank strings (got {reprlib.repr(options)})")
    return list(dict.fromkeys(map(str.__str__, options)))


def _functions(value: Any) -> list[Any]:
    tools = _listed(value, "functions")
    if others := [tool for tool in tools if not is_tool(tool)]:
        raise ValueError(f"must be Python functions or pydantic-ai toolsets (got {reprlib.repr(others[0])})")
    return tools


class CallOptions(BaseModel):
    """The checked options of one `agent()` call. `schema` is `shape` here, since Pydantic has taken that name."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    label: Annotated[str, BeforeValidator(str)] | None = None
    phase: Annotated[str, BeforeValidator(str)] | None = None
    model: Any = None
    provider: str | None = None
    system: str | None = None
    settings: Settings = Field(default_factory=dict)
    shape: Any = None
    choice: Annotated[list[str], BeforeValidator(_choices)] | None = None
    tools: Annotated[list[Any], BeforeValidator(_functions)] = Field(default_factory=list)
    attempts: Count = 1
    retries: CountOrZero | None = None
    timeout_ms: Duration | None = None
    max_turns: Count | None = None
    max_tool_calls: Count | None = None
    max_output_tokens: Count | None = None
    idempotent: StrictBool = True
    fresh: StrictBool = False
    key: Annotated[Any, BeforeValidator(as_json)] = None

    @functools.cached_property
    def own_limits(self) -> dict[str, int]:
        """The limits that this call sets in place of the run's, by their names in `Budget`."""
        limits = {"timeout_ms": self.timeout_ms, "turns": self.max_turns, "tool_calls": self.max_tool_calls}
        return {name: value for name, value in limits.items() if value}

    @functools.cached_property
    def recorded_limits(self) -> dict[str, int]:
        limits = {
            "attempts": self.attempts if self.attempts > 1 else None,
            "timeoutMs": self.timeout_ms,
            "turns": self.max_turns,
            "toolCalls": self.max_tool_calls,
            "ownOutputTokens": self.max_output_tokens,
        }
        return {name: value for name, value in limits.items() if value}


NAMES = [name.replace("shape", "schema") for name in CallOptions.model_fields]
_DEFAULTS = CallOptions.model_construct()


def parse(options: Mapping[str, Any]) -> CallOptions:
    """Checks the options of `agent()`, and raises one `Refused` for all the problems. `None` means not given."""
    if not options:
        return _DEFAULTS
    problems = [_unknown(name) for name in options if name not in NAMES]
    given = {name.replace("schema", "shape"): value for name, value in options.items() if value is not None}
    try:
        parsed = CallOptions.model_validate(given)
    except ValidationError as error:
        problems += validation_problems(error, lambda name: f"option {name}")
    if problems:
        raise Refused(" ".join(problems))
    return parsed


def _unknown(name: str) -> str:
    if reason := _WITHDRAWN.get(snake_case(name)):
        return f"option {name} {reason}."
    if name in ("temperature", "top_p", "seed"):
        return f'has no option {name}. Write settings={{"{name}": …}}.'
    if name in NOT_SETTINGS:
        return f"has no option {name}. Did you mean {NOT_SETTINGS[name]}?"
    return f"has no option {name}.{did_you_mean(name, NAMES) or ' It takes: ' + ', '.join(NAMES) + '.'}"
