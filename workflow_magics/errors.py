"""The exceptions that every layer shares, and the wording of bad input."""

import asyncio
import reprlib
from collections.abc import Callable
from typing import NamedTuple, Self

from pydantic import ValidationError


class Refused(Exception):
    """The request is not valid, so no run was started and nothing was spent."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook. The message names the cause and the fix; our frames would only bury it.
        return [f"Refused: {self}"]


class CallFailed(Exception):
    """A call with `required=True` got no answer. `cause` and `detail` are the call's."""

    def __init__(self, name: str, cause: str, detail: str) -> None:
        super().__init__(name, cause, detail)
        self.name, self.cause, self.detail = name, cause, detail

    def __str__(self) -> str:
        return f"{self.name!r} failed with the cause {self.cause}: {self.detail}"


class Halt(asyncio.CancelledError):
    """Ends a branch or the script. As a cancellation it passes through `except Exception`."""


class Option(NamedTuple):
    """An option that a message names, perhaps with an example of its value."""

    name: str
    example: str = ""

    def as_flag(self) -> str:
        return f"--{self.name.replace('_', '-')} {self.example}".rstrip()


class Advice(str):
    """A message that names options. It reads with their flags, and `spelled` gives it for another door.

    To add words, make another `Advice` with this as a part, since an f-string keeps only the flags.
    """

    _parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        advice = super().__new__(cls, "".join(spelled(part, Option.as_flag) for part in parts))
        advice._parts = parts
        return advice


def spelled(message: str | Option, spell: Callable[[Option], str]) -> str:
    """Gives a message with each option that it carries as `spell` writes it."""
    if isinstance(message, Advice):
        return "".join(spelled(part, spell) for part in message._parts)
    return spell(message) if isinstance(message, Option) else message


def refuse_all(problems: list[str]) -> None:
    """Raises one `Refused` that names all the problems, if there are any, so that one edit can fix them."""
    if problems:
        raise Refused("\n".join(problems))


def as_sentence(message: str) -> str:
    return message if message.endswith((".", "?")) else f"{message}."


def validation_problems(error: ValidationError, spell: Callable[[str], str] = str) -> list[str]:
    """Gives Pydantic's findings as short sentences that begin with the option's name."""
    problems = []
    for each in error.errors():
        name = spell(str(each["loc"][0])) if each["loc"] else ""
        if each["type"] == "value_error":
            message = str(each["ctx"]["error"])
        else:
            message = f"{each['msg'].replace('Input should', 'must')} (got {reprlib.repr(each['input'])})"
        problems.append(as_sentence(f"{name} {message}".strip()))
    return problems
