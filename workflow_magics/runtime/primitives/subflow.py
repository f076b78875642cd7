"""`wf.subflow`: a part of a run with limits of its own, which can only tighten the run's."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from workflow_magics.budget.axes import AXES, MAX_SAFE_INTEGER, Budget
from workflow_magics.budget.ledger import Stop
from workflow_magics.budget.quantities import parse_count, parse_dollars
from workflow_magics.errors import Refused
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches.branch import enter
from workflow_magics.runtime.branches.context import CALL_CONTEXT, call_context
from workflow_magics.spelling import did_you_mean

_OPTIONS = ("max_usd", "max_tokens", "concurrency")


class Subflow:
    """Part of a run, under tighter limits. Its own cap ends its block as a run's ends the script; the run goes on."""

    def __init__(self, title: object, axes: Mapping[str, Any], allowed: tuple[str, ...] = tuple(AXES)) -> None:
        self.title = str(title).strip()
        self._axes, self._allowed = axes, allowed
        self._stop = Stop()
        self._entered = False

    @property
    def blocked(self) -> bool:
        return self._stop.axis is not None

    @property
    def stopped_by(self) -> str | None:
        return self._stop.axis

    @property
    def reason(self) -> str | None:
        return self._stop.reason or (self._stop.message if self.blocked else None)

    def __enter__(self) -> None:
        raise Refused("Write `async with wf.subflow(…)`, not `with`.")

    def __exit__(self, *_: object) -> None:
        """Does nothing. Python looks for it before it calls `__enter__`."""

    async def __aenter__(self) -> "Subflow":
        branch = await enter("wf.subflow()")
        try:
            axes = self._checked_axes()
        except Refused as error:
            await branch.fault(f"wf.subflow() {error}")
        run, around = branch.run, call_context()
        self._entered, self._run, self._number = True, run, len(run.state.subflows)
        run.record(
            events.SubflowStart(
                subflow=self._number,
                outer=around.subflow,
                place=branch.place,
                title=self.title,
                budget={AXES[name]: float(value) if name == "max_usd" else value for name, value in axes.items()},
            )
        )
        own = Budget(**{"concurrency": MAX_SAFE_INTEGER, **axes})
        gate = around.gate.inside(own, self._stopped)
        self._token = CALL_CONTEXT.set(
            replace(around, gate=gate, budget=around.budget.tightened(axes), subflow=self._number)
        )
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        run, task = self._run, asyncio.current_task()
        CALL_CONTEXT.reset(self._token)
        run.record(events.SubflowEnd(subflow=self._number))
        from_outside = run.aborted or (task is not None and task.cancelling() > 0)
        return self.blocked and isinstance(error, asyncio.CancelledError) and not from_outside

    def _checked_axes(self) -> dict[str, Any]:
        if self._entered:
            raise Refused("can be entered only once. Call wf.subflow(…) again for another block.")
        axes: dict[str, Any] = {}
        for name, value in self._axes.items():
            if name not in self._allowed:
                hint = did_you_mean(name, self._allowed) or f" It takes: {', '.join(self._allowed)}."
                raise Refused(f"has no option {name}.{hint}")
            parse: Callable[[object], object] = parse_dollars if name == "max_usd" else parse_count
            try:
                if value is not None:
                    axes[name] = parse(value)
            except ValueError as error:
                raise Refused(f"{name} {error}.") from None
        return axes

    def _stopped(self, stop: Stop) -> None:
        self._stop = stop
        self._run.record(
            events.BudgetStop(axis=stop.axis or "", message=stop.message, subflow=self._number, reason=stop.reason)
        )

    def __repr__(self) -> str:
        return f"<Subflow {self.title!r}{f' blocked: {self.reason}' if self.blocked else ''}>"


def subflow(title: object = "subflow", **limits: Any) -> Subflow:
    """Give part of a run tighter limits: `async with wf.subflow("research", max_usd=0.30) as sub:`.

    It takes `max_usd`, `max_tokens` and `concurrency`. Its own cap ends the block, sets `sub.blocked`, and the
    run goes on. What it spends counts toward the run's caps too.
    """
    return Subflow(title, limits, _OPTIONS)
