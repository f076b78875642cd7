"""The `whatif` command: a recorded run under the budget that is asked for, or else under a few others."""

from workflow_magics.analysis.what_if import alternatives, predict, wider, with_range
from workflow_magics.api import flags, lookup
from workflow_magics.api.commands.parsing import Given, Shown
from workflow_magics.api.interruptible import interruptibly
from workflow_magics.api.what_if import terms
from workflow_magics.errors import Refused
from workflow_magics.views.predictions import what_if as view


def what_if(given: Given, usage: str) -> Shown:
    asked, names = flags.unchecked(given.words)
    if len(names) > 1:
        raise Refused(f"That is too many runs. Usage: {given.door} {usage}")
    run = lookup.load(*names, store=given.store)
    state, own = run.state, terms(run.state, run.path, asked, flags.flag)

    def played() -> Shown:
        chosen, others = (own, []) if asked else (wider(own), alternatives(state, own))
        prediction = with_range(next((each for each in others if each.terms == chosen), None) or predict(state, chosen))
        table = view.table_html(others) if others else None
        return Shown(view.plain(state, others or [prediction]), table, prediction=prediction)

    return interruptibly(played)
