"""What a command such as `%workflow show` is given, and what it gives back."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from workflow_magics.api.handle import Run
from workflow_magics.errors import Refused, refuse_all
from workflow_magics.spelling import did_you_mean

if TYPE_CHECKING:
    from workflow_magics.analysis.what_if import Prediction

T = TypeVar("T")


@dataclass(frozen=True)
class Shown:
    """A command's result. A notebook shows the explorer of `run` if there is one, or else `html`, or else `text`.

    It draws a `prediction` above the `html`, with sliders.
    """

    text: str
    html: str | None = None
    run: Run | None = None
    prediction: "Prediction | None" = None


@dataclass(frozen=True)
class Given:
    """A command's input. `words` belong to none of its flags, and a flag that takes no value is `True`."""

    door: str
    words: list[Any] = field(default_factory=list)
    flags: dict[str, Any] = field(default_factory=dict)

    def value(self, flag: str, parse: Callable[[Any], T]) -> T | None:
        try:
            return parse(self.flags[flag]) if flag in self.flags else None
        except ValueError as error:
            raise Refused(f"{flag} {error}.") from None

    @property
    def store(self) -> Path | None:
        return self.value("--store", path)

    def most(self, default: int) -> int | None:
        return None if "--all" in self.flags else default


@dataclass(frozen=True)
class Command:
    """One command. `usage` declares its flags. If that ends in FLAGS, it reads any others itself, among its words."""

    usage: str
    summary: str
    run: Callable[[Given], Shown]
    words: range = range(1)

    def parse(self, words: Sequence[Any], door: str) -> Given:
        """Sorts the words into flags and the rest, and refuses with every problem at once."""
        takes = dict(re.findall(r"\[(--[a-z-]+) ?([A-Z]*)\]", self.usage)) | {"--store": "DIR"}
        given, problems, rest = Given(door), [], _split(words)
        open_ended = self.usage.endswith("FLAGS")
        while rest:
            word = rest.pop(0)
            if not _is_flag(word) or (open_ended and word not in takes):
                given.words.append(word)
            elif word not in takes:
                problems.append(f"{word:.40} is not an option.{did_you_mean(word, takes)}")
            elif takes[word] and (not rest or _is_flag(rest[0])):
                problems.append(f"{word} needs a value: {word} {takes[word]}.")
            else:
                problems += [f"{word} is given twice. Keep one."] * (word in given.flags)
                given.flags[word] = rest.pop(0) if takes[word] else True
        if not (problems or open_ended or len(given.words) in self.words):
            what = "arguments" if self.usage.endswith("DIR") else "runs"
            problems.append(f"That is too {'few' if len(given.words) < self.words.start else 'many'} {what}.")
        refuse_all(problems and [*problems, f"Usage: {door} {self.usage}"])
        return given


def path(value: Any) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip() or "\0" in str(value):
        raise ValueError(f"must be a path (got {value!r:.40})")
    return Path(value).expanduser()


def _is_flag(word: Any) -> bool:
    return isinstance(word, str) and bool(re.match(r"--?[A-Za-z]", word))


def _split(words: Sequence[Any]) -> list[Any]:
    return [part for word in words for part in (word.split("=", 1) if _is_flag(word) else [word])]
