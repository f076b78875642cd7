"""The `show` command: a run's calls, on screen or exported to a file."""

import os
from collections.abc import Callable
from pathlib import Path

from workflow_magics.api import lookup
from workflow_magics.api.commands.base import Given, Shown, path
from workflow_magics.api.handle import Run
from workflow_magics.budget.quantities import parse_count
from workflow_magics.errors import Refused
from workflow_magics.spelling import counted
from workflow_magics.views import explorer, render, text
from workflow_magics.views.explorer import calls

_EXPORT_ROOM = 40_000_000


def show(given: Given) -> Shown:
    number = given.value("--call", lambda value: parse_count(value, minimum=0))
    targets = {flag: target for flag in _EXPORTS if (target := _target(given, flag))}
    if len({os.path.realpath(target) for target in targets.values()}) < len(targets):
        raise Refused(f"--html and --csv both name {targets['--csv']}. Give each a file of its own.")
    run = lookup.load(*given.words, store=given.store)
    if number is not None and number >= len(run.state.calls):
        raise Refused(
            f"Run {run.id} has {counted(len(run.state.calls), 'call')}, numbered from 0, so no call {number}."
        )
    said = [_export(run, target, _EXPORTS[flag]) for flag, target in targets.items()]
    if number is not None:
        said.append(calls.details(run.state, number, run.elapsed))
    if said:
        return Shown("\n".join(said))
    table = [calls.table(run.state, given.most(calls.MAX_CALLS))] if run.state.calls else []
    return Shown("\n\n".join([render.plain(run.state, run.elapsed), *table]), run=run)


def _target(given: Given, flag: str) -> Path | None:
    target, suffix = given.value(flag, path), flag.replace("--", ".")
    if target and target.suffix.lower() != suffix and target.exists():
        raise Refused(f"{flag} will not write over {target}. Name a new file, or one that ends in {suffix}.")
    return target


def _export(run: Run, target: Path, content: Callable[[Run], str]) -> str:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content(run), encoding="utf-8", newline="")
    except OSError as error:
        raise Refused(f"Cannot write {target}: {error.strerror}. Choose another file.") from None
    return f"Wrote run {run.id} to {text.printable(str(target))}."


def _as_page(run: Run) -> str:
    return explorer.page(run.state, run.elapsed, most=len(run.state.calls), room=_EXPORT_ROOM, folder=run.path)


def _as_csv(run: Run) -> str:
    return "\ufeff" + calls.as_csv(run.state)  # without the mark, Excel does not read it as UTF-8


_EXPORTS = {"--html": _as_page, "--csv": _as_csv}
