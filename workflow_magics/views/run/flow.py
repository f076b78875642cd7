"""A flow's phases as rows, with what each waits for and what it spent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workflow_magics.records.state import RunState, Tally
from workflow_magics.records.state.flows import FlowState, PhaseState, Place, outermost
from workflow_magics.records.state.flows import is_whole_run as is_whole_run
from workflow_magics.views import text

MAX_ROWS = 16
MAX_LANES = 5

_KINDS = {"pending": "queued", "done": "completed", "cut short": "blocked"}


@dataclass(frozen=True)
class PhaseRow:
    """One phase in the chart. `depth` is how many flows it is inside, and `kind` names its mark and colour."""

    title: str
    name: str
    depth: int
    type: str
    status: str
    kind: str
    after: str
    note: str
    warnings: list[str]
    tally: Tally


@dataclass(frozen=True)
class Link:
    """A line from a row down to one that depends on it. Links from one row share a lane."""

    source: int
    target: int
    lane: int


@dataclass(frozen=True)
class Chart:
    rows: list[PhaseRow]
    links: list[Link]
    hidden: int


def chart(state: RunState, most: int = MAX_ROWS) -> Chart:
    """Lays out a flow's phases. Of a long flow it shows the part from where work goes on, or went wrong."""
    listed = list(_listed(outermost(state)))
    wanted = ("running",) if state.status == "running" else ("failed", "skipped", "cancelled")
    focus = next((n for n, (phase, _) in enumerate(listed) if phase.status in wanted and not phase.inner), len(listed))
    first = max(0, min(focus - 2, len(listed) - most))
    shown = listed[first : first + most]
    subflows = {each.start.place: each.tally for each in reversed(state.subflows)}  # the outermost at each place
    rows = [_row(phase, depth, _tally(state, phase, subflows)) for phase, depth in shown]
    return Chart(rows, _links([phase for phase, _ in shown]), len(listed) - len(shown))


def _listed(flow: FlowState, depth: int = 0) -> Iterator[tuple[PhaseState, int]]:
    """Yields the phases as written, except that none comes before what it depends on."""
    left = dict(flow.phases)
    while left:
        phase = next(each for each in left.values() if left.keys().isdisjoint(each.needs))
        del left[phase.id]
        yield phase, depth
        if phase.inner:
            yield from _listed(phase.inner, depth + 1)


def _tally(state: RunState, phase: PhaseState, subflows: dict[Place, Tally]) -> Tally:
    parts = [subflows[place] for place in phase.places if place in subflows] or [state.phases.get(phase.title, Tally())]
    total = Tally()
    for part in parts:
        total.spend = total.spend.plus(part.spend)
        total.statuses += part.statuses
        total.fresh += part.fresh
        total.replayed += part.replayed
        total.replayed_failures += part.replayed_failures
    # The usage of a request in flight is not missing, only not in yet.
    total.spend = replace(total.spend, requests=max(0, total.spend.requests - total.statuses["running"]))
    return total


def _row(phase: PhaseState, depth: int, tally: Tally) -> PhaseRow:
    status, end = str(phase.status), phase.end
    if end and end.status == "done" and (end.blocked or end.truncated):
        status = "blocked" if end.blocked else "cut short"
    return PhaseRow(
        title=text.line(phase.title, 120),
        name=text.line(phase.id if depth else phase.title, 60),
        depth=depth,
        type=f"{phase.type}, run {len(phase.places)} times" if len(phase.places) > 1 else phase.type,
        status=status,
        kind=_KINDS.get(status, status),
        after=text.line(", ".join(phase.needs), 120),
        note=text.line(phase.error or "", 300),
        warnings=[text.line(warning, 240) for warning in (end.warnings if end else ())],
        tally=tally,
    )


def _links(phases: list[PhaseState]) -> list[Link]:
    rows = {phase.title: row for row, phase in enumerate(phases)}
    targets: dict[int, list[int]] = {}
    for row, phase in enumerate(phases):
        for name in phase.needs:
            if (source := rows.get(phase.title.removesuffix(phase.id) + name)) is not None:
                targets.setdefault(source, []).append(row)
    links: list[Link] = []
    taken: list[set[int]] = [set() for _ in range(MAX_LANES)]
    for source in sorted(targets, key=lambda row: targets[row][-1] - row):  # the shortest go innermost
        stretch = set(range(source, targets[source][-1]))
        lane = next((lane for lane, used in enumerate(taken) if used.isdisjoint(stretch)), MAX_LANES - 1)
        taken[lane] |= stretch
        links += [Link(source, target, lane) for target in targets[source]]
    return links
