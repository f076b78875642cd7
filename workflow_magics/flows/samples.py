"""What a simulated model should answer in each phase, going by what the flow later reads from it."""

import copy
from collections.abc import Sequence
from typing import Any

from workflow_magics.flows import placeholders
from workflow_magics.flows.plan import Plan
from workflow_magics.flows.references import references
from workflow_magics.flows.schema import Gate, Map, Parallel
from workflow_magics.flows.scorers import FitsSchema

Schema = dict[str, Any]

_A_PLAN = {"const": {"phases": [{"id": "simulated", "task": "Carry out a simulated plan."}]}}


def shapes(plan: Plan) -> dict[str, Schema]:
    """Without these a simulation would stop at the first phase that wants JSON."""
    found = {phase.id: copy.deepcopy(phase.expect) for phase in plan.flow.phases if phase.expect}
    merged = {phase.id for phase in plan.flow.phases if isinstance(phase, Map | Parallel)}

    def read(path: Sequence[str]) -> Schema:
        if path[0] != "steps" or len(path) < 3:
            return {}
        return _at(found.setdefault(path[1], {}), path[4:] if path[1] in merged else path[3:])

    for phase, raw in zip(plan.flow.phases, plan.definition["phases"], strict=True):
        if isinstance(phase, Gate) and phase.score and (target := placeholders.whole(phase.score.target)):
            for scorer in phase.score.scorers:
                if isinstance(scorer, FitsSchema):
                    _fill_in(read(target), scorer.schema_)
        used = references(raw)
        item: Schema = {}
        if isinstance(phase, Map) and (over := placeholders.whole(str(phase.over))):
            item = read(over) if over[1:2] and over[1] in merged and len(over) == 3 else _at(read(over), ["0"])
        for reference in used:
            path, field = reference.path, reference.field[0]
            if isinstance(phase, Map) and path[0] == phase.as_:
                _at(item, path[1:])
            elif field == "def":
                _fill_in(read(path), _A_PLAN)
            elif path[2:3] == ("json",):
                _fill_in(read(path), {"type": "number"} if field in ("when", "until", "eval") else {})
    return found


def _fill_in(schema: Schema, more: Schema) -> None:
    if not schema:
        schema.update(copy.deepcopy(more))


def _at(schema: Schema, path: Sequence[str]) -> Schema:
    """The part of the schema at this path, added if it is not there. What the flow's author wrote stands."""
    for step in path:
        kind = "array" if step.isdigit() or step == "length" else "object"
        if schema.setdefault("type", kind) != kind:
            return {}
        inner = schema.setdefault("items", {}) if kind == "array" else schema.setdefault("properties", {}).setdefault(step, {})
        if not isinstance(inner, dict):
            return {}
        schema = inner
    return schema
