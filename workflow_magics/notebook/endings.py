"""The short exception that ends a cell whose run did not complete, so that Run All stops there."""

import sys
from collections.abc import Iterator

from workflow_magics.api.sources.plans import Plan
from workflow_magics.budget.axes import SPEND_AXES
from workflow_magics.records.state import RunState
from workflow_magics.views import text
from workflow_magics.views.run import batches, spend, summary


class WorkflowEnding(Exception):
    def __init__(self, message: str, traceback: str | None = None, advice: str = "") -> None:
        super().__init__(message)
        self._traceback, self._advice = traceback, advice

    def _render_traceback_(self) -> list[str]:
        lines = text.block(self._traceback or "", 8000)
        said = lines and lines.endswith(str(self))  # a script's own exception says it all
        last = "" if said else f"{type(self).__name__}: {self}"
        return [part for part in (lines, last, self._advice) if part]


class WorkflowBlocked(WorkflowEnding):
    pass


class WorkflowCancelled(WorkflowEnding):
    pass


class WorkflowError(WorkflowEnding):
    pass


def ending_of(state: RunState, plan: Plan) -> WorkflowEnding | None:
    end = state.end
    if end is None or end.status == "completed":
        return None
    advice = " ".join(_in_hand(state, plan))
    if stop := state.stop:
        why = f"{spend.HALTED} It was {stop.message}: {stop.reason}" if stop.axis in SPEND_AXES else stop.message
        advice = f"{advice} --no-raise lets later cells run.".lstrip()
        return WorkflowBlocked(f"{why} ({summary.headline(state)}). {advice}")
    error = text.block(end.error or "", 1200)
    if end.status == "cancelled":
        return WorkflowCancelled(f"{error.removesuffix('.')}. {advice}" if advice else error)
    return WorkflowError(error, end.traceback, advice if end.so_far else batches.left_behind(state))


def _in_hand(state: RunState, plan: Plan) -> Iterator[str]:
    """Says which variables the stop left unassigned, where its results are, and what is still in a batch."""
    if names := plan.script.unassigned:
        stale = ", so any value there is an old one" if any(name in plan.variables for name in names) else ""
        yield f"Nothing was assigned to {text.line(' or '.join(f'`{name}`' for name in names))}{stale}."
    if so_far := summary.so_far(state):
        yield f"{_spelled(state, plan)}.so_far holds {so_far}."
    if left := batches.left_behind(state):
        yield left


def _spelled(state: RunState, plan: Plan) -> str:
    """Gives the run as the notebook can spell it. Only a script is given `wf`, so that may need importing."""
    if plan.options.output:
        return plan.options.output
    imported = plan.variables.get("wf") is sys.modules["workflow_magics"]
    return f'{"" if imported else "After import workflow_magics as wf, "}wf.load("{state.start.id}")'
