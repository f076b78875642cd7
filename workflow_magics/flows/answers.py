"""The JSON in an answer, and the contract that asks for it."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from workflow_magics.flows.placeholders import as_text
from workflow_magics.json_data import to_json
from workflow_magics.providers.contracts import Checker, Contract, Mismatch


def json_in(answer: str) -> Any:
    """Reads JSON from the whole answer, a fenced block or its outermost brackets. Raises `Mismatch`."""
    for candidate in _candidates(answer):
        with contextlib.suppress(ValueError, RecursionError):
            return to_json(json.loads(candidate, strict=False))
    raise Mismatch("the answer holds no valid JSON")


def json_or(otherwise: Any, answer: str) -> Any:
    try:
        return json_in(answer)
    except Mismatch:
        return otherwise


def _candidates(answer: str) -> Iterator[str]:
    yield answer
    fenced = answer.split("```")[1::2]
    yield from (block[4:] for block in fenced if block[:4].lower() == "json")
    yield from fenced
    spans = sorted((answer.find(opening), answer.rfind(closing)) for opening, closing in ("{}", "[]"))
    reached = 0
    for start, end in spans:
        if start >= 0 and end > reached:  # brackets inside a broken object are not the answer
            yield answer[start : end + 1]
            reached = end


class Prose(Contract):
    """A contract for any text. `sample` is the schema of what a simulation should say, for the flow to go on."""

    def __init__(self, sample: dict[str, Any] | None) -> None:
        self.sample = sample

    def read(self, submitted: Any) -> Any:
        return as_text(to_json(submitted, "answer"))


class HoldsJson(Prose):
    """A contract for text with JSON in it, so that a bad answer is corrected, retried and never replayed."""

    def __init__(self, sample: dict[str, Any], expect: dict[str, Any] | None) -> None:
        super().__init__(sample)
        self.record = {"json": expect or {}}
        self._checker = Checker(expect) if expect else None

    def value(self, data: Any) -> Any:
        found = json_in(data)
        if self._checker:
            self._checker.check(found)
        return data
