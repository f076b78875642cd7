"""The spend caps of a run or a subflow, which every model request must pass."""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from workflow_magics.budget import admission
from workflow_magics.budget.admission import Admission, Meter, Verdict
from workflow_magics.budget.axes import AXES
from workflow_magics.budget.usage import NOTHING, Bill, Charge


class Stop(NamedTuple):
    """Why nothing more is admitted. With no axis, the run is over for a reason that is not a budget."""

    axis: str | None = None
    reason: str | None = None

    @property
    def message(self) -> str:
        """A flow's gate stops a run in the same way, but is no budget."""
        return f"stopped by budget {self.axis}" if self.axis in AXES.values() else f"stopped by {self.axis}"


class Ledger:
    def __init__(self, caps: Mapping[str, Decimal], policy: Admission, carried: Charge = NOTHING) -> None:
        self.meters = {axis: Meter(axis, cap, carried.on(axis)) for axis, cap in caps.items()}
        self.policy = policy
        self.race: object = None  # under `serial`, the race whose requests are in flight

    def decide(self, worst: Charge, race: object = None) -> tuple[Verdict, str]:
        """The verdict, and the axis that gave it."""
        rule = admission.eager if race is not None and race is self.race else admission.POLICIES[self.policy]
        highest = Verdict.ADMIT, ""
        for axis, meter in self.meters.items():
            if (verdict := rule(meter, worst.on(axis))) > highest[0]:
                highest = verdict, axis
        return highest

    def reserve(self, worst: Charge, race: object = None) -> None:
        if self.policy == "serial":
            self.race = race
        for axis, meter in self.meters.items():
            meter.reserve(worst.on(axis))

    def settle(self, worst: Charge, bill: Bill) -> Stop | None:
        """Swap a reservation for its bill. Gives the stop, if that passed a cap."""
        stop = None
        for axis, meter in self.meters.items():
            meter.settle(worst.on(axis), bill)
            if not meter.in_flight:
                self.race = None
            if stop is None and meter.spent > meter.cap:
                stop = self.stop(axis, worst)
        return stop

    def stop(self, axis: str, worst: Charge) -> Stop:
        return Stop(axis, reason(self.meters[axis], worst.on(axis)))


def reason(meter: Meter, worst: Decimal = Decimal(0)) -> str:
    """Why this cap admits nothing more, in figures."""
    money = meter.axis == "maxUSD"
    # Enough places to show the smallest figure, so that $0.4001 over $0.40 does not read as equal.
    figures = (meter.cap, abs(meter.spent - meter.cap), meter.held, meter.carried)
    places = max(3, *(-figure.adjusted() for figure in figures if figure))

    def shown(amount: Decimal) -> str:
        return f"${amount:.{places}f}" if money else f"{amount:.0f}"

    spent = f"{'cost' if money else 'tokens'} {shown(meter.spent)}"
    if meter.spent > meter.cap:
        text = f"{spent} exceeded cap {shown(meter.cap)}"
    else:
        text = f"{spent} plus the next request's worst case of {shown(worst)} would exceed cap {shown(meter.cap)}"
    parts = ((meter.carried, "from earlier runs"), (meter.held, "held for requests that reported no usage"))
    counted = " and ".join(f"{shown(amount)} {what}" for amount, what in parts if amount)
    return f"{text}, counting {counted}" if counted else text
