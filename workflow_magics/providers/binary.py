"""Recognises images and other binary data, whose `repr` or base64 would be paid for and tell a model nothing."""

import io
import sys
from collections.abc import Mapping

# A value can only be one of these if its library is already imported.
_CLASSES = {
    ("PIL.Image", "Image"): "an image",
    ("matplotlib.figure", "Figure"): "a figure",
    ("IPython.core.display", "Image"): "an image",
    ("pydantic_ai.messages", "BinaryContent"): "a file",
}
_MAX_DEPTH = 4


def binary_kind(value: object, depth: int = _MAX_DEPTH) -> str | None:
    """Says what binary data a value is or holds, such as "an image"."""
    if isinstance(value, str | int | float):
        return None
    if isinstance(value, bytes | bytearray | memoryview | io.RawIOBase | io.BufferedIOBase):
        return "bytes"
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, (binary_kind(part, depth - 1) for part in parts if depth)), None)
    for (module, name), kind in _CLASSES.items():
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return kind
    return None
