"""Events to and from `journal.jsonl`: one JSON object a line, only ever appended."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Union

from pydantic import Field, ValidationError

from workflow_magics.records.journal.codec import Codec
from workflow_magics.records.journal.events import FORMAT, TYPES, Event, RunStart

FSYNC_SECONDS = 1.0

_EVENTS: Codec[Event] = Codec(Annotated[Union[*TYPES.values()], Field(discriminator="type")])
_WRITERS = {name: Codec[Event](kind | None) for name, kind in TYPES.items()}  # twice as quick as `_EVENTS`


class UnreadableJournal(Exception):
    pass


class Journal:
    """Appends events to a run's journal. A written one survives a crash, and within a second a power cut too."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._path, self._opened = path, os.fstat(self._file.fileno())

    def write(self, event: Event) -> None:
        # Its type is a default, so the codec leaves it out.
        data = b'{"type":"%b",%b\n' % (event.type.encode(), _WRITERS[event.type].encode(event)[1:])
        while data:  # a nearly full disk takes part of it, and refuses the rest
            data = data[self._file.write(data) :]

    def check_in_place(self) -> None:
        """Raises `OSError` if the file was deleted, moved or replaced. Writing to it would still succeed."""
        try:
            in_place = os.path.samestat(self._path.stat(), self._opened)
        except (FileNotFoundError, NotADirectoryError):
            in_place = False
        if not in_place:
            raise FileNotFoundError(f"{self._path} was deleted, moved or replaced during the run")

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def read(path: Path) -> Iterator[Event]:
    with path.open("rb") as lines:
        yield from decode(lines)


def decode(lines: Iterable[bytes], first: int = 1) -> Iterator[Event]:
    """Yields the lines' events. Skips a last line that a crash cut short, and kinds that a later release added."""
    for number, line in enumerate(lines, start=first):
        try:
            if event := _event(line):
                yield event
        except (ValueError, KeyError, AttributeError, TypeError, RecursionError) as error:
            if line.endswith(b"\n"):
                raise UnreadableJournal(f"line {number} of journal.jsonl is damaged") from error


def _event(line: bytes) -> Event | None:
    try:
        event = _EVENTS.decode(line)
    except ValueError as error:
        data = json.loads(line)
        _check_format(data.get("format", FORMAT))
        if data["type"] not in TYPES:
            return None
        _check_values(error)
        raise
    if isinstance(event, RunStart):
        _check_format(event.format)
    return event


def _check_values(error: ValueError) -> None:
    """Says to upgrade if a line is sound but for a word, such as a status, that a later release must have added."""
    problems = error.errors() if isinstance(error, ValidationError) else []
    words = [each["input"] for each in problems if each["type"] == "literal_error" and isinstance(each["input"], str)]
    if words and all(each["input"] in words for each in problems):
        raise UnreadableJournal(
            f"it has the value {words[0]!r:.60}, which this version does not know; upgrade workflow-magics to read it"
        )


def _check_format(number: int) -> None:
    if number > FORMAT:
        raise UnreadableJournal(f"it has format {number}; upgrade workflow-magics to read it")
