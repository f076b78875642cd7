"""Keeps a live run within its accounts' caps, which it shares with live runs in this process and in others.

Each request is admitted in a turn at the account's standings, so the ledger's rule sees every request in flight.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

from workflow_magics.budget.gate import Gate
from workflow_magics.budget.ledger import Ledger, Policy
from workflow_magics.budget.sharing import SharedLedger
from workflow_magics.budget.usage import NOTHING, Charge
from workflow_magics.records.journal import events
from workflow_magics.records.store import RunFolder, Store
from workflow_magics.records.store.batches import open_lines
from workflow_magics.records.store.spend import bills
from workflow_magics.records.store.spend.accounts import Account
from workflow_magics.records.store.spend.book import book_of
from workflow_magics.records.store.spend.standings import LiveRun, Standing, Standings, StandingsFile
from workflow_magics.runtime.lifecycle.active_run import ActiveRun

_SECONDS_WITH_PEERS = 0.1  # between looks at the standings, which is how a waiting request learns of room
_SECONDS_ALONE = 0.5
_SECONDS_BETWEEN_CHECKS = 1.0  # that the other runs are alive
_KINDS = (False, True)  # of money: whether it is simulated
_SPENT = {False: events.ALLOWANCE_SPENT, True: f"{events.ALLOWANCE_SPENT}, in simulated money only"}


@dataclass(frozen=True)
class AccountCaps:
    """An account's caps for one run. The run's own gauges show the account that `is_shown`."""

    account: Account
    caps: Mapping[str, Decimal]
    policy: Policy
    is_allowance: bool = False
    is_shown: bool = True


class _Share:
    """One run's share in one account."""

    def __init__(self, terms: AccountCaps) -> None:
        self.terms, self.file = terms, StandingsFile(terms.account.store, terms.account.name)
        names = _SPENT if terms.is_allowance else dict.fromkeys(_KINDS, "")
        self.ledgers = {kind: SharedLedger(terms.caps, terms.policy, name=name) for kind, name in names.items()}
        self.others = dict.fromkeys(_KINDS, events.Carried())
        self._read_at: object = None
        self._ended: dict[bool, events.Carried] = {}
        self._lines: dict[str, Charge] = {}  # of open batches, which this run has not joined
        self._in_batches = NOTHING

    def update(self, standings: Standings, own: str, joined: set[str], *, holds_batches: bool) -> None:
        account = self.terms.account
        if (now := (standings.left, {*standings.runs, own}, account.since)) != self._read_at:
            statement = account.statement(without=now[1])
            self._ended = {simulated: statement.billed(simulated=simulated) for simulated in _KINDS}
            self._lines = {line.id: line.worst for line in statement.lines if line.id not in joined}
            self._in_batches, self._read_at = Charge.total(self._lines.values()), now
        for simulated, ledger in self.ledgers.items():
            others, elsewhere = self._ended[simulated], dict[str, Decimal]()
            if holds_batches and not simulated:
                others = others.plus(NOTHING, self._in_batches)
            for peer in (run.of(simulated=simulated) for run_id, run in standings.runs.items() if run_id != own):
                others = others.plus(peer.charge, peer.held, runs=int(peer.is_used))
                for axis, worst in peer.reserved.items():
                    elsewhere[axis] = elsewhere.get(axis, 0) + worst
            ledger.count_others(others.charge, others.held, elsewhere)
            self.others[simulated] = others

    def release(self, line: str) -> None:
        self._in_batches = self._in_batches.minus(self._lines.pop(line, NOTHING))


class Accounts:
    """A run's accounts: its own, and the deployment's. It is what the gate knows as `SharedCaps`."""

    _run: ActiveRun
    _gate: Gate

    def __init__(self, terms: Sequence[AccountCaps], folder: RunFolder, *, simulated: bool) -> None:
        """`simulated` says whether the run's own model is."""
        self._shares, self._folder, self._simulated = [_Share(each) for each in terms], folder, simulated
        files = {share.file.path: share.file for share in self._shares}
        self._files = [files[path] for path in sorted(files)]  # in one order for all runs, so that none deadlock
        self._ledgers = {kind: [share.ledgers[kind] for share in self._shares if share.terms.caps] for kind in _KINDS}
        self._joined: set[str] = set()
        self._in_own_batches = NOTHING
        self._batches_read_at: object = (set(), 0)
        self._in_turn = self._has_peers = False
        self._next_check = 0.0
        self._timer: asyncio.Handle | None = None
        self.holds_batches = True  # but not while the run is finding its own requests in them

    def open(self, run: ActiveRun, gate: Gate) -> None:
        self._run, self._gate = run, gate
        self._noted = events.AccountUpdate(carried=run.state.start.carried, allowance=run.state.start.allowance)
        gate.shared = self
        if gate.ledger and any(share.terms.is_shown for share in self._shares):
            gate.ledger.carry(NOTHING)  # the account's ledgers count that, as it changes
        run.unfinished.add(self._look)
        with self._failing_the_run():
            self._announce()
        with self.turn():
            pass

    def close(self, *, booked: bool) -> None:
        """Leaves the standings. If its bill could not be `booked` it stays, and the next run reads its journal."""
        if self._timer:
            self._timer.cancel()
        for file in self._files:
            with contextlib.closing(file), contextlib.suppress(OSError), file.turn() as standings:
                if booked:
                    standings.runs.pop(self._run.state.start.id, None)
                    standings.left += 1

    def ledgers(self, simulated: bool | None = None) -> Sequence[Ledger]:
        return self._ledgers[self._is_simulated if simulated is None else simulated]

    def release(self, line: str) -> None:
        """Stops holding a line of an open batch, which this run will reserve and bill as its own."""
        self._joined.add(line)
        for share in self._shares:
            share.release(line)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Brings the ledgers up to date for the block, and then tells the other runs what it reserved."""
        if self._in_turn or self._run.state.end:
            yield
            return
        self._in_turn, taken = True, contextlib.ExitStack()
        try:
            standings = {}
            with self._failing_the_run():
                standings = {file.path: taken.enter_context(file.turn()) for file in self._files}
                self._take_in(standings)
            yield
            for each in standings.values():
                each.runs[self._run.state.start.id] = self._standing()
        finally:
            with self._failing_the_run():
                taken.close()
            self._in_turn = False
        if self._timer is None and (self._has_peers or self._run.state.running):
            seconds = _SECONDS_WITH_PEERS if self._has_peers else _SECONDS_ALONE
            self._timer = self._run.loop.call_later(seconds, self._poll)

    @property
    def _is_simulated(self) -> bool:
        """Whether the run's calls are all simulated, so that that is the money to show and to fit limits to."""
        state = self._run.state
        return not state.paid and (state.simulated or self._simulated)

    @contextlib.contextmanager
    def _failing_the_run(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._run.fail(f"the account could not be kept ({error}), so the run stopped before spending more.")

    def _announce(self) -> None:
        """Tells each account that another store keeps where the run is, so that it counts even if it crashes."""
        start, place = self._run.state.start, self._folder.path.parent
        for store in {share.terms.account.store for share in self._shares}:
            if store.path.resolve() != place.resolve():
                book_of(store).add(replace(bills.of_start(start, start.id), store=str(place), read_to=0))

    def _take_in(self, standings: dict[Path, Standings]) -> None:
        state = self._run.state
        if (now := self._run.now()) >= self._next_check:
            self._next_check = now + _SECONDS_BETWEEN_CHECKS
            for file in self._files:
                file.bury_the_dead(standings[file.path], state.start.id)
        for share in self._shares:
            share.update(standings[share.file.path], state.start.id, self._joined, holds_batches=self.holds_batches)
        self._has_peers = any(each.runs.keys() - {state.start.id} for each in standings.values())

    def _standing(self) -> LiveRun:
        def of(simulated: bool) -> Standing:
            standing = Standing(*self._run.state.spending.billed.total(simulated=simulated))
            for share in self._shares:
                standing.reserved |= share.ledgers[simulated].own_reserved()
            return standing

        return LiveRun(str(self._folder.path), of(False), of(True))

    def _own_batches(self) -> Charge:
        """Gives the worst case of this run's requests that a vendor has in batches. They outlast its reservations."""
        state = self._run.state
        out = {name for name, batch in state.vendor_batches.items() if batch.id and batch.stage != "ended"}
        if (now := (out, len(self._joined))) != self._batches_read_at:
            with contextlib.suppress(OSError):  # it is only shown
                lines = [line for line in open_lines(Store(self._folder.path.parent)) if line.batch in out]
                own = (line.worst for line in lines if line.run == state.start.id or line.id in self._joined)
                self._in_own_batches, self._batches_read_at = Charge.total(own), now
        return self._in_own_batches

    def _poll(self) -> None:
        self._timer = None
        self._look()
        self._gate.wake()

    def _look(self) -> None:
        """Takes a turn, and records what the other runs have spent if that has changed."""
        with self.turn():
            update = replace(self._noted, t=-1.0)
        for share in self._shares:
            if share.terms.is_shown:
                ledger, others = share.ledgers[self._is_simulated], share.others[self._is_simulated]
                update.carried = replace(others, agents=update.carried.agents if update.carried else 0)
                update.reserved = {axis: worst for axis, worst in ledger.elsewhere.items() if worst.is_finite()}
            if share.terms.is_allowance and update.allowance:
                update.allowance = replace(
                    update.allowance, used=share.others[False].plus(NOTHING, self._own_batches())
                )
        if update != self._noted:
            self._noted = update
            self._run.record(replace(update))
