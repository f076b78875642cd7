"""What a pilot run did after a fan-out, which says what is to come after the same fan-out at full size."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator

from workflow_magics.budget.usage import Charge
from workflow_magics.records import events, listing
from workflow_magics.records.call import Call
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.state import RunState
from workflow_magics.records.state.work import FAN_OUTS
from workflow_magics.records.store import RunFolder, Store

# A journal is read on the run's loop, so only a small one is.
_MOST_CALLS, _MOST_BYTES = 500, 4_000_000
_LATEST_RUNS, _MOST_READ = 10, 3
_MOST_STAGES = 20
_FIXED_SIZE = 5  # a `parallel` this small is taken to be written out, and not to grow with the job


def expected_after(kind: str, size: int, run: RunFolder) -> list[events.Expected]:
    """Gives the calls that followed those of `kind` in the latest pilot, scaled to a fan-out of `size`."""
    with contextlib.suppress(OSError, UnicodeError, UnreadableJournal):
        for _, folder in zip(range(_MOST_READ), _small_runs(Store(run.path.parent)), strict=False):
            pilot = folder.read()
            first = next((call for call in pilot.calls if call.kind == kind), None)
            if first and (fan_out := _fan_out(pilot, first)):
                stages = _stages(pilot, first, fan_out.size, size)
                then, now = (" ".join(each.script.read_text(encoding="utf-8").split()) for each in (folder, run))
                return [stage for stage in stages if not _was_edited_out(stage, then, now)][:_MOST_STAGES]
    return []


def _small_runs(store: Store) -> Iterator[RunFolder]:
    for folder in map(store.folder, reversed(store.run_ids()[-_LATEST_RUNS:])):
        entry = listing.from_result(folder)
        completed = entry and entry.status == "completed" and not entry.dry_run
        if entry and completed and entry.fresh + entry.replayed <= _MOST_CALLS:
            yield from [folder] * (folder.journal.stat().st_size <= _MOST_BYTES)


def _fan_out(state: RunState, call: Call) -> events.GroupStart | None:
    around = (state.groups[group] for group in call.queued.place[::2])
    return next((group for group in around if group.kind in FAN_OUTS), None)


def _stages(pilot: RunState, first: Call, pilot_size: int, size: int) -> Iterator[events.Expected]:
    by_site: dict[tuple[str, ...], list[Call]] = defaultdict(list)
    for call in pilot.calls[first.queued.call :]:
        by_site[pilot.kinds[call.kind].start.site].append(call)
    for site, calls in list(by_site.items())[1:]:
        group = _fan_out(pilot, calls[0])
        grows = group and (group.kind != "parallel" or group.size == pilot_size or group.size > _FIXED_SIZE)
        paid = [call.as_original(pilot.start.id) for call in calls]
        usd, tokens = Charge.of(usage for each in paid for usage in each.usage)
        yield events.Expected(
            run=pilot.start.id,
            site=site,
            calls=round(len(calls) * (size / pilot_size if grows else 1)),
            usd=float(usd) / len(calls),
            tokens=float(tokens) / len(calls),
            seconds=sum(each.seconds for each in paid) / len(calls),
        )


def _was_edited_out(stage: events.Expected, then: str, now: str) -> bool:
    written = (" ".join(name.split()).partition(" #")[0] for name in stage.site)
    return any(name in then and name not in now for name in written)
