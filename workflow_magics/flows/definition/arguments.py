"""A flow's args: what was given, then the defaults, each checked against its declared type."""

import json
import reprlib
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from pydantic import ValidationError

from workflow_magics.flows.answers import json_or
from workflow_magics.flows.definition.problems import json_path
from workflow_magics.flows.schema import Arg

# Stands for a sub-flow's arg whose value an earlier phase has yet to give.
NOT_YET_KNOWN = object()


def resolve(declared: Any, given: Mapping[str, Any], root: str, problems: list[str]) -> dict[str, Any]:
    """Gives a flow's args, declared or not. A declared one has a value only if given, defaulted or not required."""
    values = dict(given)
    if not isinstance(declared, dict):
        return values
    for name, raw in declared.items():
        try:
            arg = Arg.model_validate(raw)
        except ValidationError:  # already reported, with the rest of the flow's shape
            values.setdefault(name, None)
            continue
        if name not in values and arg.required and arg.default is None:
            problems.append(
                f"{json_path(root, 'args', name)} is required, and was not given. {how_to_give(name, root)}"
            )
        if name in values or {"default", "required"} & arg.model_fields_set:
            value = values[name] = values.get(name, arg.default)
            try:
                values[name] = value if value is None or value is NOT_YET_KNOWN else _typed(value, arg)
            except ValueError as wanted:
                problems.append(f"{json_path(root, 'args', name)} must be {wanted} (got {reprlib.repr(value)}).")
    return values


def how_to_give(name: str, root: str) -> str:
    example = json.dumps({name[:60]: "…"}, ensure_ascii=False)
    return f"Pass --args '{example}'." if root == "$" else f'Add "with": {example} to the phase that runs it.'


def _typed(value: Any, arg: Arg) -> Any:
    if arg.type in ("number", "boolean") and isinstance(value, str):  # as a step's output would give it
        value = json_or(value, value)
    match arg.type:
        case "string" if not isinstance(value, str):
            raise ValueError("a string")
        case "number" if type(value) not in (int, float):
            raise ValueError("a number")
        case "boolean" if not isinstance(value, bool):
            raise ValueError("true or false")
        case "enum" if value not in (arg.values or ()):
            raise ValueError(f"one of {json.dumps(arg.values, ensure_ascii=False):.300}")
        case "relative-path" if not _stays_inside(value):
            raise ValueError("a relative path with no .. in it")
    return value


def _stays_inside(value: Any) -> bool:
    """Whether a path stays in its folder, by Windows' rules, which are the stricter: both slashes, and drives."""
    if not isinstance(value, str) or not value:
        return False
    path = PureWindowsPath(value)
    return not path.anchor and ".." not in path.parts
