"""`wf.invoke`: a saved workflow, run as part of the current run."""

import contextvars
import copy
import functools
from dataclasses import dataclass, field
from typing import Any

from workflow_magics.api import flags
from workflow_magics.api.cells import Body, Cell
from workflow_magics.api.options import Options
from workflow_magics.api.options.resolving import providers_for
from workflow_magics.api.sources import plans, saved
from workflow_magics.api.sources.plans import Plan
from workflow_magics.budget.axes import AXES
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, result_to_json, to_json
from workflow_magics.providers.registry import Providers
from workflow_magics.runtime.branches.branch import PHASE, Branch, current_branch, enter
from workflow_magics.runtime.branches.context import adjusted, call_context
from workflow_magics.runtime.primitives.progress import log
from workflow_magics.runtime.primitives.subflow import Subflow

# A workflow that names its own model or server does not take the caller's key or price there.
_ENDPOINT = ("provider", "base_url", "api_key_env", "price")
# Only a whole run has these. The first four hold back spending, so they cannot just be ignored.
_REQUIRED_OF_THE_RUN = ("replay_only", "dry_run", "confirm", "account")
_TAKEN_FROM_THE_RUN = ("admission", "rpm", "tpm", "patience", "retries", "cluster", "max_items", "max_failures")


@dataclass
class _Caller:
    """What a run keeps for the saved workflows below it. Each file is read once, and has one set of connections."""

    plan: Plan
    cells: dict[str, Cell] = field(default_factory=dict)
    providers: dict[tuple[str, ...], Providers] = field(default_factory=dict)


_OPTIONS: contextvars.ContextVar[Options | None] = contextvars.ContextVar("workflow caller's options", default=None)


async def invoke(name: str, args: Any = None) -> Any:
    """Run `workflows/NAME.ipy` or `.json` inside this run, and give what it returns.

    It spends from this run's budget, which its own saved caps can only tighten. Without `args` it has its saved ones.
    """
    current_branch("wf.invoke()")  # refuses outside a run
    return await saved.INVOKE.get()(name, args, _run_flow)


def prepare(plan: Plan) -> None:
    """Lets a run that starts in the current context invoke saved workflows."""
    saved.SEARCH_PATH.set(plan.search_path)
    saved.INVOKE.set(functools.partial(_invoke, _Caller(plan)))


async def _invoke(caller: _Caller, name: str, args: Any, run_flow: saved.RunFlow) -> Any:
    """Runs a saved workflow under its own models and caps. One that is a flow is handed to `run_flow`."""
    branch = await enter("wf.invoke()")
    if branch.stopping:
        await branch.halt()
    try:
        invoked = saved.nested(name)
        plan = _plan(caller, name, args)
        to_json(plan.options.args, "args")
        options = _inheriting(plan.options, _OPTIONS.get() or caller.plan.options)
        providers = _providers(caller, invoked, options, branch)
    except (Refused, NotJson) as error:
        await branch.fault(f"wf.invoke(): {error}")
    own_args = {} if options.args is None else copy.deepcopy(options.args)
    caps = {axis: cap for axis in AXES if (cap := getattr(options, axis)) is not None}
    result, phase, token = None, PHASE.get(), _OPTIONS.set(options)
    try:
        with adjusted(args=own_args, providers=providers, invoked=invoked, fresh=options.fresh or call_context().fresh):
            async with Subflow(invoked[-1], caps):
                cell = caller.cells[name]
                result = await (run_flow(cell.body, own_args) if cell.magic == "taskflow" else plan.script.run())
    finally:
        PHASE.set(phase)
        _OPTIONS.reset(token)
    try:
        return result_to_json(result)
    except NotJson as error:
        await branch.fault(f"the return value of saved workflow {name} cannot be kept: {error}")


def _plan(caller: _Caller, name: str, args: Any) -> Plan:
    if first := name not in caller.cells:
        caller.cells[name] = saved.find(name)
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


def _providers(caller: _Caller, invoked: tuple[str, ...], options: Options, branch: Branch) -> Providers:
    if invoked not in caller.providers:
        caller.providers[invoked] = providers_for(options, branch.shared.keys)
        branch.run.close_later(caller.providers[invoked].closers)
    return caller.providers[invoked]


async def _run_flow(body: Body, args: Any) -> Any:
    from workflow_magics.api.sources import flows

    return await flows.invoke(body, args)
