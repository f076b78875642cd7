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
    """Unbuffered, so an event that was written survives the process. Surviving the power takes up to a second."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self.unsynced = False

    def write(self, event: Event) -> None:
        line = f"{encode(event)}\n".encode()
        while line:  # a nearly full disk takes part of a line, and refuses the rest
            line = line[self._file.write(line) :]
        self.unsynced = True

    def sync(self) -> None:
        self.unsynced = False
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
def _defaults(cls: type) -> dict[str, Any]:
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory() for each in fields(cls)
    } | ({"type": MISSING} if cls in get_args(Event) else {})


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    return {
        name: item for name, default in _defaults(value.__class__).items() if (item := getattr(value, name)) != default
    }


# The standard encoder, since Pydantic's refuses the lone surrogates that a cut-off reply can hold.
encode = json.JSONEncoder(default=_plain, separators=(",", ":")).encode
_KINDS = {fields(kind)[0].default for kind in get_args(Event)}
