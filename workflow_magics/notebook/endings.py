"""The short exception that ends a cell whose run did not complete, so that Run All stops there."""

from workflow_magics.budget.axes import SPEND_AXES
from workflow_magics.records.state import RunState
from workflow_magics.views import text
from workflow_magics.views.run import spend, summary


class WorkflowEnding(Exception):
    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self._traceback = traceback

    def _render_traceback_(self) -> list[str]:
        last = f"{type(self).__name__}: {self}"
        if not self._traceback:
            return [last]
        lines = text.block(self._traceback, 8000)
        return [lines] if lines.endswith(str(self)) else [lines, last]  # a script's own exception says it all


class WorkflowBlocked(WorkflowEnding):
    pass


class WorkflowCancelled(WorkflowEnding):
    pass


class WorkflowError(WorkflowEnding):
    pass


def ending_of(state: RunState) -> WorkflowEnding | None:
    end = state.end
    if end is None or end.status == "completed":
        return None
    if state.stop:
        stop = state.stop
        why = f"{spend.HALTED} It was {stop.message}: {stop.reason}" if stop.axis in SPEND_AXES else stop.message
        return WorkflowBlocked(f"{why} ({summary.headline(state)}). --no-raise lets later cells run.")
    kind = WorkflowCancelled if end.status == "cancelled" else WorkflowError
    return kind(text.block(end.error or "", 1200), end.traceback if end.status == "error" else None)
