"""Deleting runs, once the person has been told which paid answers go with them."""

import contextlib
import itertools
import shutil
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

from workflow_magics.analysis.losses import losses
from workflow_magics.analysis.superseded import superseded
from workflow_magics.api import lookup
from workflow_magics.api.commands.base import Given, Shown
from workflow_magics.api.options import deployment
from workflow_magics.budget.quantities import parse_age, parse_count
from workflow_magics.errors import Refused
from workflow_magics.records.index import Index
from workflow_magics.records.store import RunFolder, Store, batches, files, listing, sizes
from workflow_magics.records.store.spend.book import book_of, forget_batch
from workflow_magics.spelling import counted
from workflow_magics.views import losses as losses_view
from workflow_magics.views import runs, templating

_MAX_RUNS = 20


def prune(given: Given) -> Shown:
    store, confirmed = deployment.store(given.store), "--yes" in given.flags
    ids, kept, outstanding = _chosen(given, store), list[str](), batches.outstanding(store)
    if "--superseded" in given.flags:
        holding = {batch.run for batch, unused in outstanding if unused}
        ids = sorted(superseded(store).intersection(ids) - holding)
    # The requests in a batch may rest on answers that only its run holds, so the next run needs both to join it.
    waiting = sorted({batch.run for batch, _ in outstanding if not batch.ended}.intersection(ids))
    kept += [f"Run {run_id} has a batch with the vendor, so it stays." for run_id in waiting]
    ids = [run_id for run_id in ids if run_id not in waiting]
    chosen = [listing.entry(store.folder(run_id)) for run_id in ids]
    kept += [f"Run {entry.id} is running, so it stays." for entry in chosen if _is_live(entry)]
    going = [entry for entry in chosen if not _is_live(entry)]
    if not going:
        return Shown("\n".join([*kept, "There is nothing to prune."]))
    lost = losses(store, going_ids := {entry.id for entry in going})
    collected = {batch.name: unused for batch, unused in outstanding if batch.run in going_ids}
    lost.collected = sum(collected.values())
    listed = going[: given.most(_MAX_RUNS)]
    spare = files.unused(store.path, set(store.run_ids()) - going_ids)
    size = runs.size(_freed(store, going, spare))
    with_files = f" and {counted(len(spare), 'stored file')}" if spare else ""
    lines = [
        f"{'Deleted' if confirmed else 'This would delete'} {counted(len(going), 'run')}{with_files} ({size}):",
        runs.table(lookup.with_bills(listed, store).runs),
    ]
    if len(listed) < len(going):
        lines.append(f"and {len(going) - len(listed):,} more.")
    lines += ["", losses_view.plain(lost, deleted=confirmed, most=given.most(losses_view.MAX_ANSWERS))]
    if any(entry.problem for entry in going):
        lines.append("Of a damaged run, only what can still be read is counted.")
    outcome = _delete(store, going, list(collected)) if confirmed else "Nothing was deleted. To go ahead, add --yes."
    said = "\n".join([*lines, *kept, outcome])
    return Shown(said, templating.render("lines.html", lines=said.split("\n")))


def _freed(store: Store, going: list[listing.Entry], spare: list[Path]) -> int:
    """Gives the bytes that go with these runs, which leaves out the files that other runs use too."""
    pool = set((store.path / files.POOL).glob("*"))
    return sizes.of_paths([*pool, *(entry.path for entry in going)]) - sizes.of_paths(pool.difference(spare))


def _chosen(given: Given, store: Store) -> list[str]:
    """Gives the ids of the runs that meet every condition."""
    keep = given.value("--keep", lambda value: parse_count(value, minimum=0)) or 0
    age = given.value("--older-than", parse_age)
    present = store.run_ids()
    named = {lookup.find(name, given.store).path.resolve(): name for name in given.words}
    ids = {store.folder(run_id).path.resolve(): run_id for run_id in present}
    if outside := [path for path in named if path not in ids]:
        raise Refused(f"{outside[0]} is not in the store {store.path}. For another folder, give --store.")
    wanted = {ids[path] for path in named} or set(present)
    before = f"{datetime.now(UTC) - age:%Y%m%d-%H%M%S}~" if age else "~"  # an id begins with its run's start
    return sorted(run_id for run_id in wanted - _newest(store, keep) if run_id < before)


def _newest(store: Store, keep: int) -> set[str]:
    """Gives the newest runs, and the newest that hold real answers, so that a dry run does not displace a paid one."""
    latest = store.run_ids()[::-1]
    paid = (run_id for run_id in latest if _has_real_answers(listing.entry(store.folder(run_id))))
    return {*latest[:keep], *itertools.islice(paid, keep)}


def _has_real_answers(entry: listing.Entry) -> bool:
    made_up = entry.dry_run or (entry.simulated and not entry.real_cost)
    return not made_up and entry.fresh + entry.replayed > entry.failed


def _is_live(entry: listing.Entry) -> bool:
    """Whether it may be live. A run that has just begun reads as damaged, and one writing its report as ended."""
    return entry.status == "running" or RunFolder(entry.path).is_live()


def _delete(store: Store, going: list[listing.Entry], their_batches: list[str]) -> str:
    with contextlib.suppress(OSError):  # a full disk must not keep runs from being deleted
        book_of(store).keep_for_good(entry.id for entry in going)
    for name in their_batches:
        forget_batch(store, name)
    for done, entry in enumerate(going):
        try:
            if entry.path.is_symlink() or entry.path.is_file():
                entry.path.unlink()
            else:
                shutil.rmtree(entry.path)
        except OSError as error:
            _scrub(store)
            raise Refused(f"Deleted {counted(done, 'run')}, but cannot delete {entry.id}: {error.strerror}.") from None
    for path in files.unused(store.path, store.run_ids()):  # asked again, since a live run may have taken one up
        path.unlink(missing_ok=True)
    if _scrub(store):
        return "Their text is gone from the replay index too."
    return f"Their text may still be in {store.index}*, which is busy. Delete those files once no run is live."


def _scrub(store: Store) -> bool:
    try:
        with contextlib.closing(Index(store)) as index:
            return index.scrub()
    except (OSError, sqlite3.Error):
        return False
