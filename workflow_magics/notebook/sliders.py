"""`%workflow whatif`: sliders that redraw a what-if. What is saved is the latest drawing, as plain HTML."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from typing import Any

from IPython.display import DisplayHandle, display

from workflow_magics.analysis.what_if import Prediction, afresh, predict, rounded, with_range
from workflow_magics.api.commands.base import Shown
from workflow_magics.budget.axes import AXES
from workflow_magics.budget.ledger import POLICIES
from workflow_magics.records.journal.events import Carried
from workflow_magics.views.predictions import what_if
from workflow_magics.views.run import budget

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_NO_CAP = 0  # a slider takes `None` for no selection
_STEPS = 20  # from nothing up to what the run used
# One thread, so that drawings come in order. The kernel's loop is left to its live runs.
_PLAYER = ThreadPoolExecutor(1, "workflow sliders")
# Saved, a widget has no model and shows an error in its place.
_HIDE_WHEN_SAVED = """<style>.jp-OutputArea-child:has(+ * .workflow-what-if):has(.jupyter-widgets):not(
:has(.workflow-sliders)) { display: none }</style>"""


def show(shown: Shown, prediction: Prediction, show_widget: Callable[[Any], None] | None) -> None:
    """Shows a what-if. It has sliders if there is somebody to use them, and so a `show_widget`."""

    def drawing(of: Prediction) -> dict[str, str]:
        style = _HIDE_WHEN_SAVED if show_widget else ""
        return {"text/html": what_if.html(of) + style, "text/plain": what_if.line(of)}

    handle = DisplayHandle()
    if show_widget:  # above the drawing, where they do not move as it changes
        show_widget(_controls(prediction, lambda of: handle.update(drawing(of), raw=True)))
    handle.display(drawing(prediction) | {"text/plain": shown.text}, raw=True)
    if shown.html:
        display({"text/html": shown.html, "text/plain": ""}, raw=True)


def _controls(first: Prediction, redraw: Callable[[Prediction], object]) -> Any:
    import ipywidgets

    recorded, terms, spend = first.recorded, first.terms, afresh(first.recorded)
    carried = terms.carried or Carried()
    children = max(len(recorded.calls), recorded.total.fresh + recorded.total.replayed)
    stops: dict[str, list[Any]] = {
        "concurrency": list(_WIDTHS),
        "total_agents": [int(each) for each in _up_to(children)],
        "max_usd": [carried.usd + each for each in _up_to(spend.cost)],
        "max_tokens": [carried.tokens + int(each) for each in _up_to(spend.tokens)],
    }
    look = {"style": {"description_width": "84px"}, "layout": {"width": "420px"}}
    sliders = {
        name: ipywidgets.SelectionSlider(
            options=_options(name, values, getattr(terms.budget, name)),
            value=getattr(terms.budget, name) or _NO_CAP,
            description=AXES[name],
            continuous_update=False,
            **look,
        )
        for name, values in stops.items()
        if values
    }
    policy = ipywidgets.ToggleButtons(
        options=list(POLICIES),
        value=terms.admission,
        tooltips=[rule.__doc__ for rule in POLICIES.values()],
        style={"button_width": "76px"},
    )

    def catch_up() -> None:
        nonlocal terms
        limits: dict[str, Any] = {name: slider.value or None for name, slider in sliders.items()}
        if (chosen := replace(terms, budget=replace(terms.budget, **limits), admission=policy.value)) != terms:
            redraw(with_range(predict(recorded, terms := chosen)))

    for control in (*sliders.values(), policy):
        control.observe(lambda _: _PLAYER.submit(catch_up).add_done_callback(Future.result), "value")
    label = ipywidgets.Label("admission", layout={"width": "84px", "justify_content": "flex-end"})
    box = ipywidgets.HBox(
        [*sliders.values(), ipywidgets.HBox([label, policy])], layout={"flex_flow": "row wrap", "max_width": "940px"}
    )
    return box.add_class("workflow-sliders")


def _up_to(used: Decimal | int | None) -> list[Decimal]:
    """Gives a slider's steps, up to a little past what was used. A measure that was not recorded has none."""
    return [rounded(Decimal(used) * step / _STEPS) for step in range(1, _STEPS + 3)] if used else []


def _options(name: str, values: list[Any], current: Any) -> list[tuple[str, Any]]:
    limits = [(budget.applied(AXES[name], float(each)), each) for each in sorted(filter(None, {*values, current}))]
    return limits if name == "concurrency" else [*limits, ("no cap", _NO_CAP)]
