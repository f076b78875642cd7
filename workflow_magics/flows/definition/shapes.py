"""What a simulated model should answer in each phase, going by what the flow later reads from it."""

import copy
from collections.abc import Sequence
from typing import Any

from workflow_magics.flows import placeholders
from workflow_magics.flows.definition.plan import Plan
from workflow_magics.flows.definition.references import Reference, references
from workflow_magics.flows.schema import Gate, Map, Parallel
from workflow_magics.flows.schema.scorers import FitsSchema, Score

Schema = dict[str, Any]

_A_PLAN = {"const": {"phases": [{"id": "simulated", "task": "Carry out a simulated plan."}]}}


def shapes(plan: Plan) -> dict[str, Schema]:
    """Infers the JSON that each phase must give, without which a simulation would stop at the first one."""
    readings = _Readings(plan)
    for phase, raw in zip(plan.flow.phases, plan.definition["phases"], strict=True):
        if isinstance(phase, Gate) and phase.score:
            readings.add_score(phase.score)
        if isinstance(phase, Map):
            readings.add_map(phase, references(raw))
        for reference in references(raw):
            readings.add(reference)
    return readings.shapes


class _Readings:
    def __init__(self, plan: Plan) -> None:
        self.shapes = {phase.id: copy.deepcopy(phase.expect) for phase in plan.flow.phases if phase.expect}
        self._merged = {phase.id for phase in plan.flow.phases if isinstance(phase, Map | Parallel)}

    def add(self, reference: Reference) -> None:
        path, field = reference.path, reference.field[0]
        if field == "def":
            _fill_in(self._read(path), _A_PLAN)
        elif path[2:3] == ("json",):
            _fill_in(self._read(path), {"type": "number"} if field in ("when", "until", "eval") else {})

    def add_score(self, score: Score) -> None:
        for scorer in score.scorers:
            if isinstance(scorer, FitsSchema) and (target := placeholders.whole(score.target)):
                _fill_in(self._read(target), scorer.schema_)

    def add_map(self, phase: Map, used: list[Reference]) -> None:
        if (over := placeholders.whole(str(phase.over))) is None:
            return
        of_answers = len(over) == 3 and over[1] in self._merged
        item = self._read(over) if of_answers else _at(self._read(over), ["0"])
        for reference in used:
            if reference.path[0] == phase.as_:
                _at(item, reference.path[1:])

    def _read(self, path: Sequence[str]) -> Schema:
        """Notes a path that is read. A map or a parallel gives a list of answers, so its first step is not in one."""
        if path[0] != "steps" or len(path) < 3:
            return {}
        return _at(self.shapes.setdefault(path[1], {}), path[4:] if path[1] in self._merged else path[3:])


def _fill_in(schema: Schema, more: Schema) -> None:
    if not schema:
        schema.update(copy.deepcopy(more))


def _at(schema: Schema, path: Sequence[str]) -> Schema:
    """Gives the part of the schema at this path, added if it is not there. What the flow's author wrote stands."""
    for step in path:
        kind = "array" if step.isdigit() or step == "length" else "object"
        if schema.setdefault("type", kind) != kind:
            return {}
        if kind == "array":
            inner = schema.setdefault("items", {})
        else:
            inner = schema.setdefault("properties", {}).setdefault(step, {})
        if not isinstance(inner, dict):
            return {}
        schema = inner
    return schema
