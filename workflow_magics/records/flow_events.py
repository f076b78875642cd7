"""The events of a JSON flow. Like all events, they may gain fields but never change or lose one."""

from dataclasses import dataclass
from typing import Any, Literal

PhaseEnding = Literal["done", "failed", "skipped"]


@dataclass(kw_only=True, slots=True)
class FlowStart:
    """`flow` is its own number in the run. `within` is the phase that runs it, as a flow's number and an id.

    `needs` maps each phase to those it waits for, implied ones included.
    """

    type: Literal["flow_start"] = "flow_start"
    t: float
    flow: int
    within: tuple[int, str] | None = None
    definition: dict[str, Any]
    needs: dict[str, list[str]]


@dataclass(kw_only=True, slots=True)
class FlowPhaseStart:
    """A phase starts again when a gate sends it back."""

    type: Literal["flow_phase_start"] = "flow_phase_start"
    t: float
    flow: int
    phase: str


@dataclass(kw_only=True, slots=True)
class FlowPhaseEnd:
    """`calls` are the numbers of the calls that it made. Usage and attempts are read from those."""

    type: Literal["flow_phase_end"] = "flow_phase_end"
    t: float
    flow: int
    phase: str
    status: PhaseEnding
    output: str | None = None
    json: Any = None
    error: str | None = None
    calls: tuple[int, ...] = ()
    truncated: bool = False
    blocked: bool = False
    warnings: tuple[str, ...] = ()


@dataclass(kw_only=True, slots=True)
class FlowEnd:
    type: Literal["flow_end"] = "flow_end"
    t: float
    flow: int
    output: str


FlowEvent = FlowStart | FlowPhaseStart | FlowPhaseEnd | FlowEnd
