"""A store's runs, as a table."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from workflow_magics.records.store.listing import Entry
from workflow_magics.spelling import counted
from workflow_magics.views import templating, text

MAX_RUNS = 100


def status(entry: Entry) -> str:
    return f"blocked by {text.line(entry.stopped_by)}" if entry.status == "blocked" else entry.status


def calls(entry: Entry) -> str:
    if entry.problem:
        return text.line(entry.problem, 120)
    counts = {kind: getattr(entry, kind) for kind in ("fresh", "replayed", "failed", "skipped")}
    return ", ".join(f"{number:,} {kind}" for kind, number in counts.items() if number) or "none"


def cost(entry: Entry) -> str:
    if entry.cost is None:
        return text.NOT_RECORDED
    return f"{'about ' if entry.dry_run else '' if entry.cost_complete else 'at least '}{text.dollars(entry.cost)}"


def basis(entry: Entry) -> str:
    """Says why a run's figures are not a bill, if they are not."""
    return "DRY RUN" if entry.dry_run else "SIMULATED" if entry.simulated else ""


def age(entry: Entry) -> str:
    if entry.started_at is None:
        return ""
    seconds = (datetime.now(UTC) - entry.started_at).total_seconds()
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds // size:,.0f} {unit} ago"
    return "just now"


def size(number: int) -> str:
    """Formats a number of bytes."""
    for least, unit in ((10**9, "GB"), (10**6, "MB")):
        if number >= least * 0.99995:
            return f"{number / least:,.1f} {unit}"
    return f"{number / 1000:.1f} kB"


def table(entries: list[Entry]) -> str:
    rows = [
        (each.id, text.line(each.name, 30), status(each), calls(each), cost(each), age(each), basis(each))
        for each in entries
    ]
    return text.aligned([("Run", "Name", "Status", "Calls", "Cost", "Started", ""), *rows], right=(4, 5))


def plain(entries: list[Entry], store: Path, most: int | None = MAX_RUNS, notes: Sequence[str] = ()) -> str:
    shown = _latest(entries, most)
    caption = _caption(entries, shown, store, notes)
    return f"{table(shown)}\n{caption}" if shown else caption


def html(entries: list[Entry], store: Path, most: int | None = MAX_RUNS, notes: Sequence[str] = ()) -> str:
    shown = _latest(entries, most)
    helpers = {"status": status, "calls": calls, "cost": cost, "basis": basis, "age": age}
    return templating.render("runs.html", entries=shown, caption=_caption(entries, shown, store, notes), **helpers)


def _latest(entries: list[Entry], most: int | None) -> list[Entry]:
    """Gives the latest runs, and any earlier one that needs attention."""
    first = 0 if most is None else len(entries) - most
    return [each for number, each in enumerate(entries) if number >= first or each.status in ("running", "damaged")]


def _caption(entries: list[Entry], shown: list[Entry], store: Path, notes: Sequence[str]) -> str:
    where = text.printable(store.name)  # a notebook is shared, and need not say where on the disk it was
    count = f"{counted(len(entries), 'run')} in {where}." if entries else f"There is no run in {where} yet."
    if len(shown) < len(entries):
        count = f"{len(shown):,} of {len(entries):,} runs in {where}. For the earlier ones, add --all."
    return " ".join([count, *notes])
