"""The commands on recorded runs, as a notebook shows them."""

from collections import deque
from typing import Any

from IPython.display import DisplayHandle, display

from workflow_magics.api import commands
from workflow_magics.api.handle import Run
from workflow_magics.notebook import operators
from workflow_magics.notebook.host import ShellHost
from workflow_magics.records.store import RunFolder

MAX_SAVED_CHARACTERS = 150_000  # of which the page itself takes 40,000
MAX_WIDGETS = 8  # each holds a whole run
_ABRIDGED_CALLS, _ABRIDGED_ROOM = 80, 16_000
_CLOSED = (
    f"This view's controls were closed, as only the latest {MAX_WIDGETS} stay live. Run the cell to get them back."
)

_widgets: deque[tuple[Any, DisplayHandle]] = deque()


def dispatch(host: ShellHost, name: str, line: str) -> None:
    shown = commands.execute(name, line, variables=host.variables())
    if host.in_kernel and shown.run:
        _explore(shown.run, shown.text, watched=host.mode() == "interactive")
    elif host.in_kernel and shown.prediction:
        from workflow_magics.notebook import sliders

        sliders.show(shown, shown.prediction, _show_widget if host.mode() == "interactive" else None)
    elif host.in_kernel and shown.html:
        display({"text/html": shown.html, "text/plain": shown.text}, raw=True)
    else:
        print(shown.text)


def _explore(run: Run, text: str, *, watched: bool) -> None:
    """Shows the explorer. A large run's goes in a widget, and the notebook saves an abridged one in its stead."""
    from workflow_magics.views import explorer

    state, now = run.state, run.elapsed
    frame = explorer.frame(state, now, folder=run.path)
    large = len(frame) > MAX_SAVED_CHARACTERS
    saved = explorer.frame(state, now, _ABRIDGED_CALLS, _ABRIDGED_ROOM, folder=run.path) if large else frame
    card = explorer.card(state, now, RunFolder(run.path).report, saved, abridged=large)
    display({"text/html": card, "text/plain": text}, raw=True)
    if watched and large:
        import ipywidgets

        _show_widget(ipywidgets.HTML(frame, layout={"margin": "0"}))


def _show_widget(widget: Any) -> None:
    """Shows a widget. If there are now too many, the oldest is closed, and a note takes its place."""
    _widgets.append((widget, display(operators.bundle(widget), raw=True, display_id=True)))
    if len(_widgets) > MAX_WIDGETS:
        oldest, place = _widgets.popleft()
        place.update({"text/plain": _CLOSED}, raw=True)
        operators.close(oldest)
