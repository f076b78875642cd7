"""What a run's requests were billed, by model and by minute, so that it can be summed over any day."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from workflow_magics.budget.usage import NOTHING, Charge, Usage
from workflow_magics.records.call import Call, SentRequest


@dataclass(slots=True)
class Item:
    """The requests to one model that ended in one minute. `t` is when the first did, in seconds since the run began."""

    t: float
    model: str
    simulated: bool = False
    charge: Charge = NOTHING  # what was reported, as the caps count it
    held: Charge = NOTHING
    tokens: int = 0  # cached ones too
    unpriced: int = 0  # requests whose cost is not known
    awaited: int = 0  # requests that are in flight, or in a batch

    @classmethod
    def of(cls, t: float, model: str, simulated: bool, usage: Usage | None, held: Charge = NOTHING) -> "Item":
        """Makes the item of one request."""
        if usage is None:
            return cls(t, model, simulated, NOTHING, held, unpriced=1)
        return cls(t, model, simulated, usage.charge, held, usage.tokens or 0, int(usage.cost is None))


class Items:
    """Merges a run's items by minute of the clock, so that none lies across midnight in any time zone."""

    def __init__(self, started_at: str, items: Iterable[Item] = ()) -> None:
        self._began = datetime.fromisoformat(started_at).timestamp()
        self._merged: dict[tuple[float, str, bool], Item] = {}
        for item in items:
            self.add(replace(item))

    def add(self, item: Item) -> None:
        """Takes the item for its own."""
        known = self._merged.setdefault(((self._began + item.t) // 60, item.model, item.simulated), item)
        if known is not item:
            known.charge, known.held = known.charge.plus(item.charge), known.held.plus(item.held)
            known.tokens += item.tokens
            known.unpriced += item.unpriced
            known.awaited += item.awaited

    def all(self) -> list[Item]:
        return list(self._merged.values())


class Billed:
    """A run's items so far. Those from a batch are kept apart, since another run may have read the same `lines`."""

    def __init__(self, started_at: str) -> None:
        self._items = Items(started_at)
        self.lines: dict[str, Item] = {}
        self.arriving: dict[int, str] = {}  # by call, the line whose result its request is about to end with
        self._charge = {False: NOTHING, True: NOTHING}  # by whether it is simulated
        self._held = {False: NOTHING, True: NOTHING}

    def request_ended(self, t: float, call: Call, request: SentRequest) -> None:
        line = self.arriving.pop(call.queued.call, None)
        if not request.billed:
            return
        model, simulated = call.model, call.simulated
        item = Item.of(t, model, simulated, request.usage)
        item.unpriced |= bool(request.hold and item.tokens)  # its usage is only a part
        if item.unpriced or not item.tokens:
            item.held = request.bill.held
        if request.hold:
            request.hold.listeners.append(functools.partial(self.revise, t, model, simulated))
        self._add(item, line)

    def revise(self, t: float, model: str, simulated: bool, change: Charge) -> None:
        """Adds to what is held for a request that ended at `t`, or takes from it."""
        self._add(Item(t, model, simulated, held=change))

    def items(self) -> list[Item]:
        return self._items.all()

    def total(self, *, simulated: bool) -> tuple[Charge, Charge]:
        """Gives what was reported and what is held, for the real calls or for the simulated ones."""
        return self._charge[simulated], self._held[simulated]

    def _add(self, item: Item, line: str | None = None) -> None:
        self._charge[item.simulated] = self._charge[item.simulated].plus(item.charge)
        if item.held is not NOTHING:
            self._held[item.simulated] = self._held[item.simulated].plus(item.held)
        if line:
            self.lines[line] = item
        else:
            self._items.add(item)
