"""The finishing rule, which keeps a cap from being spent on many children that each get only part of the way."""

import itertools
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.ledger import Meter
from workflow_magics.budget.usage import NOTHING, Charge

POLICIES = ("reserve", "hard")
_LEAST_NEED = Decimal("0.25")  # of the mean, for a child that has already spent nearly that or more
_TRIAL = Decimal("0.1")  # of the cap, for children whose cost is not yet known


@dataclass(slots=True, eq=False)
class Progress:
    """What a child that may take several turns has cost so far. `kept` was paid for before it started."""

    kind: KindUsage
    kept: Charge = NOTHING
    spent: Charge = NOTHING
    in_flight: Charge = NOTHING  # the worst case of its admitted request, if it has one

    def need(self, axis: str) -> Decimal:
        """Estimates what it will still spend, from the mean of its kind. With no mean it gives zero."""
        mean = self.kind.mean(axis)
        return max(mean - self.kept.on(axis) - self.spent.on(axis), mean * _LEAST_NEED)

    def committed(self, axis: str) -> Decimal:
        """Gives what it has spent. Its request in flight counts as the dearest of its kind, once there is one."""
        worst = self.in_flight.on(axis)
        return self.spent.on(axis) + (min(worst, self.kind.dearest_request.on(axis)) if self.kind.replies else worst)


class UnderWay:
    """The children that have started under one gate's caps, oldest first."""

    def __init__(self) -> None:
        self._children: dict[Progress, None] = {}
        self._kinds: dict[int, KindUsage] = {}
        self._count_by_kind: Counter[int] = Counter()

    def add(self, child: Progress) -> None:
        if child not in self._children:
            self._children[child], self._kinds[id(child.kind)] = None, child.kind
            self._count_by_kind[id(child.kind)] += 1

    def discard(self, child: Progress) -> None:
        if child in self._children:
            del self._children[child]
            self._count_by_kind[key := id(child.kind)] -= 1
            if not self._count_by_kind[key]:
                del self._count_by_kind[key], self._kinds[key]

    def may_go_on(self, child: Progress, meter: Meter) -> bool:
        """Whether a cap can spare a turn for `child`, which may not have started yet.

        Each of the two checks tries an upper bound first, so that a wide run under an ample cap adds nothing up.
        """
        oldest = next(iter(self._children), child)
        return child is oldest or (self._all_can_finish(child, meter) and self._within_trial(child, meter))

    def _all_can_finish(self, child: Progress, meter: Meter) -> bool:
        """Whether the cap can pay for the rest of this child and of every older one."""
        dearest = max(kind.mean(meter.axis) for kind in (child.kind, *self._kinds.values()))
        if meter.spent + dearest * (len(self._children) + 1) <= meter.cap:
            return True
        older = itertools.takewhile(lambda other: other is not child, self._children)
        return meter.spent + sum(each.need(meter.axis) for each in (*older, child)) <= meter.cap

    def _within_trial(self, child: Progress, meter: Meter) -> bool:
        """Whether a child of its kind has finished, or the kinds of unknown cost are still within their share."""
        share = meter.cap * _TRIAL
        if child.kind.finished or meter.spent + meter.reserved <= share:
            return True
        return sum(each.committed(meter.axis) for each in self._children if not each.kind.finished) <= share
