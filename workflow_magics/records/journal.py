"""Events to and from `journal.jsonl`: one JSON object a line, only ever appended."""

import functools
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import Field, TypeAdapter

from workflow_magics.records.events import FORMAT, Event

FSYNC_SECONDS = 1.0


class UnreadableJournal(Exception):
    pass


class Journal:
    """An event that was written survives the process. Surviving the power takes up to a second."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._lines: list[str] = []

    def add(self, event: Event) -> None:
        """It is written with the next that is, or at the next flush."""
        self._lines.append(f"{encode(event)}\n")

    def write(self, event: Event) -> None:
        self.add(event)
        self.flush()

    def flush(self) -> None:
        data = "".join(self._lines).encode()
        self._lines.clear()
        while data:  # a nearly full disk takes part of it, and refuses the rest
            data = data[self._file.write(data) :]

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def read(path: Path) -> Iterator[Event]:
    with path.open("rb") as lines:
        yield from decode(lines)


def decode(lines: Iterable[bytes], first: int = 1) -> Iterator[Event]:
    """Skips a last line that a crash cut short, and kinds of event that a later release added."""
    for number, line in enumerate(lines, start=first):
        try:
            data = json.loads(line)
            if data.get("format", FORMAT) > FORMAT:
                raise UnreadableJournal(f"it has format {data['format']}; upgrade workflow-magics to read it")
            if data["type"] in _KINDS:
                yield _adapter().validate_python(data)
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError) as error:
            if line.endswith(b"\n"):
                raise UnreadableJournal(f"line {number} of journal.jsonl is damaged") from error


@functools.cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])


@functools.cache
def _layout(cls: type) -> tuple[tuple[str, Any], ...]:
    """Each field, with the value at which it is left out."""
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory() for each in fields(cls)
    }
    return tuple((defaults | ({"type": MISSING} if cls in get_args(Event) else {})).items())


def _plain(value: Any) -> Any:
    if type(value) is Decimal:
        return format(value, "f")
    data = {}
    for name, default in _layout(value.__class__):
        if (item := getattr(value, name)) is not default and (default is MISSING or item != default):
            data[name] = item
    return data


# The standard encoder, since Pydantic's refuses the lone surrogates that a cut-off reply can hold.
_as_text = json.JSONEncoder(default=_plain, separators=(",", ":"), check_circular=False).encode


def encode(record: object) -> str:
    return _as_text(_plain(record))


_KINDS = {fields(kind)[0].default for kind in get_args(Event)}
