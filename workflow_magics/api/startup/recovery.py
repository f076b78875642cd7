"""`--recover`: only the same launch may go on from an earlier run."""

import itertools
import re

from workflow_magics.api import lookup
from workflow_magics.errors import Refused
from workflow_magics.records.journal.events import RunStart
from workflow_magics.records.journal.keys import REMOVED, Keys
from workflow_magics.records.store import RunFolder, Store
from workflow_magics.views import text


def first_of_chain(name: str, store: Store, script: str, new: RunStart, keys: Keys) -> str:
    """Gives the id of the run that began what this one recovers. Refuses, naming each difference."""
    earlier = lookup.load(name, store=store.path)
    start = earlier.state.start
    if earlier.path.parent != store.path:
        raise Refused(f"Run {earlier.id} is in another store. Add --store {earlier.path.parent}.")
    if start.dry_run:
        raise Refused(f"Run {earlier.id} was a dry run, so it has nothing to recover. Drop --recover.")
    old_args, args = keys.redact(start.args), keys.redact(new.args)  # a record may or may not hold a key
    differences = [
        *_script_difference(RunFolder(earlier.path), script, keys),
        *([f"args were {text.line(old_args)}, and are now {text.line(args)}"] if old_args != args else []),
        *(
            f"the budget's {axis} was {start.budget.get(axis)}, and is now {value}"
            for axis, value in new.budget.items()
            if start.budget.get(axis) != value
        ),
    ]
    if differences:
        raise Refused(
            f"--recover needs the script, args and budget of run {earlier.id}, but {'; '.join(differences)}. "
            "Put that back, or drop --recover: finished answers replay without it."
        )
    return start.recovers or start.id


def _script_difference(folder: RunFolder, script: str, keys: Keys) -> list[str]:
    try:
        before = folder.script.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        return [f"its script cannot be read ({error})"]
    old, new = (keys.redact(each).removeprefix("\ufeff").strip().splitlines() for each in (before, script))
    for number, (was, now) in enumerate(itertools.zip_longest(old, new, fillvalue="\n"), 1):
        # A key that the earlier run learnt as it went is not known yet, so anything may stand in its place.
        if was != now and not re.fullmatch(".+".join(map(re.escape, was.split(REMOVED))), now):
            return [f"the script differs from line {number}"]
    return []
