"""A run as a card, a report, a line or plain text."""

import functools
import os
from pathlib import Path
from typing import Any

from workflow_magics.records.state import RunState
from workflow_magics.views import text
from workflow_magics.views.predictions import dry_run
from workflow_magics.views.run import summary
from workflow_magics.views.templating import templates


def html(
    state: RunState, now: float, report: Path | None = None, *, stopping: bool = False, draining: bool = False
) -> str:
    """Renders the card, with inline styles and no theme variables: an untrusted notebook loses everything else."""
    from workflow_magics.views.run import spend_chart, timeline, waiting

    link = Path(os.path.relpath(report)).as_posix() if report and report.is_relative_to(Path.cwd()) else None
    return _fill(
        "run.html",
        state,
        now,
        timeline=timeline.timeline(state, now),
        charts=spend_chart.charts(state, now),
        waits=waiting.reasons(state, now) if state.status == "running" else [],
        report=report,
        link=link,
        stopping=stopping,
        draining=draining,
    )


def markdown(state: RunState, now: float) -> str:
    return _fill("report.md", state, now)


def line(state: RunState, now: float) -> str:
    status = f"{state.status} by {state.stop.axis}" if state.stop and state.end else summary.status(state)
    if state.start.dry_run:
        return f"{status} (DRY RUN): an estimated {summary.headline(state)}"
    return f"{status}{' (SIMULATED)' * state.simulated}: {summary.headline(state)} in {text.duration(now)}"


def plain(state: RunState, now: float) -> str:
    return _fill("run.txt", state, now, line=line(state, now)).strip()


@functools.cache
def load_templates() -> None:
    """Loads the templates and the modules that draw, which are left out of `%load_ext` to keep it quick."""
    from workflow_magics.views.run import (
        spend_chart,  # noqa: F401
        waiting,  # noqa: F401
    )

    for name in templates().list_templates():
        templates().get_template(name)


def _fill(template: str, state: RunState, now: float, **more: Any) -> str:
    from workflow_magics.views.run import budget

    end = state.end
    result = None if end is None else end.value if end.status == "completed" else end.partial
    return (
        templates()
        .get_template(f"{template}.j2")
        .render(
            state=state,
            now=now,
            live=state.status == "running",
            name=text.line(state.start.meta["name"], 60),
            total=summary.counts(state.total, held=state.held_by_groups),
            axes=budget.axes(state, now),
            raises=budget.raises(state),
            warning=summary.warning(state),
            why=summary.why(state),
            result=result,
            dry_run=dry_run,
            **more,
        )
    )
