"""A run as a card, a report, a line or plain text."""

import re
from pathlib import Path
from typing import Any

from workflow_magics.records.state import RunState
from workflow_magics.views import templating, text
from workflow_magics.views.predictions import dry_run
from workflow_magics.views.run import batches, budget, children, progress, spend_chart, summary, timeline, waiting

_NO_MATHS = r"<!--\begin{money}-->"
_BLOCK = re.compile(r"^(?P<fence>`{3,})(?s:.*?)^(?P=fence)$|(?:^.+\n)+", re.MULTILINE)


def html(
    state: RunState,
    now: float,
    report: Path | None = None,
    *,
    stopping: bool = False,
    draining: bool = False,
    in_widget: bool = False,
    seen_from: Path | None = None,
) -> str:
    """Renders the card, with inline styles and no theme variables: an untrusted notebook loses everything else.

    The link to the `report` is relative to the folder that the card is `seen_from`, which is its notebook's.
    """
    folder = seen_from or Path.cwd()
    link = report.relative_to(folder).as_posix() if report and report.is_relative_to(folder) else None
    return _fill(
        "run.html",
        state,
        now,
        timeline=timeline.timeline(state, now),
        charts=spend_chart.charts(state, now),
        waits=[*batches.live(state), *waiting.reasons(state, now)] if state.status == "running" else [],
        progress=None if stopping else progress.progress(state, now),
        at_work=children.at_work(state),
        report=report,
        link=link,
        stopping=stopping,
        draining=draining,
        in_widget=in_widget,
    )


def markdown(state: RunState, now: float) -> str:
    """Renders the report. Its dollar signs stay as they are, to be read raw, and so must be kept from MathJax."""
    return _BLOCK.sub(_unpaired, _fill("report.md", state, now))


def line(state: RunState, now: float) -> str:
    status = f"{state.status} by {state.stop.axis}" if state.stop and state.end else summary.status(state)
    if state.start.dry_run:
        return f"{status} (DRY RUN): an estimated {summary.headline(state)}"
    if batches.is_safe_to_close(state):
        status = "waiting for a batch (safe to close)"
    return f"{status}{summary.basis(state)}: {summary.headline(state)} in {text.duration(now)}"


def live_line(state: RunState, now: float) -> str:
    """Gives a live run's line for a terminal, which may cut it short, so its progress comes first."""
    ahead, words = progress.progress(state, now), children.latest_words(state)
    if not ahead or summary.status(state) != "running":
        return text.dotted(line(state, now), words)
    closing = "in a batch, so it is safe to close" if batches.is_safe_to_close(state) else ""
    counts = (f"{number:,} {name}" for name in ("failed", "running") if (number := state.total.statuses[name]))
    return text.dotted(closing, ahead.line, "SIMULATED" if state.simulated else "", *counts, words)


def plain(state: RunState, now: float) -> str:
    return _fill("run.txt", state, now, line=line(state, now)).strip()


def _unpaired(block: re.Match[str]) -> str:
    """Keeps JupyterLab from pairing a block's dollar signs, which would join a table's rows.

    It looks for no other maths after an environment that is never closed, even if that is in a comment.
    """
    if block["fence"] or len(re.findall(r"(?<!\\)\$", block[0])) < 2:
        return block[0]
    return f"|{_NO_MATHS}{block[0][1:]}" if block[0].startswith("|") else f"{_NO_MATHS}\n{block[0]}"


def _fill(template: str, state: RunState, now: float, **more: Any) -> str:
    end = state.end
    return templating.render(
        template,
        state=state,
        now=now,
        live=state.status == "running",
        name=text.line(state.title, 60),
        axes=budget.axes(state, now),
        raises=budget.raises(state),
        warning=summary.warning(state),
        why=summary.why(state),
        result=end and (end.value if end.status == "completed" else end.partial),
        dry_run=dry_run,
        **more,
    )
