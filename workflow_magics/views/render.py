"""The templates, filled in."""

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views import spend, summary, text

if TYPE_CHECKING:
    import jinja2


def html(
    state: RunState, now: float, report: Path | None = None, *, stopping: bool = False, draining: bool = False
) -> str:
    """Inline styles only, and no theme variables: an untrusted notebook loses everything else."""
    from workflow_magics.views import spend_chart, timeline, waiting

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
    status = f"{state.status} by {state.stop.axis}" if state.stop and state.end else state.status
    if state.start.dry_run:
        return f"{status} (DRY RUN): an estimated {summary.headline(state)}"
    return f"{status}{' (SIMULATED)' * state.simulated}: {summary.headline(state)} in {text.duration(now)}"


def plain(state: RunState, now: float) -> str:
    return _fill("run.txt", state, now, line=line(state, now)).strip()


@functools.cache
def load_templates() -> None:
    """And the modules that draw, which are left out of `%load_ext` to keep it quick."""
    from workflow_magics.views import spend_chart, waiting  # noqa: F401

    for name in templates().list_templates():
        templates().get_template(name)


def _fill(template: str, state: RunState, now: float, **more: Any) -> str:
    from workflow_magics.views import budget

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
            why=summary.why(state),
            result=result,
            **more,
        )
    )


@functools.cache
def templates() -> "jinja2.Environment":
    import jinja2

    from workflow_magics.views import budget, dry_run, flow

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or ""),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(
        budget=budget, dry_run=dry_run, flow=flow, spend=spend, summary=summary, text=text, counted=counted
    )
    environment.filters.update(md=text.markdown, prose=text.prose, fenced=text.fenced)
    return environment
