"""Which phases each phase waits for."""

from workflow_magics.flows.definition.plan import Plan
from workflow_magics.flows.schema import Gate


def waits(plan: Plan) -> dict[str, list[str]]:
    """Its dependencies, and any gate that may yet send one of them back.

    Otherwise timing would decide whether it read the rejected answer or the new one, and a rerun might not replay.
    """
    waiting = {name: list(needs) for name, needs in plan.needs.items()}
    for gate in plan.flow.phases:
        if isinstance(gate, Gate) and gate.on_block == "retry":
            redone, earlier = set(plan.needs[gate.id]), _reached_from(gate.id, waiting)
            for name, needs in plan.needs.items():
                if name not in earlier and not redone.isdisjoint(needs):
                    waiting[name].append(gate.id)
    return waiting


def _reached_from(start: str, links: dict[str, list[str]]) -> set[str]:
    reached, frontier = {start}, [start]
    while frontier:
        new = set(links[frontier.pop()]) - reached
        reached |= new
        frontier += new
    return reached
