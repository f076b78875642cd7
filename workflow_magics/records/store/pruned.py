"""What recently pruned runs cost, so that deleting a run does not take it out of today's spend. No text is kept."""

import contextlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import TypeAdapter

from workflow_magics.records.store import Store, replace_text
from workflow_magics.records.store.listing import Entry

KEPT_FOR = timedelta(days=2)  # which covers today in every time zone


def remember(store: Store, entries: list[Entry]) -> None:
    oldest = datetime.now(UTC) - KEPT_FOR
    kept = [
        replace(entry, name="", path=Path(), problem=None)
        for entry in [*recent(store), *entries]
        if entry.started_at and entry.started_at + timedelta(seconds=entry.elapsed) > oldest
    ]
    replace_text(_file(store), TypeAdapter(list[Entry]).dump_json(kept).decode())


def recent(store: Store) -> list[Entry]:
    with contextlib.suppress(OSError, ValueError):
        if (file := _file(store)).is_file() and not file.is_symlink():
            return TypeAdapter(list[Entry]).validate_json(file.read_bytes())
    return []


def _file(store: Store) -> Path:
    return store.path / ".pruned.json"
