"""Counts the batches that an account's earlier runs left uncollected against this run's caps.

The run that reads a result is the one that is billed for it. Until one does, nothing else would count that money.
"""

import asyncio

from workflow_magics.budget.ledger import Ledger
from workflow_magics.budget.usage import Charge
from workflow_magics.records.store.batches import BatchStore, Line
from workflow_magics.runtime.batches.following import LONGEST_WAIT_FOR_QUIET, Following


class Holds:
    def __init__(self, following: Following, store: BatchStore, ledger: Ledger | None) -> None:
        start = following.run.state.start
        self._following, self._store = following, store
        self._meters = list(ledger.meters.values()) if ledger else []
        stored = store.all() if ledger else []
        self._batches = [
            batch.name
            for batch in stored
            if (start.account and batch.account == start.account) or batch.recovers == start.recovers
        ]
        self._joined: set[str] = set()
        self._held: dict[str, Charge] = {}
        self._counted: asyncio.Event | None = None

    @property
    def keeps_calls_waiting(self) -> bool:
        return self._counted is not None and not self._counted.is_set()

    def release(self, line: Line) -> None:
        """Stops counting a line that this run has joined, and so will reserve and bill as its own."""
        if line.batch in self._batches:
            self._joined.add(line.id)
            if worst := self._held.pop(line.id, None):
                self._add(worst, -1)

    async def before_new_spending(self) -> None:
        """Waits until the run has joined the lines that it is going to, and the rest are held at their worst case."""
        if self._counted is None and self._batches:
            self._counted = asyncio.Event()
            self._following.spawn(self._hold(self._counted))
        if self._counted:
            await self._counted.wait()

    async def _hold(self, counted: asyncio.Event) -> None:
        latest = self._following.run.now() + LONGEST_WAIT_FOR_QUIET
        while not await self._following.is_quiet() and self._following.run.now() < latest:
            pass
        for name in self._batches:
            self._held |= {
                line: worst for line, worst in self._store.uncounted(name).items() if line not in self._joined
            }
        for worst in self._held.values():
            self._add(worst, 1)
        counted.set()

    def _add(self, worst: Charge, sign: int) -> None:
        for meter in self._meters:
            meter.held += sign * worst.on(meter.axis)
