"""The options of `agent()`."""

import functools
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BeforeValidator, StrictBool, TypeAdapter, ValidationError

from workflow_magics.answers.choices import offered, spelling
from workflow_magics.budget.quantities import Count, CountOrZero, Duration
from workflow_magics.errors import Refused, validation_problems
from workflow_magics.providers.options import NOT_SETTINGS, Settings, as_json
from workflow_magics.providers.workspace import Permissions
from workflow_magics.runtime.specs.history import parse as parse_history
from workflow_magics.spelling import did_you_mean, snake_case
from workflow_magics.tools.base import is_tool

NO_SIZE_LIMIT = "was removed: nothing limits an answer's size. State a length in the prompt"
_DEFERRED = "is deferred, and not supported by this engine"
_WITHDRAWN = {
    "effort": f'{_DEFERRED}. To have the model think harder, write settings={{"thinking": "high"}}',
    "isolation": f"{_DEFERRED}. To give a coding agent a git worktree of its own, write worktree=True",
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


def _choices(value: Any) -> list[Any]:
    value = get_args(value) if get_origin(value) is Literal else value
    # A set's order changes between kernels, which would make it a new request each time.
    options = _listed(
        sorted(value, key=str) if isinstance(value, set | frozenset) else value, "strings or numbers, or an enum"
    )
    options = [option if isinstance(option, Enum) else as_json(option) for option in options]
    spelled = {spelling(offered(option)): option for option in options if isinstance(option, str | int | float | Enum)}
    if len(spelled) < 2 or not all(map(str.strip, spelled)) or any(each not in spelled.values() for each in options):
        raise ValueError(f"needs two or more different, nonblank strings or numbers (got {reprlib.repr(options)})")
    return list(spelled.values())


def _tags(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise ValueError(f'must be a dict such as {{"arm": "short"}} (got {reprlib.repr(value)})')
    tags = as_json(
        {name: tag.value if isinstance(tag, Enum) else tag for name, tag in value.items() if tag is not None}
    )
    for name, tag in tags.items():
        if isinstance(tag, list | dict):
            raise ValueError(f"may hold only text, numbers and booleans (got {reprlib.repr(tag)} for {name!r})")
    return tags or None


def _models(value: Any) -> list[Any]:
    models = list(value) if isinstance(value, list | tuple) else [value]
    if any(model is None for model in models):
        raise ValueError(f"must be a list of models (got {reprlib.repr(value)})")
    return models


def _functions(value: Any) -> list[Any]:
    tools = _listed(value, "functions")
    if others := [tool for tool in tools if not is_tool(tool)]:
        raise ValueError(f"must be Python functions or pydantic-ai toolsets (got {reprlib.repr(others[0])})")
    return tools


@dataclass(frozen=True)
class CallOptions:
    """The options of one `agent()` call, as `parse` has checked them. `schema` is `shape` here."""

    label: Annotated[str, BeforeValidator(str)] | None = None
    phase: Annotated[str, BeforeValidator(str)] | None = None
    model: Any = None
    provider: str | None = None
    fallback: Annotated[list[Any], BeforeValidator(_models)] = field(default_factory=list)
    system: str | None = None
    settings: Settings = field(default_factory=dict)
    history: Annotated[Any, BeforeValidator(parse_history)] = ()
    files: Any = None  # see `attachments`
    shape: Any = None
    choice: Annotated[list[Any], BeforeValidator(_choices)] | None = None
    tools: Annotated[list[Any], BeforeValidator(_functions)] = field(default_factory=list)
    attempts: Count = 1
    retries: CountOrZero | None = None
    timeout_ms: Duration | None = None
    max_turns: Count | None = None
    max_tool_calls: Count | None = None
    max_output_tokens: Count | None = None
    cwd: Path | None = None
    permissions: Permissions | None = None
    worktree: StrictBool = False
    idempotent: StrictBool = True
    fresh: StrictBool = False
    key: Annotated[Any, BeforeValidator(as_json)] = None
    required: StrictBool = False
    details: StrictBool = False
    tags: Annotated[dict[str, Any] | None, BeforeValidator(_tags)] = None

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
            "fallbacks": len(self.fallback),
        }
        return {name: value for name, value in limits.items() if value}


NAMES = [each.name.replace("shape", "schema") for each in fields(CallOptions)]
_DEFAULTS = CallOptions()


@functools.cache
def _checker() -> TypeAdapter[CallOptions]:
    return TypeAdapter(CallOptions)


def parse(options: Mapping[str, Any]) -> CallOptions:
    """Checks the options of `agent()`, and raises one `Refused` for all the problems. `None` means not given."""
    if not options:
        return _DEFAULTS
    problems = [_unknown(name) for name in options if name not in NAMES]
    given = {name.replace("schema", "shape"): value for name, value in options.items() if value is not None}
    try:
        parsed = _checker().validate_python(given)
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
