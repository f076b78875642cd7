"""`export`: a small store to commit, from which `--replay-only` runs a workflow with no key."""

import math
import shlex
from pathlib import Path

from workflow_magics.api import lookup
from workflow_magics.api.commands.base import Given, Shown, path
from workflow_magics.errors import Refused
from workflow_magics.records.state import RunState
from workflow_magics.records.store import RunFolder, Store
from workflow_magics.records.store import export as exporting
from workflow_magics.runtime.replay import checks
from workflow_magics.spelling import counted


def export(given: Given) -> Shown:
    run = lookup.load(given.words[0], store=given.store)
    folder = _folder(given.words[1])
    store, state = Store(folder.absolute()), run.state
    if state.status == "running":
        raise Refused(f"Run {run.id} is still running. Export it once it has ended.")
    if state.start.dry_run:
        raise Refused(f"Run {run.id} is a dry run, whose answers are made up. Export one that ran.")
    try:
        if not exporting.can_take(store):
            raise Refused(f"{folder} holds other files. Export to a new folder, or to one that holds earlier exports.")
        if store.path.resolve() == run.path.parent.resolve():
            raise Refused(f"Run {run.id} is already in {folder}. Export it to another folder.")
        written = exporting.export(RunFolder(run.path), state, store)
        size = sum(each.stat().st_size for each in written.path.rglob("*") if each.is_file())
    except OSError as error:
        raise Refused(f"Cannot export to {folder}: {error.strerror}.") from None
    statuses, others = state.total.statuses, len(exporting.exported_ids(store)) - 1
    held = [counted(statuses["completed"], "answer")]
    if statuses["failed"]:
        held.append(counted(statuses["failed"], "failure"))
    if state.steps:
        held.append(counted(len(state.steps), "step"))
    lines = [f"Exported run {run.id} to {folder}: {', '.join(held)}, in {math.ceil(size / 1000):,} KB."]
    if others:
        lines.append(f"The folder also holds {counted(others, 'other export')}. Delete any that is outdated.")
    how = f"It has the prompts and answers in full. To replay them: --replay-only --store {shlex.quote(str(folder))}"
    return Shown("\n".join([*lines, *_warnings(state), how]))


def _folder(word: object) -> Path:
    try:
        return path(word)
    except ValueError as error:
        raise Refused(f"The folder to export to comes last, and {error}.") from None


def _warnings(state: RunState) -> list[str]:
    """Says what would stop `--replay-only`, which otherwise only CI would find out."""
    found = []
    if state.status != "completed":
        found.append(f"Warning: the run ended as {state.status}, so a replay stops at the first call that it lacks.")
    asked = 0 if state.start.replay == "fresh" else state.fresh_reasons[checks.ASKED]
    if never := asked + state.fresh_reasons[checks.NOT_IDEMPOTENT]:
        found.append(f"Warning: {counted(never, 'call')} cannot replay, because of fresh=True or idempotent=False.")
    return found
