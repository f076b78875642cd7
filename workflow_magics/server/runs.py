"""The answers about runs, in the views' own words. They read the disk, so the routes call them in a thread."""

from datetime import UTC, datetime
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.listing import Entry
from workflow_magics.records.store import Store
from workflow_magics.server import today
from workflow_magics.server.places import Root
from workflow_magics.server.watch import Seen, watch
from workflow_magics.views import explorer, runs, text

CALLS_WHILE_LIVE = 2000
STOPPED = "Stop was pressed in the runs panel"


def listed(root: Root, folder: str, words: str, most: int, midnight: datetime) -> dict[str, Any]:
    """Lists a store's runs. The filter narrows the rows, and never the totals."""
    store = root.store(folder)
    found = watch(root, store).runs()
    wanted = words.casefold().split()
    matching = [seen for seen in found if all(word in _searched(seen.entry) for word in wanted)]
    matching.sort(key=lambda seen: seen.entry.status != "running")  # so that Stop is never pages away
    return {
        "store": root.name(store),
        "total": len(found),
        "matching": len(matching),
        "rows": [_row(seen) for seen in matching[:most]],
        "live": sum(seen.entry.status == "running" for seen in found),
        "children": sum(seen.children for seen in found),
        "today": today.spend([seen.entry for seen in found], midnight),
    }


def page(root: Root, folder: str, run_id: str) -> dict[str, Any]:
    run = root.run(folder, run_id)
    try:
        with watch(root, Store(run.path.parent)).state(run) as state:
            if live := state.status == "running":
                age = datetime.now(UTC) - datetime.fromisoformat(state.start.started_at)
                html = explorer.page(state, max(state.t, age.total_seconds()), most=CALLS_WHILE_LIVE)
            else:
                html = explorer.page(state)
            return {"name": text.line(state.start.meta["name"], 60), "live": live, "page": html}
    except UnreadableJournal as error:
        raise Refused(f"Run {run_id} cannot be read: {error}.") from None


def stop(root: Root, folder: str, run_id: str) -> dict[str, Any]:
    run = root.run(folder, run_id)
    if live := run.is_live():
        run.request_cancel(STOPPED)
    return {"live": live}


def _row(seen: Seen) -> dict[str, Any]:
    entry = seen.entry
    return {
        "id": entry.id,
        "name": text.line(entry.name, 60) or entry.id,
        "status": entry.status,
        "ending": runs.status(entry),
        "started_at": entry.started_at and entry.started_at.isoformat(),
        "calls": "no calls" if (calls := runs.calls(entry)) == "none" else calls,
        "spend": f"{'cost ' * (entry.cost is None)}{runs.cost(entry)}",
        "badge": runs.basis(entry),
    }


def _searched(entry: Entry) -> str:
    return f"{entry.id} {entry.name} {runs.status(entry)} {runs.basis(entry)}".casefold()
