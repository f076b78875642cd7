"""Real money spent today, for the status bar."""

import contextlib
import functools
import itertools
from datetime import datetime
from decimal import Decimal
from pathlib import Path

from workflow_magics.records import journal
from workflow_magics.records.state import fold
from workflow_magics.records.store import RunFolder
from workflow_magics.records.store.listing import Entry
from workflow_magics.spelling import counted
from workflow_magics.views import text


def spend(entries: list[Entry], pruned: list[Entry], midnight: datetime) -> dict[str, str | int]:
    """Gives today's spend, and what it rests on. `midnight` is the reader's own, in UTC."""
    present = {entry.id for entry in entries}
    gone = [entry for entry in pruned if entry.id not in present and _ran_since(entry, midnight)]
    today = [entry for entry in entries if _ran_since(entry, midnight)] + gone
    costs = [_cost_since(entry, midnight, has_journal=entry.id in present) for entry in today]
    unsure = sum(cost is None or not entry.real_cost_complete for entry, cost in zip(today, costs, strict=True))
    made_up = sum(entry.simulated or entry.dry_run for entry in today)
    total = sum(filter(None, costs), Decimal(0))
    basis = [f"What real models reported since midnight, in {counted(len(today), 'run')} here."]
    if gone:
        basis.append(f"That includes {counted(len(gone), 'pruned run')}.")
    if unsure:
        basis.append(f"In {counted(unsure, 'run')}, some cost is not recorded or not in yet.")
    if made_up:
        basis.append(f"The made-up cost of {counted(made_up, 'simulated or dry run')} is left out.")
    figure = f"{'at least ' if unsure else ''}{text.dollars(total)} today"
    return {
        "figure": figure if total or not unsure else f"today's spend {text.NOT_RECORDED}",
        "basis": " ".join(basis),
        "runs": len(today),
    }


def _ran_since(entry: Entry, midnight: datetime) -> bool:
    if entry.started_at is None:  # damaged, but its id says when it began
        return entry.id >= f"{midnight:%Y%m%d-%H%M%S}"
    return entry.status == "running" or entry.started_at.timestamp() + entry.elapsed >= midnight.timestamp()


def _cost_since(entry: Entry, midnight: datetime, *, has_journal: bool) -> Decimal | None:
    """Gives the part of a run's cost that was billed after midnight, or `None` if that cannot be told."""
    if entry.started_at is None:
        return None
    if not entry.real_cost or entry.started_at >= midnight:
        return entry.real_cost or Decimal(0)
    if has_journal:
        with contextlib.suppress(OSError, LookupError, journal.UnreadableJournal):
            return entry.real_cost - _cost_until(entry.path, (midnight - entry.started_at).total_seconds())
    return None


@functools.lru_cache(64)
def _cost_until(run: Path, seconds: float) -> Decimal:
    folder = RunFolder(run)
    state = fold.begin(folder.start())
    for event in itertools.takewhile(lambda event: event.t < seconds, journal.read(folder.journal)):
        fold.apply(state, event)
    return state.real.cost or Decimal(0)
