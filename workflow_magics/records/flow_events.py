"""The events of a JSON flow. Like all events, they may gain fields but never change or lose one."""

from dataclasses import dataclass, field
from typing import Any, Literal

PhaseEnding = Literal["done", "failed", "skipped"]

# What `Run.stopped_by` says when a phase, and not a budget, halted the run.
GATE_AXES = ("gate", "approval")


@dataclass(kw_only=True, slots=True)
class FlowStart:
    """`flow` is its number in the run. Its calls are filed under `prefix` and their phase's id.

    `prefix` is empty when the flow is the whole run. `needs` maps each phase to those it waits for, implied ones too.
    """

    type: Literal["flow_start"] = "flow_start"
    t: float
    flow: int
    prefix: str = ""
    place: tuple[int, ...] = ()
    args: dict[str, Any] = field(default_factory=dict)
    definition: dict[str, Any]
    needs: dict[str, list[str]]
    waits: dict[str, list[str]] = field(default_factory=dict)  # `needs`, and the gates that may send one of them back


@dataclass(kw_only=True, slots=True)
class FlowPhaseStart:
    """Its calls are those made at or under `place`. A phase starts again when a gate sends it back."""

    type: Literal["flow_phase_start"] = "flow_phase_start"
    t: float
    flow: int
    phase: str
    place: tuple[int, ...] = ()


@dataclass(kw_only=True, slots=True)
class FlowPhaseEnd:
    """`truncated` says that a limit cut it short, and `blocked` that it is the gate or approval that said no."""

    type: Literal["flow_phase_end"] = "flow_phase_end"
    t: float
    flow: int
    phase: str
    status: PhaseEnding
    output: str | None = None
    json: Any = None
    error: str | None = None
    truncated: bool = False
    blocked: bool = False
    warnings: tuple[str, ...] = ()


FlowEvent = FlowStart | FlowPhaseStart | FlowPhaseEnd
