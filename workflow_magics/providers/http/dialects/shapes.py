"""Reads JSON of any shape without raising. An agent and its server may both understand more than we do."""

import json
from typing import Any

Json = dict[str, Any]


class Number(float):
    """A float that remembers how it was written, so that a tool's arguments keep their digits."""

    def __init__(self, written: str) -> None:
        self.written = written


def parsed(content: bytes | str, number: type[float] = float) -> Json | None:
    """Reads a JSON object, and gives `None` for anything else."""
    try:
        data = json.loads(content, parse_float=number)
    except (ValueError, RecursionError):
        return None
    if isinstance(data, list) and data and "error" in as_object(data[0]):  # as Gemini sends one
        return as_object(data[0])
    return data if isinstance(data, dict) else None


def written(data: Any) -> str:
    """Writes JSON in which each `Number` has the digits that it came with."""
    if isinstance(data, dict):
        return f"{{{','.join(f'{written(name)}:{written(value)}' for name, value in data.items())}}}"
    if isinstance(data, list):
        return f"[{','.join(map(written, data))}]"
    return data.written if isinstance(data, Number) else json.dumps(data, ensure_ascii=False)


def text_of(content: Any) -> str:
    """Gives the text of a message's content, which may be a list of parts."""
    return as_string(content) or "".join(as_string(part.get("text")) for part in as_objects(content))


def has_only(data: Json, *names: str) -> bool:
    """Whether its other fields are all empty."""
    return not any(value for name, value in data.items() if name not in names)


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
