"""A recorded flow's phases, each of which waits for those that it depends on."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from workflow_magics.analysis.playback.outline import Block, FanOut, Outcome
from workflow_magics.flows.runner import UNMET, UPSTREAM
from workflow_magics.flows.schema import Retry
from workflow_magics.records.journal.events import FlowStart
from workflow_magics.runtime.branches.branch import enter
from workflow_magics.runtime.branches.context import adjusted, call_context
from workflow_magics.runtime.primitives.group import Group


class Flow:
    """Plays a recorded flow; conditions and gates decide as they did. `play_block` takes a block and its start."""

    def __init__(self, fan: FanOut, start: FlowStart, play_block: Callable[[Block, float], Awaitable[Outcome]]) -> None:
        self._fan, self._start, self._play_block = fan, start, play_block
        self._phases: list[dict[str, Any]] = start.definition["phases"]
        self._ended = {phase["id"]: asyncio.Event() for phase in self._phases}
        self._undone: dict[str, None] = {}  # done on record, but not now

    async def play(self) -> Outcome:
        parent = await enter("A flow")
        await Group(parent, "flow", len(self._phases), self._in_turn).run()
        if self._undone and not self._start.prefix:
            parent.run.fail(f"phase {next(iter(self._undone))} would fail")
        return Outcome(not self._undone, bool(self._undone))

    async def _in_turn(self, index: int) -> None:
        phase = self._phases[index]
        name, needs = phase["id"], self._start.needs[phase["id"]]
        waits = self._start.waits.get(name, needs)
        try:
            for each in waits:
                await self._ended[each].wait()
            if (await enter("A flow")).stopping:
                return
            undone = [each in self._undone for each in needs]
            if any(undone) and (all(undone) or phase.get("join") != "any"):
                self._undone[name] = None
            else:
                endings = self._fan.endings
                await self._perform(index, max([self._fan.start, *(endings[w].t for w in waits if w in endings)]))
        finally:
            self._ended[name].set()

    async def _perform(self, index: int, began: float) -> None:
        phase, recorded = self._phases[index], self._fan.branches.get(index)
        ending = self._fan.endings.get(phase["id"])
        stopped = ending is None or (ending.status == "skipped" and not str(ending.error).startswith((UNMET, UPSTREAM)))
        block = Block("branch", began, ending.t if ending else began, recorded.steps if recorded else {}, stopped)
        retry = Retry.model_validate(phase["retry"]) if phase.get("retry") else None
        with adjusted(retry=(lambda end: retry.pause(end.attempt)) if retry else call_context().retry):
            outcome = await self._play_block(block, began)
        if outcome.lost and not phase.get("optional"):
            self._undone[phase["id"]] = None
        elif ending and ending.blocked and (outcome.answers or not block.steps):
            (await enter("A flow")).run.block(phase["type"], ending.error)
