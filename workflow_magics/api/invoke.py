"""`wf.invoke`: a saved workflow, run as part of the current run."""

import contextvars
import copy
from collections.abc import Awaitable, Callable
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
from workflow_magics.runtime.progress import log
from workflow_magics.runtime.subflow import Subflow

# A workflow that names its own model or server does not take the caller's key or price there.
_ENDPOINT = ("provider", "base_url", "api_key_env", "price")
# Only a whole run has these. The first four hold back spending, so they cannot just be ignored.
_REQUIRED_OF_THE_RUN = ("replay_only", "dry_run", "confirm", "account")
_TAKEN_FROM_THE_RUN = ("admission", "rpm", "cluster", "max_items", "max_failures")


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
    return await within(name, args, _run)


async def within(name: str, args: Any, run: Callable[[Plan, Any], Awaitable[Any]]) -> Any:
    """Call `run` with a saved workflow and its args, under that workflow's own models and caps."""
    branch = await enter("wf.invoke()")
    if branch.stopping:
        await branch.halt()
    caller = CALLER.get()
    try:
        invoked = saved.nested(name)
        plan = _plan(caller, name, args)
        to_json(plan.options.args, "args")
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
                result = await run(plan, own_args)
    finally:
        PHASE.set(phase)
        _OPTIONS.reset(token)
    try:
        return to_json(result)
    except NotJson as error:
        await branch.fault(f"the return value of saved workflow {name} cannot be kept: {error}")


def _plan(caller: Caller, name: str, args: Any) -> Plan:
    if first := name not in caller.cells:
        caller.cells[name] = Cell.from_file(saved.find(name))
    plan = plans.of_cell(caller.cells[name], caller.plan.variables, {} if args is None else {"args": args})
    plans.check_names(plan)
    differing = [option for option, value in plan.chosen.items() if _differs(option, value, caller.plan.options)]
    if required := [flags.flag(option) for option in differing if option in _REQUIRED_OF_THE_RUN]:
        raise Refused(f"{name} is saved with {required[0]}, which only a whole run can have. Give the caller the same.")
    if first and differing:
        log(f"{name}: this run's {', '.join(map(flags.flag, differing))} applies in place of the saved one.")
    return plan


def _differs(option: str, value: Any, run: Options) -> bool:
    return option in (*_REQUIRED_OF_THE_RUN, *_TAKEN_FROM_THE_RUN) and value != getattr(run, option)


def _inheriting(own: Options, callers: Options) -> Options:
    elsewhere = own.model is not None or own.provider or own.base_url
    inherited = ["model", "max_output_tokens", *(() if elsewhere else _ENDPOINT)]
    taken = {option: getattr(callers, option) for option in inherited if getattr(own, option) is None}
    return own.model_copy(update=taken | {name: getattr(callers, name) for name in ("cluster", "dry_run", "store")})


def _providers(caller: Caller, invoked: tuple[str, ...], options: Options, execution: Execution) -> Providers:
    if invoked not in caller.providers:
        caller.providers[invoked] = providers_for(options)
        execution.own(caller.providers[invoked])
    return caller.providers[invoked]


async def _run(plan: Plan, args: Any) -> Any:
    if plan.cell and plan.cell.magic == "taskflow":
        from workflow_magics.api import flows

        return await flows.invoke(plan.cell.body, args)
    return await plan.script.run()
