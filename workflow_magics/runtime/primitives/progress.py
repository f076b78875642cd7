"""`phase`, `log` and `args`: what a script tells its run, and is told."""

from typing import Any

from workflow_magics.records.journal import events
from workflow_magics.runtime.branches.branch import CURRENT, PHASE, current_branch
from workflow_magics.runtime.branches.context import call_context


def phase(title: object) -> None:
    """File the calls that follow under this title. Inside a branch, it holds for that branch only."""
    run = current_branch("phase()").run
    text = str(title).strip()
    PHASE.set(text or None)
    if text and text not in run.state.phases:
        run.record(events.PhaseSet(title=text))


def log(*message: object) -> None:
    """Add a line to the live view and the report."""
    current_branch("log()").run.record(events.Log(message=" ".join(map(str, message))))


def current_args() -> Any:
    if CURRENT.get() is None:
        raise AttributeError("args exists only during a run, and not in a thread that the script started itself")
    return call_context().args
