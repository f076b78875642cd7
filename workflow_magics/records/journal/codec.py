"""Records to and from JSON, less the fields that have their default.

Pydantic does that several times quicker than `json`, but refuses the lone surrogates that a cut-off reply can hold.
"""

import functools
import json
from dataclasses import MISSING, fields, is_dataclass
from decimal import Decimal
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

T = TypeVar("T")


class Codec(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def encode(self, record: T) -> bytes:
        try:
            return self._adapter.serializer.to_json(record, exclude_defaults=True, ensure_ascii=True, warnings=False)
        except PydanticSerializationError:
            return json.dumps(record, default=_plain, separators=(",", ":")).encode()

    def decode(self, text: bytes) -> T:
        """Reads a record from JSON. Raises `ValueError`."""
        try:
            record: T = self._adapter.validator.validate_json(text)
        except ValueError:
            record = self._adapter.validate_python(json.loads(text))
        return record

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self._kind, config=ConfigDict(ser_json_inf_nan="constants"))


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return f"{value:f}"
    if not is_dataclass(value):
        return to_jsonable_python(value)
    given = ((each, getattr(value, each.name)) for each in fields(value))
    return {each.name: item for each, item in given if each.default is MISSING or item != each.default}
