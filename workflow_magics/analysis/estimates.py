"""A dry run's estimates, summed for each place in the script that makes calls, with the range that is likely."""

import math
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from workflow_magics.budget.usage import Spend
from workflow_magics.records.journal.events import Basis, Margin, RequestEnd
from workflow_magics.records.state import RunState

# Student's t for a 95% interval, by the number of recorded calls. Beyond these it is close to 2.
_T = {2: 12.71, 3: 4.3, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36}


@dataclass(frozen=True)
class Estimate:
    """What the calls made at one `site` would use, going by `guides` recorded ones. Its range is in multiples."""

    site: str
    basis: Basis
    guides: int
    spend: Spend
    least: float
    most: float

    def range(self, figure: Decimal) -> tuple[Decimal, Decimal]:
        return figure * Decimal(f"{self.least:.4f}"), figure * Decimal(f"{self.most:.4f}")


def estimates(state: RunState) -> list[Estimate]:
    """Gives the estimates, the dearest first. Simulated calls need none, and a dry run of an old release has none."""
    made: dict[tuple[str, Basis, int], list[RequestEnd]] = defaultdict(list)
    for call in state.calls:
        for end in (exchange.estimate for exchange in call.exchanges):
            if end and end.basis and end.margin:
                site = state.kinds[call.kind].start.site
                made[site[-1] if site else call.model, end.basis, end.margin.calls].append(end)
    found = [_summed(*key, ends) for key, ends in made.items()]
    return sorted(found, key=lambda each: (each.spend.cost or 0, each.spend.tokens or 0), reverse=True)


def total_cost(state: RunState) -> tuple[Decimal, Decimal] | None:
    """Gives the range of a dry run's whole cost, if that is known."""
    found = estimates(state) if state.bases else []
    if (cost := state.total.spend.cost) is None or (state.bases and not found):
        return None
    least = most = cost
    for each in found:
        low, high = each.range(own := each.spend.cost or Decimal(0))
        least, most = least + low - own, most + high - own
    return least, most


def _summed(site: str, basis: Basis, guides: int, ends: list[RequestEnd]) -> Estimate:
    """Adds up estimates. An error in the guides' mean is shared by all, while their own differences tend to cancel."""
    spend = Spend(requests=len(ends))
    parts: list[tuple[float, Margin]] = []
    for end in ends:
        assert end.usage and end.margin
        spend.add(end.usage)
        parts.append((float(end.usage.cost or end.usage.tokens or 1), end.margin))
    whole = sum(size for size, _ in parts)
    spreads = [size * margin.spread for size, margin in parts]
    deviation = math.hypot(sum(spreads) / math.sqrt(guides or 1), *spreads)
    chance = 1 + _T.get(guides, 2 + 2.7 / (guides or 1)) * deviation / whole
    least, most = (sum(size * getattr(margin, end) for size, margin in parts) / whole for end in ("least", "most"))
    return Estimate(site, basis, guides, spend, least / chance, most * chance)
