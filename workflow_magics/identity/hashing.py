"""The short hash that records use, and what every way of describing a function shares."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

MAX_DEPTH = 100

_canonical = json.JSONEncoder(sort_keys=True).encode


class NotData(TypeError):
    """A value cannot be recognised in another kernel. The message is the rest of a sentence that says so."""


def digest(*parts: Any) -> str:
    """Gives a short hash of JSON data."""
    # Part by part, since text alone is encoded several times quicker than a list that holds it.
    text = ", ".join(["null" if part is None else _canonical(part) for part in parts])
    return hashlib.sha256(f"[{text}]".encode()).hexdigest()[:24]


def function_name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return function_name(function.func)
    return getattr(function, "__name__", type(function).__name__)
