"""The kinds of value that a flow's fields hold."""

import re
import reprlib
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator
from pydantic.alias_generators import to_camel

from workflow_magics.answers.contracts import Checker
from workflow_magics.budget.quantities import parse_duration
from workflow_magics.errors import Refused
from workflow_magics.flows import conditions

FINGERPRINTS = ("file", "glob", "glob!", "git", "env")
_DAY_SECONDS = 86_400


class Part(BaseModel):
    """The base of every part of a flow. A field such as `from_` is `from` in the JSON."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        defer_build=True,
        alias_generator=lambda name: to_camel(name.rstrip("_")),
    )


def _such_that(test: Callable[[Any], object], requirement: str) -> Callable[[Any], Any]:
    def checked(value: Any) -> Any:
        if not test(value):
            raise ValueError(f"must {requirement} (got {reprlib.repr(value)})")
        return value

    return checked


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_command(value: Any) -> bool:
    words = value if isinstance(value, list) else [value]
    return bool(words) and _is_text(words[0]) and all(isinstance(word, str) for word in words)


def _is_fingerprint(value: str) -> bool:
    kind, _, subject = value.partition(":")
    return kind in FINGERPRINTS and _is_text(subject) and not (kind == "git" and subject.startswith("-"))


def _condition(text: str) -> str:
    try:
        conditions.parse(text)
    except conditions.Malformed as error:
        raise ValueError(f"is not a valid condition: {error}. One looks like {{steps.a.json.score}} >= 0.8") from None
    return text


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        Checker(schema)
    except Refused as error:
        raise ValueError(str(error).removeprefix("schema ").rstrip(".")) from None
    return schema


def _pattern(pattern: str) -> str:
    """Turns one of the format's patterns, which are JavaScript's and name their groups differently, into Python's."""
    pattern = re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", pattern)
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a valid regular expression: {error}") from None
    return pattern


def _age(value: Any) -> float:
    """Reads a duration, in seconds."""
    if days := re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?d", str(value)):
        return float(days[1]) * _DAY_SECONDS
    return parse_duration(value) / 1000


Text = Annotated[str, AfterValidator(_such_that(_is_text, "not be blank"))]
Name = Annotated[
    str, AfterValidator(_such_that(re.compile(r"[A-Za-z0-9_-]+").fullmatch, "have only letters, digits, - and _"))
]
Command = Annotated[str | list[str], PlainValidator(_such_that(_is_command, "be an array of strings, or a string"))]
Items = Annotated[
    str | list[Any],
    PlainValidator(
        _such_that(lambda over: _is_text(over) or isinstance(over, list), "name an array, like {steps.find.json}")
    ),
]
Fingerprint = Annotated[
    str, AfterValidator(_such_that(_is_fingerprint, "be file:PATH, glob:PATTERN, git:REF or env:NAME"))
]
Condition = Annotated[str, AfterValidator(_condition)]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_json_schema)]
Pattern = Annotated[str, AfterValidator(_pattern)]
Age = Annotated[float, PlainValidator(_age)]


class Task(Part):
    """A branch, or a score's judge."""

    task: Text
    agent: Text | None = None
