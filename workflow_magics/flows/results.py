"""How a phase ended."""

from dataclasses import dataclass
from typing import Any

from workflow_magics.answers.contracts import Mismatch, json_in
from workflow_magics.records.journal.events import GATE_AXES, PhaseEnding
from workflow_magics.records.state.flows import ENDED_FIRST
from workflow_magics.runtime.branches.branch import Branch

GATE_BLOCKED = "Gate blocked"


class PhaseFailed(Exception):
    """Ends a phase, or one item of it, as failed."""


def fail_phase(message: str) -> None:
    """Fails the phase for a missing placeholder, since nothing should be run on half of what it was meant to get."""
    raise PhaseFailed(message)


class FlowFailed(Exception):
    """A phase that was not optional failed."""


@dataclass(frozen=True, slots=True)
class Result:
    status: PhaseEnding = "done"
    output: str | None = None
    json: Any = None
    error: str | None = None
    truncated: bool = False
    blocked: bool = False
    is_data: bool = False  # its JSON was asked for, and so is what the flow returns
    items: tuple[str, ...] | None = None  # the separate answers of a map or a parallel

    def as_step(self) -> dict[str, Any] | None:
        """Gives what `{steps.ID}` holds."""
        if self.output is None:
            return None
        try:
            return {"output": self.output, "json": json_in(self.output) if self.json is None else self.json}
        except Mismatch:
            return {"output": self.output}


def joined(sections: list[tuple[str, str]]) -> str:
    return "\n\n---\n\n".join(f"### {heading}\n\n{text}" for heading, text in sections)


def why_stopped(branch: Branch) -> str:
    stop = branch.stop
    if stop is None or stop.axis is None:
        return ENDED_FIRST
    return GATE_BLOCKED if stop.axis in GATE_AXES else f"Budget exceeded: {stop.reason or stop.message}"
