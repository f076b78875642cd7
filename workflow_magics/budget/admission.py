"""The four admission policies: whether one more request may be sent under one cap."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Literal

from workflow_magics.budget.usage import NO_BOUND, Bill

Admission = Literal["reserve", "hard", "serial", "eager"]


class Verdict(IntEnum):
    """Over several caps, the highest stands."""

    ADMIT = 0
    WAIT = 1
    STOP = 2


@dataclass(slots=True)
class Meter:
    """One cap, and what counts against it."""

    axis: str
    cap: Decimal
    carried: Decimal = Decimal(0)  # by earlier runs
    measured: Decimal = Decimal(0)
    held: Decimal = Decimal(0)  # for requests that ended without reporting
    in_flight: int = 0
    _bounded: Decimal = Decimal(0)
    _unbounded: int = 0  # counted apart, since infinity cannot be subtracted again

    @property
    def spent(self) -> Decimal:
        return self.carried + self.measured + self.held

    @property
    def reserved(self) -> Decimal:
        """The worst cases of the requests in flight."""
        return NO_BOUND if self._unbounded else self._bounded

    def reserve(self, worst: Decimal, requests: int = 1) -> None:
        self.in_flight += requests
        if worst.is_finite():
            self._bounded += requests * worst
        else:
            self._unbounded += requests

    def settle(self, worst: Decimal, bill: Bill) -> None:
        self.reserve(worst, requests=-1)
        self.measured += bill.measured.on(self.axis)
        self.held += bill.held.on(self.axis)


def reserve(meter: Meter, worst: Decimal) -> Verdict:
    """Admit only what `serial` would, even if every request in flight costs its worst."""
    if meter.spent > meter.cap:
        return Verdict.STOP
    return Verdict.WAIT if meter.spent + meter.reserved > meter.cap else Verdict.ADMIT


def hard(meter: Meter, worst: Decimal) -> Verdict:
    """Admit only what cannot pass the cap."""
    if meter.spent + meter.reserved + worst <= meter.cap:
        return Verdict.ADMIT
    return Verdict.WAIT if meter.in_flight else Verdict.STOP


def serial(meter: Meter, worst: Decimal) -> Verdict:
    """One request at a time, until the cap is passed."""
    if meter.spent > meter.cap:
        return Verdict.STOP
    return Verdict.WAIT if meter.in_flight else Verdict.ADMIT


def eager(meter: Meter, worst: Decimal) -> Verdict:
    """Look only at what has been billed so far."""
    return Verdict.STOP if meter.spent > meter.cap else Verdict.ADMIT


POLICIES: dict[Admission, Callable[[Meter, Decimal], Verdict]] = {
    "reserve": reserve,
    "hard": hard,
    "serial": serial,
    "eager": eager,
}
