"""What a cell shows: a live view while the run lasts, and then the report in its place."""

import contextvars
import functools
import sys

from IPython.display import DisplayHandle, display

from workflow_magics.api import console
from workflow_magics.api.handle import Run
from workflow_magics.notebook import bridge, operators
from workflow_magics.notebook.host import ShellHost
from workflow_magics.runtime.execution import Execution
from workflow_magics.views import render

BUTTON_REASON = "the Stop button was pressed"


class View:
    """It is made before the run, since that is slow and must not come out of the run's time."""

    def __init__(self, host: ShellHost, *, background: bool) -> None:
        self._host, self._background = host, background
        render.load_templates()
        watched = host.in_kernel and host.mode() == "interactive"
        self._widget = _Widget(buttons=background or not bridge.is_nested()) if watched else None

    def show(self, run: Run, execution: Execution) -> None:
        if self._widget:
            self._widget.show(run, execution)
        elif self._host.in_kernel:  # nobody is watching, and widget state would be saved into the notebook
            handle = display(_static(run, execution), raw=True, display_id=True)
            execution.on_settled.append(lambda: _replace(handle, run, execution))
        else:
            _in_terminal(execution, progress=sys.stderr.isatty() and not self._background)

    def discard(self) -> None:
        """For a run that never began."""
        if self._widget:
            self._widget.close()


class _Widget:
    def __init__(self, *, buttons: bool) -> None:
        import ipywidgets

        # One grid cell holds both, which puts the button in the card's corner.
        self._card = ipywidgets.HTML(layout={"grid_area": "2 / 1", "margin": "0", "min_width": "0"})
        self._stop = ipywidgets.Button(
            description="Stop",
            icon="stop",
            tooltip="Cancel this run. Finished answers are kept.",
            layout={"grid_area": "2 / 1", "width": "76px", "height": "28px", "margin": "8px 10px 0 auto"},
        )
        self._questions = ipywidgets.VBox()  # above the card, where they do not move as it grows
        self._box = ipywidgets.GridBox(
            [self._questions, self._card, *([self._stop] if buttons else [])],
            layout={"grid_template_columns": "minmax(0, 1fr)", "max_width": "940px", "width": "100%"},
        )

    def show(self, run: Run, execution: Execution) -> None:
        self._run, self._execution = run, execution
        self._stop.on_click(lambda _: run.cancel(BUTTON_REASON))
        if isinstance(execution.operator, operators.Buttons):
            execution.operator.slot = self._questions
        console.refresh_until_settled(execution, self._refresh)
        self._handle = display(self._box, display_id=True)
        # In the cell's own context, which is how the kernel knows whose output this is.
        execution.on_settled.append(functools.partial(contextvars.copy_context().run, self._give_way))

    def close(self) -> None:
        operators.close(self._box)
        operators.close(self._stop)

    def _refresh(self) -> None:
        execution = self._execution
        self._card.value = render.html(
            execution.state, execution.now(), stopping=execution.stopping, draining=execution.draining
        )

    def _give_way(self) -> None:
        """A saved widget reopens as "model not found", so none may be left in the output."""
        _replace(self._handle, self._run, self._execution)
        self.close()


def _in_terminal(execution: Execution, progress: bool) -> None:
    if progress:
        operator = execution.operator
        console.progress_line(execution, paused=operator.is_asking if isinstance(operator, operators.Prompt) else bool)
    execution.on_settled.append(lambda: print(render.plain(execution.state, execution.state.t)))


def _static(run: Run, execution: Execution) -> dict[str, str]:
    return {"text/html": run._repr_html_(), "text/plain": render.plain(execution.state, run.elapsed)}


def _replace(handle: DisplayHandle, run: Run, execution: Execution) -> None:
    handle.update(_static(run, execution), raw=True)
