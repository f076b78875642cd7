"""`wf.invoke`: a saved workflow, run as part of the current run."""

import contextvars
import copy
from dataclasses import dataclass, field
from typing import Any

from workflow_magics.api import flags, plans, saved
from workflow_magics.api.cells import Cell
from workflow_magics.api.opening import providers_for
from workflow_magics.api.options import Options
from workflow_magics.api.plans import Plan
from workflow_magics.budget.axes import AXES
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.providers.registry import Providers
from workflow_magics.runtime.ambient import adjusted, ambient
from workflow_magics.runtime.branch import PHASE, enter
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.subflow import Subflow

# A workflow that names its model does not take the caller's server, key or price with it.
_MODEL_OPTIONS = ("model", "provider", "base_url", "api_key_env", "price")
# Each of these holds back spending, so it cannot just be ignored.
_WHOLE_RUN_ONLY = ("replay_only", "dry_run", "confirm")


@dataclass
class Caller:
    """What a run keeps for the saved workflows below it. Each file is read once, and has one set of connections."""

    plan: Plan
    cells: dict[str, Cell] = field(default_factory=dict)
    providers: dict[tuple[str, ...], Providers] = field(default_factory=dict)


CALLER: contextvars.ContextVar[Caller] = contextvars.ContextVar("workflow caller")
_OPTIONS: contextvars.ContextVar[Options | None] = contextvars.ContextVar("workflow caller's options", default=None)


async def invoke(name: str, args: Any = None) -> Any:
    """Run `workflows/NAME.ipy` or `.json` inside this run, and give what it returns.

    It spends from this run's budget, which its own saved caps can only tighten. Without `args` it has its saved ones.
    """
    branch = await enter("wf.invoke()")
    if branch.stopping:
        await branch.halt()
    caller = CALLER.get()
    try:
        invoked = saved.nested(name)
        plan = _plan(caller, name, None if args is None else to_json(args, "args"))
        options = _inheriting(plan.options, _OPTIONS.get() or caller.plan.options)
        providers = _providers(caller, invoked, options, branch.execution)
    except (Refused, NotJson) as error:
        await branch.fault(f"wf.invoke(): {error}")
    own_args = {} if options.args is None else copy.deepcopy(options.args)
    caps = {axis: cap for axis in AXES if (cap := getattr(options, axis)) is not None}
    result, phase, token = None, PHASE.get(), _OPTIONS.set(options)
    try:
        with adjusted(args=own_args, providers=providers, invoked=invoked, fresh=options.fresh or ambient().fresh):
            async with Subflow(invoked[-1], caps):
                result = await _run(plan, own_args)
    finally:
        PHASE.set(phase)
        _OPTIONS.reset(token)
    try:
        return to_json(result)
    except NotJson as error:
        await branch.fault(f"the return value of saved workflow {name} cannot be kept: {error}")


def _plan(caller: Caller, name: str, args: Any) -> Plan:
    if name not in caller.cells:
        caller.cells[name] = Cell.from_file(saved.find(name))
    plan = plans.of_cell(caller.cells[name], caller.plan.variables, {} if args is None else {"args": args})
    plans.check_names(plan)
    if whole := [flags.flag(option) for option in _WHOLE_RUN_ONLY if getattr(plan.options, option)]:
        raise Refused(f"{name} is saved with {whole[0]}, which only a whole run can have. Move it to the caller.")
    return plan


def _inheriting(own: Options, callers: Options) -> Options:
    inherited = ["max_output_tokens", *(_MODEL_OPTIONS if own.model is None else ())]
    taken = {option: getattr(callers, option) for option in inherited if getattr(own, option) is None}
    return own.model_copy(update=taken | {"cluster": callers.cluster, "dry_run": callers.dry_run})


def _providers(caller: Caller, invoked: tuple[str, ...], options: Options, execution: Execution) -> Providers:
    if invoked not in caller.providers:
        caller.providers[invoked] = providers_for(options)
        execution.own(caller.providers[invoked])
    return caller.providers[invoked]


async def _run(plan: Plan, args: Any) -> Any:
    return await plan.script.run()
