"""What counts as JSON, and how other values become it."""

import inspect
import json
import math
import sys
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import pydantic_core
from pydantic import BaseModel

MAX_DEPTH = 100
MAX_INTEGER_BITS = 4096  # well inside what Python's own JSON reader accepts


class NotJson(ValueError):
    """A value is not JSON data. The message gives the path of the offending part, and the reason."""


def to_json(value: object, path: str = "value") -> Any:
    """Copies `value` as plain data. Tuples, Pydantic models, NumPy scalars and DataFrames take their JSON form."""
    return _convert(value, (path,), ())


def result_to_json(value: object) -> Any:
    """Copies a script's result. That may hold the types that `schema=` gives, which as inputs would lose theirs."""
    return _convert(value, ("value",), (), typed=True)


def encodable(value: Any) -> Any:
    """Puts U+FFFD in place of each lone surrogate, as in half of an emoji. UTF-8 has none, so libraries would raise."""
    if isinstance(value, dict):
        return {encodable(name): encodable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [encodable(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return value


def _convert(value: Any, path: tuple[str | int, ...], parents: tuple[int, ...], typed: bool = False) -> Any:
    if value is None or type(value) in (str, bool):
        return value
    if type(value) in (int, float):
        return _checked_number(value, path)
    if id(value) in parents:
        raise _refusal(path, "circular references are not JSON data")
    if len(parents) >= MAX_DEPTH:
        raise _refusal(path[:4], f"data nested deeper than {MAX_DEPTH} levels is refused")
    parents = (*parents, id(value))
    if isinstance(value, list | tuple):
        return [_convert(item, (*path, index), parents, typed) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {_key(key, path): _convert(item, (*path, key), parents, typed) for key, item in value.items()}
    return _convert(_of_a_type(value, path) if typed else _plainer(value, path), path, parents, typed)


def _checked_number(number: float, path: tuple[str | int, ...]) -> float:
    if isinstance(number, int):
        if number.bit_length() > MAX_INTEGER_BITS:
            raise _refusal(path, f"integers of more than {MAX_INTEGER_BITS} bits are not JSON data")
    elif not math.isfinite(number):
        raise _refusal(path, "non-finite numbers are not JSON data")
    return number


def _key(key: object, path: tuple[str | int, ...]) -> str:
    if not isinstance(key, str):
        raise _refusal(path, f"the key {key!r} is not a string, so it is not JSON data")
    return str.__str__(key)


def _of_a_type(value: Any, path: tuple[str | int, ...]) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time | timedelta | Decimal | UUID) and value == value:  # which NaN and NaT are not
        return _pydantics(value)
    if is_dataclass(type(value)) and not hasattr(value, "for_json"):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return _plainer(value, path)


def _plainer(value: Any, path: tuple[str | int, ...]) -> Any:
    # A value can only be a NumPy or pandas one if that library is already imported.
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if hasattr(type(value), "for_json"):
        return value.for_json()
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        if pandas and isinstance(value, pandas.DataFrame):
            numbered = not any(value.index.names) and value.index.dtype.kind == "i"
            rows = value if numbered else value.reset_index()
            return json.loads(
                rows.to_json(orient="records", date_format="iso", double_precision=15, default_handler=_cell)
            )
        if isinstance(value, _loaded("polars", "DataFrame")):
            return _pydantics(value.to_dicts())
        if isinstance(value, _loaded("pyarrow", "Table")):
            return _pydantics(value.to_pylist())
    except (ValueError, OverflowError) as error:
        raise _refusal(path, f"this {type(value).__name__} has no JSON form ({error})") from None
    if numpy and isinstance(value, numpy.generic):
        return value.item()
    if isinstance(value, str | int | float):
        return value.value if isinstance(value, Enum) else json.loads(json.dumps(value))
    if inspect.isawaitable(value):
        raise _refusal(path, "a call that was never awaited is not JSON data (is an `await` missing?)")
    hint = next((f" (try .{method}())" for method in ("to_dict", "tolist", "isoformat") if hasattr(value, method)), "")
    raise _refusal(path, f"values of type {type(value).__name__} are not JSON data{hint}")


def _loaded(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, ())


def _pydantics(value: Any) -> Any:
    return json.loads(pydantic_core.to_json(value, by_alias=False, inf_nan_mode="null"))


def _cell(value: Any) -> Any:
    """Gives the JSON form of an object in a DataFrame, for which pandas would list every attribute."""
    return pydantic_core.to_jsonable_python(
        value, by_alias=False, fallback=lambda other: getattr(other, "__dict__", None) or str(other)
    )


def _refusal(path: tuple[str | int, ...], reason: str) -> NotJson:
    place = str(path[0]) + "".join(f"[{step!r}]" for step in path[1:])
    return NotJson(f"{reason}, at {place}. Use JSON-serializable objects, arrays and scalars.")
