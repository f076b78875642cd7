"""A flow under way. Each phase is a branch of one group, and waits there for its dependencies."""

import asyncio
import graphlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from workflow_magics.failures import CannotStart
from workflow_magics.flows import conditions, fingerprints, placeholders, schema
from workflow_magics.flows.definition import coding, shapes
from workflow_magics.flows.definition.plan import Plan, waits
from workflow_magics.flows.placeholders import Path
from workflow_magics.flows.results import GATE_BLOCKED, PhaseFailed, Result, fail_phase, joined, why_stopped
from workflow_magics.identity import digest
from workflow_magics.records.journal.events import FlowPhaseEnd, FlowPhaseStart, FlowStart
from workflow_magics.records.state.flows import by_claim_to_output
from workflow_magics.runtime.branches.branch import PHASE, Branch, enter
from workflow_magics.runtime.branches.context import adjusted, call_context
from workflow_magics.runtime.primitives.group import Group, contained
from workflow_magics.runtime.script import tracebacks

UPSTREAM = "Upstream dependency not satisfied"
UNMET = "Condition not met"
# A phase that a gate sends back runs inside the gate, and must not take these from it.
_SET_BY_A_PHASE = ("fresh", "max_age", "retry")
_CODING_OPTIONS = ("cwd", "worktree", "settings")

# Does one phase's work, given its branch, its call options and a place for its warnings.
Perform = Callable[["FlowRun", schema.Phase, Branch, dict[str, Any], dict[str, None]], Awaitable[Result]]


class FlowRun:
    """One flow as it runs. `inherited` are the call options of the phase around it, which its own may override."""

    def __init__(self, plan: Plan, perform: Perform, prefix: str = "", inherited: dict[str, Any] | None = None) -> None:
        self.plan, self.prefix, self._behaviour, self._inherited = plan, prefix, perform, inherited or {}
        self.phases = {phase.id: phase for phase in plan.flow.phases}
        self.shapes = shapes.shapes(plan)
        self.results: dict[str, Result] = {}
        self.steps: dict[str, Any] = {}
        self.stopped: str | None = None  # why, if a budget or a gate halted it
        self._ended = {name: asyncio.Event() for name in self.phases}
        self._waits = waits(plan)

    async def run(self) -> None:
        """Runs the phases; `outcome` and `failure` then say how it went. Raises `PhaseFailed` if it cannot begin."""
        parent = await enter("A flow")
        run = self._run = parent.run
        self._check_models()
        self._around = {name: getattr(call_context(), name) for name in _SET_BY_A_PHASE}
        self._number = len(run.state.flow)
        run.record(
            FlowStart(
                flow=self._number,
                prefix=self.prefix,
                place=parent.place,
                args=self.plan.args,
                definition=self.plan.definition,
                needs=self.plan.needs,
                waits=self._waits,
            )
        )
        phases = self.plan.flow.phases
        names = (digest(phase.id) for phase in phases)
        await Group(parent, "flow", len(phases), lambda index: self._in_turn(phases[index]), names=names).run()
        self.stopped = why_stopped(parent) if parent.stopping else None

    def child(self, plan: Plan, phase: schema.Phase, options: dict[str, Any]) -> "FlowRun":
        inherited = {name: value for name, value in options.items() if name not in ("tools", "permissions")}
        return FlowRun(plan, self._behaviour, f"{self.prefix}{phase.id}/", inherited)

    @property
    def outcome(self) -> Result:
        """The result of the final phase, or else of the last that is done."""
        results = map(self.results.get, by_claim_to_output(self.plan.definition))
        return next(
            (result for result in results if result and result.status == "done" and result.output is not None),
            Result("skipped"),
        )

    @property
    def value(self) -> Any:
        """Its output, as data where the phase that gave it asked for JSON."""
        outcome = self.outcome
        return outcome.json if outcome.is_data else outcome.output

    @property
    def failure(self) -> str | None:
        failed = [
            f"phase {name} failed: {self.results[name].error}"
            for name, phase in self.phases.items()
            if name in self.results and self.results[name].status == "failed" and not phase.optional
        ]
        return "\n".join(failed) or None

    def values(self, phase: schema.Phase) -> dict[str, Any]:
        names = phase.from_ if isinstance(phase, schema.Reduce) else self.listed(phase)
        answered = [(name, self.steps[name]["output"]) for name in names if self.steps.get(name)]
        previous = answered[-1][1] if answered else None
        if isinstance(phase, schema.Reduce) and len(answered) > 1:
            previous = joined(answered)
        return {"args": self.plan.args, "steps": self.steps, "previous": {"output": previous}}

    def listed(self, phase: schema.Phase) -> list[str]:
        """Gives the dependencies that a phase names, or if it names none, those that it implies."""
        named = {*phase.depends_on, *phase.from_}
        needs = self.plan.needs[phase.id]
        return [name for name in needs if name in named] or needs

    def are_trusted(self, paths: Iterable[Path]) -> bool:
        """Whether these values are sure to have come from a person, as only the args of the run's own flow are."""
        return not self.prefix and all(path[0] == "args" for path in paths)

    async def redo_dependencies(self, gate: schema.Gate, branch: Branch) -> bool:
        """Runs a gate's dependencies again, and says whether all are done. A stop leaves what they gave before."""
        needs = self.plan.needs
        for name in graphlib.TopologicalSorter(needs).static_order():
            if name in needs[gate.id] and (before := self.results[name]).status != "skipped":
                await self._perform(branch, self.phases[name], if_stopped=before)
                if branch.stopping or not self._satisfied(name):
                    return False
        return True

    async def _in_turn(self, phase: schema.Phase) -> None:
        try:
            for name in self._waits[phase.id]:
                await self._ended[name].wait()
            branch = await enter("A flow")
            if reason := self._why_skipped(branch, phase):
                self._settle(phase, Result("skipped", error=reason))
            else:
                await self._perform(branch, phase)
        finally:
            self._ended[phase.id].set()

    def _why_skipped(self, branch: Branch, phase: schema.Phase) -> str | None:
        if branch.stopping:
            return why_stopped(branch)
        if not self._has_its_dependencies(phase):
            return UPSTREAM
        if phase.when and not conditions.holds(phase.when, values := self.values(phase)):
            return ". ".join([f"{UNMET}: {phase.when}", *placeholders.missing(phase.when, values)[:1]])
        return None

    def _has_its_dependencies(self, phase: schema.Phase) -> bool:
        if phase.join == "any" and (listed := self.listed(phase)):
            return any(map(self._satisfied, listed))
        return all(map(self._satisfied, self.plan.needs[phase.id]))

    def _satisfied(self, name: str) -> bool:
        status = self.results[name].status if name in self.results else None
        return status == "done" or (status == "failed" and self.phases[name].optional)

    async def _perform(self, parent: Branch, phase: schema.Phase, if_stopped: Result | None = None) -> None:
        warnings: dict[str, None] = {}
        result = await contained(parent, "phase", lambda: self._behave(phase, warnings))
        if if_stopped and (result is None or result.status == "skipped" or (result.truncated and parent.stopping)):
            result = if_stopped
        result = result or Result("skipped")
        if result.status == "skipped" and not result.error:
            result = replace(result, error=why_stopped(parent))
        if why_stopped(parent) == GATE_BLOCKED:
            result = replace(result, truncated=False)
        if phase.gives_json and result.json is not None:
            result = replace(result, is_data=True)
        self._settle(phase, result, tuple(warnings))
        if result.blocked:
            self._run.block(phase.type, reason=f"{phase.type} {self.prefix}{phase.id} blocked: {result.error}")

    async def _behave(self, phase: schema.Phase, warnings: dict[str, None]) -> Result:
        branch = await enter("A flow")
        PHASE.set(self.prefix + phase.id)
        branch.run.record(FlowPhaseStart(flow=self._number, phase=phase.id, place=branch.place))
        try:
            options = await self._options(phase)
            with adjusted(**self._around | _context_fields(phase)):
                return await self._behaviour(self, phase, branch, options, warnings)
        except PhaseFailed as failure:
            return Result("failed", error=str(failure))
        except Exception as error:  # a group would turn it into `None`, and the flow would seem to have completed
            return Result("failed", error=tracebacks.headline(error))

    async def _options(self, phase: schema.Phase) -> dict[str, Any]:
        key = {**self._inherited.get("key", {}), **(await fingerprints.key(phase.cache.fingerprint) or {})}
        tools = [self.plan.tools[name] for name in dict.fromkeys(phase.tools) if name in self.plan.tools]
        own = {"model": phase.model, "timeout_ms": phase.timeout, "key": key or None, "tools": tools or None}
        if not phase.idempotent:
            own["idempotent"] = False
        options = self._inherited | {name: value for name, value in own.items() if value is not None}
        # A flow inside this phase may have coding agents of its own.
        if is_coding_agent(options.get("model")) or phase.type in ("flow", "expand"):
            return options | self._coding_options(phase)
        return {name: value for name, value in options.items() if name not in _CODING_OPTIONS}

    def _coding_options(self, phase: schema.Phase) -> dict[str, Any]:
        options: dict[str, Any] = {"settings": {"thinking": phase.thinking}} if phase.thinking else {}
        if phase.cwd == coding.WORKTREE:
            options["worktree"] = True
        elif isinstance(phase.cwd, str):  # no answer may choose where an agent works
            options["cwd"] = placeholders.fill(phase.cwd, {"args": self.plan.args}, fail_phase)
        return options | {"permissions": coding.permissions_for(() if self.plan.origin.generated else phase.tools)}

    def _settle(self, phase: schema.Phase, result: Result, warnings: tuple[str, ...] = ()) -> None:
        self.results[phase.id], self.steps[phase.id] = result, result.as_step()
        self._run.record(
            FlowPhaseEnd(
                flow=self._number,
                phase=phase.id,
                status=result.status,
                output=result.output,
                json=result.json,
                error=result.error,
                truncated=result.truncated,
                blocked=result.blocked,
                warnings=warnings,
            )
        )

    def _check_models(self) -> None:
        """Checks every phase's model now, so that one that cannot start is not found after others are paid for."""
        for phase in self.phases.values():
            try:
                if phase.model:
                    call_context().providers.get(phase.model, None)
            except CannotStart as error:
                raise PhaseFailed(f"phase {phase.id} cannot start its model: {error.sentence}") from None
            if problem := self._coding_problem(phase):
                raise PhaseFailed(f"phase {phase.id} cannot run on a coding agent: {problem}.")

    def _coding_problem(self, phase: schema.Phase) -> str | None:
        if not is_coding_agent(phase.model or self._inherited.get("model")):
            return None
        if functions := [name for name in phase.tools if name in self.plan.tools]:
            return f"{functions[0]} is a function of the notebook's, and it has only its own tools"
        return coding.problem_with(phase.cwd, phase.thinking)


def is_coding_agent(model: Any) -> bool:
    """Whether this model, or else the run's, is one. A model that cannot start is reported where it is used."""
    try:
        return call_context().providers.get(model, None).traits.is_coding_agent
    except CannotStart:
        return False


def _context_fields(phase: schema.Phase) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if phase.cache.scope != "cross-run":
        fields["fresh"] = True
    if phase.cache.ttl:
        fields["max_age"] = phase.cache.ttl
    if retry := phase.retry:
        fields["retry"] = lambda end: retry.pause(end.attempt)
    return fields
