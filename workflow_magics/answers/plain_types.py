"""Asks for a type that is not an object, such as `int` or `list[X]`, and reads it back. Servers take only objects."""

import contextlib
import json
import typing
from typing import Any

import typing_extensions

from workflow_magics.answers.choices import layers
from workflow_magics.answers.json_reader import ParseFloat, exact_number, read_json

FIELD = "value"
_WORDS = {"true": True, "false": False, "null": None, "none": None}


class Wrapper:
    """The object of one field in which a model is asked for a value. The value alone is accepted too."""

    def __init__(self, inner: dict[str, Any]) -> None:
        field = {key: part for key, part in inner.items() if key != "$defs"}
        self.schema: dict[str, Any] = {"type": "object", "properties": {FIELD: field}, "required": [FIELD]}
        self.schema |= {"additionalProperties": False} | ({"$defs": inner["$defs"]} if "$defs" in inner else {})
        options = inner.get("anyOf", [inner])
        self._types = {option.get("type") for option in options}
        self._free_text = any(each.get("type") == "string" and not {"format", "enum"} & each.keys() for each in options)
        self._free_text &= self._types <= {"string", "null"}

    def unwrapped(self, data: Any) -> Any:
        if not (isinstance(data, dict) and list(data) == [FIELD]):
            return data
        # A mapping may have that one key of its own.
        return data if self._types == {"object"} and not isinstance(data[FIELD], dict) else data[FIELD]

    def parsed(self, text: str, parse_float: ParseFloat | None) -> Any:
        """Reads the JSON in a text, or a text that is one number, truth value or string. Raises `Unreadable`."""
        if "{" in text or not self._types & {"string", "integer", "number", "boolean"}:
            return read_json(text, only_objects="array" not in self._types, parse_float=parse_float)
        for layer in layers(text):
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(layer, parse_float=parse_float or exact_number)
                if isinstance(value, str | None) or not self._free_text:
                    return value
            if layer.lower() in _WORDS and not self._free_text:
                return _WORDS[layer.lower()]
        return text.strip() if self._free_text else layer


def with_newer_typed_dicts(kind: Any) -> Any:
    """Swaps each `typing.TypedDict` in a type for that of `typing_extensions`, which Pydantic needs on Python 3.11."""
    if typing.is_typeddict(kind):
        fields = {
            name: (typing.Required if name in kind.__required_keys__ else typing.NotRequired)[_unmarked(hint)]
            for name, hint in typing.get_type_hints(kind, include_extras=True).items()
        }
        swapped = typing.cast(Any, typing_extensions.TypedDict)(kind.__name__, fields)
        swapped.__doc__ = kind.__doc__
        return swapped
    given = typing.get_args(kind)
    if (parts := tuple(map(with_newer_typed_dicts, given))) == given:
        return kind
    origin = typing.get_origin(kind)
    return (typing.Union if origin is type(int | str) else origin)[parts]


def _unmarked(hint: Any) -> Any:
    marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
    return with_newer_typed_dicts(typing.get_args(hint)[0] if marked else hint)
