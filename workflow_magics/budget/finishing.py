"""The finishing rule, which keeps a cap from being spent on many children that each get only part of the way."""

import itertools
from collections.abc import Collection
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
        if not self.kind.finished:
            return Decimal(0)
        mean = self.kind.finished_total.on(axis) / self.kind.finished
        return max(mean - self.kept.on(axis) - self.spent.on(axis), mean * _LEAST_NEED)

    def committed(self, axis: str) -> Decimal:
        """Gives what it has spent. Its request in flight counts as the dearest of its kind, once there is one."""
        worst = self.in_flight.on(axis)
        return self.spent.on(axis) + (min(worst, self.kind.dearest_request.on(axis)) if self.kind.replies else worst)


def may_go_on(child: Progress, under_way: Collection[Progress], meter: Meter) -> bool:
    """Whether a cap can spare a turn for `child`. `under_way` is oldest first, and holds it once it has started."""
    older, axis = list(itertools.takewhile(lambda other: other is not child, under_way)), meter.axis
    if not older:
        return True
    if meter.spent + sum(each.need(axis) for each in (*older, child)) > meter.cap:
        return False
    on_trial = (each.committed(axis) for each in under_way if not each.kind.finished)
    return child.kind.finished > 0 or sum(on_trial) <= meter.cap * _TRIAL
