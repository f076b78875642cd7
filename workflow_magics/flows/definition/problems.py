"""What is wrong with a flow's shape, as sentences that begin with a JSON path."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from workflow_magics.flows import schema
from workflow_magics.flows.schema.fields import Part, Task
from workflow_magics.flows.schema.scorers import SCORER_TYPES, Score
from workflow_magics.spelling import counted, did_you_mean

_UNIONS: dict[str | int, dict[str, Any]] = {"phases": schema.PHASE_TYPES, "scorers": SCORER_TYPES}
_PARTS: dict[str | int, type[Part]] = {
    "budget": schema.Budget,
    "retry": schema.Retry,
    "cache": schema.Cache,
    "score": Score,
    "judge": Task,
    "branches": Task,
}
_KINDS = {
    "model_type": "an object",
    "model_attributes_type": "an object",
    "dict_type": "an object",
    "list_type": "an array",
    "string_type": "a string",
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
}


def json_path(root: str, *steps: str | int) -> str:
    return root + "".join(
        f".{step}" if isinstance(step, str) and re.fullmatch(r"[\w-]{1,60}", step) else f"[{reprlib.repr(step)}]"
        for step in steps
    )


def suggestion(name: object, known: Iterable[str], kind: str) -> str:
    """Suggests the nearest name, or else lists the first few."""
    names = list(known)
    listed = ", ".join(names if len(names) <= 24 else [*names[:24], "…"])
    return did_you_mean(str(name)[:80], names) or (f" The {kind} are: {listed}." if names else "")


def described(error: ValidationError, root: str) -> list[str]:
    found = []
    for each in error.errors():
        steps, owner = _located(each["loc"])
        if each["type"].startswith("union_tag"):
            types = _UNIONS[steps[-2]]
            given = each["input"].get("type")
            found.append(
                f"{json_path(root, *steps, 'type')} cannot be {given!r:.40}.{suggestion(given, types, 'types')}"
            )
        else:
            found.append(f"{json_path(root, *steps)} {_sentence(each, owner)}")
    return found


def _located(location: Sequence[str | int]) -> tuple[list[str | int], type[Part]]:
    """Gives the path without the tags that Pydantic adds for a union, and the model that owns its last step."""
    steps: list[str | int] = []
    owner: type[Part] = schema.Flow
    for index, step in enumerate(location):
        if index >= 2 and isinstance(location[index - 1], int) and location[index - 2] in _UNIONS:
            owner = _UNIONS[location[index - 2]][str(step)]
            continue
        steps.append(step)
        if index < len(location) - 1:
            owner = schema.Arg if location[0] == "args" else _PARTS.get(step, owner)
    return steps, owner


def _sentence(error: ErrorDetails, owner: type[Part]) -> str:
    given, context = error["input"], error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "is missing. Add it."
        case "extra_forbidden":
            return _unknown_field(str(error["loc"][-1]), owner)
        case "value_error":
            return f"{context['error']}."
        case "too_short":
            return f"needs at least {counted(context['min_length'], 'entry', 'entries')}."
        case "too_long":
            return f"may have at most {context['max_length']} entries."
        case "literal_error":
            near = did_you_mean(str(given)[:80], re.findall("'(.*?)'", context["expected"]))
            return f"must be {context['expected']} (got {reprlib.repr(given)}).{near}"
    wanted = f"must be {_KINDS[error['type']]}" if error["type"] in _KINDS else error["msg"]
    return f"{wanted.replace('Input should', 'must')} (got {reprlib.repr(given)}).{_respelt(error['type'], given)}"


def _respelt(kind: str, given: object) -> str:
    if given is None:
        return " Give one, or leave it out if it is optional."
    if isinstance(given, str) and kind in ("bool_type", "int_type", "float_type"):
        return " Write it without quotes."
    return " Put it in [ and ]." if kind == "list_type" else ""


def _unknown_field(name: str, owner: type[Part]) -> str:
    others = [kind for kind, model in schema.PHASE_TYPES.items() if name in _fields(model)]
    if others and issubclass(owner, schema.Phase):
        return f'is not a field of this type of phase. Did you mean "type": "{others[0]}"?'
    return f"is not a field.{suggestion(name, _fields(owner), 'fields')}"


def _fields(model: type[Part]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]
