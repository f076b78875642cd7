"""A store's runs, as a table."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

from workflow_magics.analysis.listing import Listed, Listing
from workflow_magics.records.store.listing import Entry
from workflow_magics.spelling import counted
from workflow_magics.views import spend_table, templating, text
from workflow_magics.views.run import failures

MAX_RUNS = 100


def status(entry: Entry) -> str:
    ending = f"blocked by {text.line(entry.stopped_by)}" if entry.status == "blocked" else entry.status
    return f"{ending}, {failed}" if (failed := _failures(entry)) else ending


def look(entry: Entry) -> str:
    """Gives a run's mark. It is green only if nothing went wrong."""
    if entry.problem:
        return "error"
    return "warning" if entry.status == "completed" and _failures(entry) else entry.status


def calls(entry: Entry) -> str:
    """Counts a run's calls, less the failures that its status names. An ended run's fresh calls are its answers."""
    if entry.problem:
        return text.line(entry.problem, 120)
    counts = {kind: getattr(entry, kind) for kind in ("fresh", "replayed", "failed", "skipped", "cancelled")}
    if entry.status == "running":
        counts = {"started": counts.pop("fresh")} | counts
    elif entry.answered is not None:
        counts["fresh"] = entry.answered
    if _failures(entry) and any(number for kind, number in counts.items() if kind != "failed"):
        del counts["failed"]
    return ", ".join(f"{number:,} {kind}" for kind, number in counts.items() if number) or "none"


def _failures(entry: Entry) -> str:
    if entry.status in ("running", "error"):
        return ""
    return failures.in_words(entry.failed, entry.all_calls, entry.raised)


def cost(run: Listed) -> str:
    """Gives what a run was billed. Only one that made no real request shows an estimate, or simulated money."""
    entry = run.entry
    if run.billed:
        return spend_table.billed(run.billed)
    if not (entry.dry_run or entry.simulated or entry.problem):
        return text.dollars(Decimal(0))
    if entry.cost is None:
        return text.NOT_RECORDED
    return f"{'about ' if entry.dry_run else '' if entry.cost_complete else 'at least '}{text.dollars(entry.cost)}"


def basis(run: Listed) -> str:
    """Says why a run's figures are not a bill, if they are not."""
    if run.entry.dry_run:
        return "DRY RUN"
    return "SIMULATED" if run.entry.simulated and not run.billed else ""


def held(run: Listed) -> str:
    return spend_table.held(run.billed) if run.billed else ""


def in_batch(run: Listed) -> str:
    """Says what a run that has ended still has in a batch."""
    if not run.uncollected or run.entry.status == "running":
        return ""
    return f"{counted(run.uncollected, 'request')} in a batch, not collected yet"


def remark(run: Listed) -> str:
    return basis(run) or held(run)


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


def table(runs: Iterable[Listed]) -> str:
    rows = [("Run", "Name", "Status", "Calls", "Cost", "Started", "")]
    for run in runs:
        entry = run.entry
        rows.append(
            (entry.id, text.line(entry.name, 30), status(entry), calls(entry), cost(run), age(entry), remark(run))
        )
    return text.aligned(rows, right=(4, 5))


def plain(listing: Listing, store: Path, most: int | None = MAX_RUNS, notes: Sequence[str] = ()) -> str:
    shown = _latest(listing.runs, most)
    caption = _caption(listing, shown, store, notes)
    return f"{table(shown)}\n{caption}" if shown else caption


def html(listing: Listing, store: Path, most: int | None = MAX_RUNS, notes: Sequence[str] = ()) -> str:
    shown = _latest(listing.runs, most)
    helpers = {"status": status, "look": look, "calls": calls, "cost": cost, "remark": remark, "age": age}
    return templating.render("runs.html", runs=shown, caption=_caption(listing, shown, store, notes), **helpers)


def _latest(runs: list[Listed], most: int | None) -> list[Listed]:
    """Gives the latest runs, and any earlier one that needs attention."""
    first = 0 if most is None else len(runs) - most
    return [run for number, run in enumerate(runs) if number >= first or run.entry.status in ("running", "damaged")]


def _caption(listing: Listing, shown: list[Listed], store: Path, notes: Sequence[str]) -> str:
    where = text.printable(store.name)  # a notebook is shared, and need not say where on the disk it was
    every = len(listing.runs)
    count = f"{counted(every, 'run')} in {where}." if every else f"There is no run in {where} yet."
    if len(shown) < every:
        count = f"{len(shown):,} of {every:,} runs in {where}. For the earlier ones, add --all."
    return " ".join([count, *_bill(listing), *notes])


def _bill(listing: Listing) -> Iterator[str]:
    total = listing.total
    if total.usd and listing.unlisted:
        rest = f"{text.dollars(listing.unlisted)} was for runs that are pruned or elsewhere"
        yield f"Real models billed {spend_table.billed(total)} in all, of which {rest}."
    elif total.usd:
        yield f"Real models billed {spend_table.billed(total)} in all."
    if total.held:
        yield f"{text.dollars(total.held)} is held for what may still be billed."
