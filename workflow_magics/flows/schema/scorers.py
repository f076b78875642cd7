"""A gate's `score`: checks that cost nothing, and how they add up."""

import re
import reprlib
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from workflow_magics.answers.contracts import Checker, Mismatch, json_in
from workflow_magics.flows.schema.fields import JsonSchema, Part, Pattern, Task


class Scorer(Part):
    name: str | None = None


class ExactMatch(Scorer):
    type: Literal["exact-match"]
    value: str

    def fault(self, target: str) -> str | None:
        return None if target.strip() == self.value.strip() else f"it is not {reprlib.repr(self.value)}"


class Contains(Scorer):
    type: Literal["contains"]
    value: str

    def fault(self, target: str) -> str | None:
        return None if self.value in target else f"it does not contain {reprlib.repr(self.value)}"


class Regex(Scorer):
    type: Literal["regex"]
    pattern: Pattern
    negate: bool = False

    def fault(self, target: str) -> str | None:
        if bool(re.search(self.pattern, target)) != self.negate:
            return None
        return f"it {'matches' if self.negate else 'does not match'} /{self.pattern}/"


class FitsSchema(Scorer):
    type: Literal["json-schema"]
    schema_: JsonSchema

    def fault(self, target: str) -> str | None:
        try:
            Checker(self.schema_).check(json_in(target))
        except Mismatch as mismatch:
            return str(mismatch)
        return None


class LengthRange(Scorer):
    type: Literal["length-range"]
    min: Annotated[int, Field(ge=0)] = 0
    max: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if not {"min", "max"} & self.model_fields_set or (self.max is not None and self.min > self.max):
            raise ValueError("needs min, max, or both with min no greater than max")
        return self

    def fault(self, target: str) -> str | None:
        if len(target) < self.min:
            return f"it has {len(target):,} characters, fewer than {self.min:,}"
        if self.max is not None and len(target) > self.max:
            return f"it has {len(target):,} characters, more than {self.max:,}"
        return None


SCORER_TYPES: dict[str, type[Scorer]] = {
    "exact-match": ExactMatch,
    "contains": Contains,
    "regex": Regex,
    "json-schema": FitsSchema,
    "length-range": LengthRange,
}
AnyScorer = Annotated[ExactMatch | Contains | Regex | FitsSchema | LengthRange, Field(discriminator="type")]


class Score(Part):
    target: str = "{previous.output}"
    scorers: Annotated[list[AnyScorer], Field(min_length=1)]
    combine: Literal["all", "any", "weighted"] = "all"
    weights: list[Annotated[float, Field(gt=0)]] | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.5
    judge: Task | None = None

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.combine != "weighted" and {"weights", "threshold"} & self.model_fields_set:
            raise ValueError('has weights or a threshold, which need "combine": "weighted"')
        if self.weights is not None and len(self.weights) != self._parts:
            whose = "one for each scorer, and a last one for the judge" if self.judge else "one for each scorer"
            raise ValueError(f"needs {self._parts} weights: {whose} (got {len(self.weights)})")
        return self

    @property
    def _parts(self) -> int:
        return len(self.scorers) + bool(self.judge)

    def results(self, target: str) -> list[dict[str, Any]]:
        results = []
        for index, scorer in enumerate(self.scorers):
            fault = scorer.fault(target)
            name = scorer.name or f"{scorer.type}-{index}"
            result = {"name": name, "type": scorer.type, "passed": not fault, "score": int(not fault)}
            results.append(result | {"detail": fault} if fault else result)
        return results

    def combined(self, passed: Sequence[bool], judged: float | None = None) -> float:
        """Gives the weighted score. Before the judge has spoken it is a lower bound, so a pass needs no judge."""
        if self.combine != "weighted":
            checks_pass = all(passed) if self.combine == "all" else any(passed)
            return int(checks_pass) if judged is None else judged
        # Fractions, so that a score exactly on the threshold is not a rounding error below it.
        weights = [Fraction(str(weight)) for weight in self.weights or [1] * self._parts]
        scores = [*map(Fraction, passed), Fraction(str(judged or 0))]
        return float(sum(weight * score for weight, score in zip(weights, scores, strict=False)) / sum(weights))
