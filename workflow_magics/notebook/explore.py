"""The commands on recorded runs, as a notebook shows them."""

from collections import deque
from typing import Any

from IPython.display import display

from workflow_magics.api import commands, flags
from workflow_magics.api.handle import Run
from workflow_magics.notebook import operators
from workflow_magics.notebook.host import ShellHost
from workflow_magics.records.store import RunFolder

MAX_SAVED_CHARACTERS = 120_000
MAX_WIDGETS = 8

_widgets: deque[Any] = deque()


def dispatch(host: ShellHost, name: str, line: str) -> None:
    shown = commands.execute(name, flags.words(line, host.variables()))
    if host.in_kernel and shown.run:
        _explore(shown.run, shown.text, watched=host.mode() == "interactive")
    elif host.in_kernel and shown.prediction:
        from workflow_magics.notebook import sliders

        _hold(sliders.show(shown, shown.prediction, watched=host.mode() == "interactive"))
    elif host.in_kernel and shown.html:
        display({"text/html": shown.html, "text/plain": shown.text}, raw=True)
    else:
        print(shown.text)


def _explore(run: Run, text: str, *, watched: bool) -> None:
    """Shows the explorer. A small run's is saved with the notebook; a large one's goes in a widget, which is not."""
    from workflow_magics.views import explorer

    state, now = run.state, run.elapsed
    frame = explorer.frame(state, now)
    small = len(frame) <= MAX_SAVED_CHARACTERS
    card = explorer.card(state, now, RunFolder(run.path).report, frame if small else "")
    display({"text/html": card, "text/plain": text}, raw=True)
    if watched and not small:
        _show_widget(frame)


def _show_widget(html: str) -> None:
    import ipywidgets

    widget = ipywidgets.HTML(html, layout={"margin": "0"})
    display(widget._repr_mimebundle_() | {"text/plain": ""}, raw=True)
    _hold(widget)


def _hold(widget: Any) -> None:
    _widgets.extend([widget] if widget else [])
    if len(_widgets) > MAX_WIDGETS:  # each holds a whole run
        operators.close(_widgets.popleft())
