"""What a flow's phases refer to. It reads the JSON as given, so that one bad field does not hide other problems."""

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workflow_magics.flows import placeholders
from workflow_magics.flows.definition.arguments import how_to_give
from workflow_magics.flows.definition.problems import json_path, suggestion
from workflow_magics.flows.placeholders import Path, written
from workflow_magics.spelling import did_you_mean

Steps = tuple[str | int, ...]

ROOTS = ("args", "steps", "previous")
_LOOP_LOCALS = ("iteration", "lastOutput", "maxIterations")
_TEMPLATES = ("task", "when", "until", "eval", "over", "context", "branches", "judge", "run", "input", "with")
_NEVER_PROSE = ("when", "until", "eval", "over")
_SLIPS = {"arg": "args", "step": "steps", "prev": "previous"}


@dataclass(frozen=True, slots=True)
class Reference:
    field: Steps
    path: Path


def references(phase: Mapping[str, Any]) -> list[Reference]:
    templates = {name: phase[name] for name in _TEMPLATES if name in phase}
    if isinstance(score := phase.get("score"), dict):
        templates["score"] = {"target": score.get("target", "{previous.output}"), "judge": score.get("judge")}
    if isinstance(phase.get("def"), str):  # an object has step names of its own
        templates["def"] = phase["def"]
    return [Reference(field, path) for field, text in strings(templates) for path in placeholders.paths(text)]


def strings(value: Any, at: Steps = ()) -> Iterator[tuple[Steps, str]]:
    if isinstance(value, str):
        yield at, value
    elif isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings(inner, (*at, step))


class Links:
    """Works out `needs`, each phase's dependencies: first those that it names, then those its placeholders imply."""

    def __init__(self, phases: dict[str, Any], args: Mapping[str, Any], root: str, problems: list[str]) -> None:
        self._args, self._root, self._problems = args, root, problems
        self._places: dict[str, str] = {}
        self._grafts: list[str] = []
        self.needs: dict[str, list[str]] = {}
        for place, phase in phases.items():
            self._register(phase, place)
        for place, phase in phases.items():
            self._link(phase, place)
        self._find_cycles()

    def _register(self, phase: dict[str, Any], place: str) -> None:
        if not isinstance(name := phase.get("id"), str):
            return
        if self._places.setdefault(name, place) != place:
            self._problems.append(f"{place}.id is {name!r:.60}, as {self._places[name]}.id is. Rename one.")
        if phase.get("expandMode") == "graft":
            self._grafts.append(name)

    def _link(self, phase: dict[str, Any], place: str) -> None:
        listed = {name: phase[name] for name in ("dependsOn", "from") if isinstance(phase.get(name), list)}
        needs = [self._step(name, json_path(place, *field)) for field, name in strings(listed)]
        found = list(dict.fromkeys(references(phase)))
        for each in found:
            where = json_path(place, *each.field)
            if problem := self._misuse(each, phase):
                self._problems.append(f"{where} uses {written(each.path):.80}, {problem}")
            elif each.path[0] == "steps" and not (each.path[1] == phase.get("id") and _reads_itself(each, phase)):
                needs.append(self._step(each.path[1], where))
        unmet = (each for each in found if each.path == ("previous", "output") and not _reads_itself(each, phase))
        if not needs and (previous := next(unmet, None)):
            where = json_path(place, *previous.field)
            self._problems.append(f"{where} uses {{previous.output}}, but the phase depends on none. Add dependsOn.")
        if isinstance(name := phase.get("id"), str):
            self.needs[name] = list(dict.fromkeys(filter(None, needs)))

    def _step(self, name: str, where: str) -> str | None:
        """Finds the phase that gives this step: itself, or the one that grafts it."""
        if name in self._places:
            return name
        if grafts := [graft for graft in self._grafts if name.startswith(f"{graft}-")]:
            return max(grafts, key=len)
        hint = suggestion(name, self._places, "steps") if len(self._problems) < 50 else ""
        self._problems.append(f"{where} names the step {name!r:.60}, which does not exist.{hint}")
        return None

    def _misuse(self, reference: Reference, phase: dict[str, Any]) -> str | None:
        field, (root, *rest) = reference.field[0], reference.path
        local = _locals(phase) if field not in ("when", "over") else ()
        if field == "run" and isinstance(phase["run"], str) and root in ROOTS:
            return 'which a shell would read as code. Make run an array, like ["echo", "{args.x}"], or use input.'
        if root in ROOTS:
            return self._misuse_of_root(root, rest)
        if root == "loop" and rest and root in local:
            return None if rest[0] in _LOOP_LOCALS else f"which is unknown.{suggestion(rest[0], _LOOP_LOCALS, 'names')}"
        if root in local:
            return None
        meant = _SLIPS.get(root) or (local[0] if root == "item" and phase.get("type") == "map" and local else None)
        if meant and rest:
            return f"which is unknown. Did you mean {written((meant, *rest)):.80}?"
        if field in _NEVER_PROSE or (root == "loop" and rest):
            return "which has no value there. Name an arg or a step, like {args.x} or {steps.a.output}."
        return None

    def _misuse_of_root(self, root: str, rest: list[str]) -> str | None:
        if root == "args" and rest and rest[0] not in self._args:
            return f"which was not given.{did_you_mean(rest[0][:80], self._args)} {how_to_give(rest[0], self._root)}"
        if root == "steps" and rest[1:] != ["output"] and rest[1:2] != ["json"]:
            step = f"steps.{rest[0][:60] if rest else 'ID'}"
            return f"but a step gives {{{step}.output}} or {{{step}.json}}. Use one of those."
        if root == "previous" and rest != ["output"]:
            return "which is unknown. Did you mean {previous.output}?"
        return None

    def _find_cycles(self) -> None:
        remaining = dict(self.needs)
        for _ in range(10):
            try:
                graphlib.TopologicalSorter(remaining).prepare()
                return
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
                shown = f"{' needs '.join(cycle):.300}"
                self._problems.append(f"{self._places[cycle[0]]} is in a cycle: {shown}. Remove one of those links.")
                remaining |= {name: [] for name in cycle}


def _locals(phase: dict[str, Any]) -> tuple[str, ...]:
    if phase.get("type") == "map":
        return (str(phase.get("as", "item")),)
    return ("loop", "reflexion") if phase.get("type") == "loop" else ()


def _reads_itself(reference: Reference, phase: dict[str, Any]) -> bool:
    return phase.get("type") == "loop" and reference.field[0] != "when"
