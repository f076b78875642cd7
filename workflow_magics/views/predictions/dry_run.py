"""What a dry run's figures rest on."""

from workflow_magics.budget.axes import Budget
from workflow_magics.records.replay.history import ASSUMED_OUTPUT_TOKENS
from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views.run import spend

_BASES = {
    "similar": "from recorded calls with similar prompts",
    "other-model": "from another model's calls with similar prompts",
    "other-prompts": "from this model's calls with other prompts",
    "assumed": f"assumed, at up to {ASSUMED_OUTPUT_TOKENS} output tokens each (run a few for real to do better)",
}


def caveats(state: RunState) -> list[str]:
    said = [
        "Nothing was sent or spent, and nothing here will replay. The figures are estimates, and the fresh answers "
        "placeholders. The script's own side effects did happen."
    ]
    if state.bases:
        parts = (f"{counted(calls, 'call')} {_BASES[basis]}" for basis, calls in state.bases.most_common())
        said.append(f"Usage: {'; '.join(parts)}.")
    if state.bases and not state.total.spend.cost_complete and state.end:
        said.append("A model has no known price. For its cost, give --price IN/OUT.")
    for axis, cap in Budget.from_record(state.start.budget).caps.items() if state.end else ():
        if state.charged.on(axis) > cap:
            said.append(f"At that usage, {axis} {spend.amount(axis, cap)} would block the real run.")
    return said
