"""What the events of a run's JSON flows add up to."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, Literal

from workflow_magics.records.journal.events import FlowPhaseEnd, FlowPhaseStart, FlowStart, PhaseEnding
from workflow_magics.records.state import RunState

Place = tuple[int, ...]
PhaseStatus = Literal["pending", "running", "cancelled"] | PhaseEnding

ENDED_FIRST = "The run ended first"


@dataclass(slots=True)
class PhaseState:
    """The state of a flow's phase. Its calls are filed under `title`, and each start adds one of `places`."""

    id: str
    title: str
    definition: dict[str, Any]
    needs: list[str]
    status: PhaseStatus = "pending"
    places: list[Place] = field(default_factory=list)
    end: FlowPhaseEnd | None = None
    inner: "FlowState | None" = None

    @property
    def type(self) -> str:
        return str(self.definition.get("type", "agent"))

    @property
    def error(self) -> str | None:
        if self.end:
            return self.end.error
        return None if self.status in ("pending", "running") else ENDED_FIRST


@dataclass(slots=True)
class FlowState:
    start: FlowStart
    phases: dict[str, PhaseState]

    @property
    def outcome(self) -> FlowPhaseEnd | None:
        """The end of the final phase if it is done, or else that of the last phase that is."""
        ends = (self.phases[name].end for name in by_claim_to_output(self.start.definition))
        return next((end for end in ends if end and end.status == "done" and end.output is not None), None)


def by_claim_to_output(definition: dict[str, Any]) -> list[str]:
    """Orders the phases' ids by which should give the flow's output: the final one, then from last to first."""
    return [phase["id"] for phase in sorted(definition["phases"], key=lambda phase: bool(phase.get("final")))][::-1]


def is_whole_run(state: RunState) -> bool:
    """Whether the run is a flow, and not a script that may have invoked some."""
    return any(isinstance(first, FlowStart) and not first.prefix for first in state.flow[:1])


def outermost(state: RunState) -> FlowState:
    """Builds the state of the run's own flow, or the latest that its script invoked, with the flows inside it."""
    flows: dict[int, FlowState] = {}
    by_place: dict[Place, PhaseState] = {}
    for event in state.flow:
        match event:
            case FlowStart():
                flows[event.flow] = _begun(event)
                if (place := innermost(event.place, by_place)) is None:
                    latest = flows[event.flow]
                else:
                    by_place[place].inner = flows[event.flow]
            case FlowPhaseStart():
                phase = by_place[event.place] = flows[event.flow].phases[event.phase]
                phase.status, phase.end = "running", None
                phase.places.append(event.place)
            case FlowPhaseEnd():
                phase = flows[event.flow].phases[event.phase]
                phase.status, phase.end = event.status, event
    if state.status != "running":
        for phase in (phase for flow in flows.values() for phase in flow.phases.values() if phase.end is None):
            phase.status = "cancelled" if phase.places else "skipped"
    return latest


def innermost(place: Place, among: Container[Place]) -> Place | None:
    """Gives the longest of those places that this one is at or under."""
    return next((place[:length] for length in range(len(place), 0, -1) if place[:length] in among), None)


def _begun(start: FlowStart) -> FlowState:
    phases = {
        each["id"]: PhaseState(each["id"], start.prefix + each["id"], each, start.needs[each["id"]])
        for each in start.definition["phases"]
    }
    return FlowState(start, phases)
