"""Real money spent today, for the status bar."""

from datetime import datetime
from decimal import Decimal

from workflow_magics.records.listing import Entry
from workflow_magics.spelling import counted
from workflow_magics.views import text


def spend(entries: list[Entry], midnight: datetime) -> dict[str, str]:
    """Gives today's spend, and what it rests on. `midnight` is the reader's own, in UTC."""
    today = [entry for entry in entries if _ran_since(entry, midnight)]
    unsure = sum(entry.status == "damaged" or not entry.real_cost_complete for entry in today)
    made_up = sum(entry.simulated or entry.dry_run for entry in today)
    total = sum((entry.real_cost for entry in today if entry.real_cost), Decimal(0))
    basis = [f"What real models reported in the {counted(len(today), 'run')} that ran in this store since midnight."]
    if unsure:
        basis.append(f"In {counted(unsure, 'run')}, some cost is not recorded or not in yet.")
    if made_up:
        basis.append(f"The made-up cost of {counted(made_up, 'simulated or dry run')} is left out.")
    figure = f"{'at least ' * bool(unsure)}{text.dollars(total)} today"
    return {"figure": figure if total or not unsure else f"today's spend {text.NOT_RECORDED}", "basis": " ".join(basis)}


def _ran_since(entry: Entry, midnight: datetime) -> bool:
    if entry.started_at is None:  # damaged, but its id says when it began
        return entry.id >= f"{midnight:%Y%m%d-%H%M%S}"
    return entry.status == "running" or entry.started_at.timestamp() + entry.elapsed >= midnight.timestamp()
