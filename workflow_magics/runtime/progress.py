"""`phase`, `log` and `args`: what a script tells its run, and is told."""

from collections.abc import Callable
from typing import Any

from workflow_magics.records import events
from workflow_magics.runtime.ambient import ambient
from workflow_magics.runtime.branch import CURRENT, PHASE, current_branch
from workflow_magics.runtime.execution import Execution


def phase(title: object) -> None:
    """File the calls that follow under this title. Inside a branch, it holds for that branch only."""
    execution = current_branch("phase()").execution
    text = str(title).strip()
    PHASE.set(text or None)
    if text and text not in execution.state.phases:
        _record(execution, lambda t: events.PhaseSet(t=t, title=text))


def log(*message: object) -> None:
    """Add a line to the live view and the report."""
    text = " ".join(map(str, message))
    _record(current_branch("log()").execution, lambda t: events.Log(t=t, message=text))


def current_args() -> Any:
    if CURRENT.get() is None:
        raise AttributeError("args exists only during a run, and not in a thread that the script started itself")
    return ambient().args


def _record(execution: Execution, event_at: Callable[[float], events.Event]) -> None:
    execution.on_loop(lambda: execution.record(event_at(execution.now())))
