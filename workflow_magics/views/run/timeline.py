"""The geometry of the timeline, in percent. A small run shows each child; a large one, how many at once."""

import itertools
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.records.state import RunState
from workflow_magics.views import text

MAX_BARS = 150
MAX_LANES = 16
SHORTEST_SECONDS = 0.001


@dataclass(frozen=True)
class Column:
    left: float
    width: float
    height: float


@dataclass(frozen=True)
class Track:
    columns: list[Column]
    peak: int


@dataclass(frozen=True)
class Timeline:
    width: int  # the run's, or its peak if a chart to that scale would be nearly empty
    is_peak: bool
    has_bars: bool  # one for each child
    length: float  # in seconds
    running: Track
    queued: Track
    replayed: Track
    ticks: list[str]


def timeline(state: RunState, now: float) -> Timeline:
    length = max(now, SHORTEST_SECONDS)
    width = max(1, state.peaks.concurrency) if state.start.batch else int(state.start.budget["concurrency"])
    detailed = state.peaks.lanes <= width <= MAX_LANES and len(state.spans) <= MAX_BARS and state.calls.has_all_pinned
    buckets, is_peak = state.activity.buckets, not detailed and 0 < state.peaks.concurrency < width / 4
    width = state.peaks.concurrency if is_peak else width
    return Timeline(
        width,
        is_peak,
        detailed,
        length,
        _track(state, length, [each.running for each in buckets], state.slots_in_use, width),
        _track(state, length, [each.queued for each in buckets], state.waiting),
        _track(state, length, [min(1, each.replayed) for each in buckets], 0),
        ["0", text.duration(length / 2), text.duration(now)],
    )


def _track(state: RunState, length: float, levels: list[int], current: int, full: int | None = None) -> Track:
    """Draws levels as columns, which neighbours at one level share. The current level has held since the last event."""
    step = state.activity.seconds_per_bucket
    stretches = []
    start = 0.0
    for level, same in itertools.groupby(levels):
        end = start + step * len(list(same))
        stretches.append((start, min(end, length), level))
        start = end
    stretches.append((start, length, current))
    peak = max([*levels, current])
    columns = [
        Column(percent(start, length), percent(end - start, length), percent(level, full or peak))
        for start, end, level in stretches
        if level and end > start
    ]
    return Track(columns, peak)


def percent(part: float | Decimal, whole: float | Decimal) -> float:
    return round(100 * float(part) / float(whole), 2)


def getting_ready(state: RunState) -> float:
    """Gives how long the first call waited, with no other ahead of it. That is mostly the import of an SDK."""
    first = next(state.calls.in_memory(), None)
    return first.spans[0].start - first.queued.t if first and first.spans else 0.0
