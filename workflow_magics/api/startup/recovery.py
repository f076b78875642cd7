"""`--recover`: only the same launch may go on from an earlier run."""

import difflib
from collections.abc import Mapping
from typing import Any

from workflow_magics.api import lookup
from workflow_magics.errors import Refused
from workflow_magics.records.store import RunFolder, Store
from workflow_magics.views import text


def first_of_chain(name: str, store: Store, script: str, args: Any, budget: Mapping[str, object]) -> str:
    """The id of the run that began what this one recovers. Refuses, naming each difference."""
    earlier = lookup.load(name, store=store.path)
    start = earlier.state.start
    if earlier.path.parent != store.path:
        raise Refused(f"Run {earlier.id} is in another store. Add --store {earlier.path.parent}.")
    if start.dry_run:
        raise Refused(f"Run {earlier.id} was a dry run, so it has nothing to recover. Drop --recover.")
    differences = [
        *_script_difference(RunFolder(earlier.path), script),
        *([f"args were {text.line(start.args)}, and are now {text.line(args)}"] if start.args != args else []),
        *(
            f"the budget's {axis} was {start.budget.get(axis)}, and is now {value}"
            for axis, value in budget.items()
            if start.budget.get(axis) != value
        ),
    ]
    if differences:
        raise Refused(
            f"--recover needs the script, args and budget of run {earlier.id}, but {'; '.join(differences)}. "
            "Put that back, or drop --recover: finished answers replay without it."
        )
    return start.recovers or start.id


def _script_difference(folder: RunFolder, script: str) -> list[str]:
    try:
        before = folder.script.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        return [f"its script cannot be read ({error})"]
    old, new = (each.removeprefix("\ufeff").strip().splitlines() for each in (before, script))
    changes = [change for change in difflib.SequenceMatcher(None, old, new).get_opcodes() if change[0] != "equal"]
    return [f"the script differs from line {change[3] + 1}" for change in changes[:1]]
