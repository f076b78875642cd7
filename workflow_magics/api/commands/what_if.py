"""The `whatif` command: a recorded run under the budget that is asked for, or else under a few others."""

from workflow_magics.analysis.what_if import alternatives, predict, wider, with_range
from workflow_magics.api import flags, lookup
from workflow_magics.api.commands.base import Given, Shown
from workflow_magics.api.interruptible import interruptibly
from workflow_magics.api.what_if import terms
from workflow_magics.views.predictions import what_if as view


def what_if(given: Given) -> Shown:
    asked = {flag: value for flag, value in given.flags.items() if flag != "--store"}
    run = lookup.load(*given.words, store=given.store)
    state, own = run.state, terms(run.state, run.path, asked, flags.flag)

    def played() -> Shown:
        chosen, others = (own, []) if asked else (wider(own), alternatives(state, own))
        prediction = with_range(next((each for each in others if each.terms == chosen), None) or predict(state, chosen))
        table = view.table_html(others) if others else None
        return Shown(view.plain(state, others or [prediction]), table, prediction=prediction)

    return interruptibly(played)
