"""The geometry of a cap's chart, in percent: spent, with reserved stacked on it, under the cap's line."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.records.spending import Point
from workflow_magics.records.state import RunState
from workflow_magics.views import spend
from workflow_magics.views.timeline import SHORTEST_SECONDS, percent

_HEADROOM = Decimal("1.15")


@dataclass(frozen=True)
class Stretch:
    left: float
    width: float
    spent: float
    reserved: float


@dataclass(frozen=True)
class Chart:
    axis: str
    stretches: list[Stretch]
    cap_height: float
    cap: str
    spent: str
    reserved: str


def charts(state: RunState, now: float) -> list[Chart]:
    return [
        chart(axis, meter.cap, state.spending.curves[axis].points, now, spent=spend.used(meter))
        for axis, meter in state.spending.meters.items()
    ]


def chart(axis: str, cap: Decimal, points: Sequence[Point], now: float, *, spent: str) -> Chart:
    length, last = max(now, SHORTEST_SECONDS), points[-1]
    top = max(cap * _HEADROOM, last.spent)
    stretches = []
    for point, following in itertools.pairwise([*points, last._replace(t=length)]):
        if point.spent or point.reserved:
            stretches.append(
                Stretch(
                    percent(point.t, length),
                    percent(following.t - point.t, length),
                    percent(float(point.spent), float(top)),
                    percent(float(min(point.reserved, top - point.spent)), float(top)),
                )
            )
    reserved = spend.amount(axis, last.reserved)
    return Chart(axis, stretches, percent(float(cap), float(top)), spend.amount(axis, cap), spent, reserved)
