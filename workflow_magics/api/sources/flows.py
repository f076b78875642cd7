"""The door for JSON flows: as a whole run, and inside another run."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from workflow_magics.api.cells import Body, Cell
from workflow_magics.api.host import Host
from workflow_magics.api.options import Options
from workflow_magics.api.sources import saved
from workflow_magics.errors import Refused
from workflow_magics.flows import entries
from workflow_magics.flows.definition import plan, source
from workflow_magics.flows.definition.plan import SavedFlow
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.runtime.script import Script
from workflow_magics.tools.base import is_tool


def prepare(cell: Cell, options: Options, typed: Collection[str]) -> tuple[Script, Options]:
    """Plans a flow, or raises `Refused`. Its own settings replace any of `options` but those `typed` for this run."""
    loaded = _load(cell.body, options.args, (), lines_above=cell.heading.count("\n"))
    flow = loaded.flow
    own: dict[str, Any] = {"concurrency": flow.concurrency}
    # Neither a default nor a flow that somebody else wrote should quietly raise the other's cap.
    own |= {axis: min(filter(None, (cap, getattr(options, axis))), default=None) for axis, cap in flow.budget}
    if "meta" not in typed:
        own |= {"name": flow.name, "description": (flow.description or "").strip() or None}
    own = {name: value for name, value in own.items() if value is not None and name not in typed}
    script = Script(source.as_text(cell.body), lambda: entries.as_a_run(loaded), needs=lambda: list(loaded.tools))
    return script, options.model_copy(update=own)


async def invoke(body: Body, args: Any) -> Any:
    """Runs a saved flow inside the subflow that `wf.invoke` has opened for it."""
    return await entries.invoked(_load(body, args, call_context().invoked))


def _load(body: Body, args: Any, invoked: tuple[str, ...], lines_above: int = 0) -> plan.Plan:
    try:
        given = to_json({} if args is None else args, "args")
    except NotJson as error:
        raise Refused(f"args must be JSON: {error}") from None
    if not isinstance(given, dict):
        raise Refused("""A flow's args must be an object, like --args '{"topic": "tides"}'.""")
    return plan.load(source.read(body, lines_above), given, plan.Origin(_Surroundings(), invoked=invoked))


class _Surroundings:
    """The saved workflows and the notebook, as a flow's `Library`."""

    def read(self, name: str) -> SavedFlow | None:
        cell = saved.find(name)
        if cell.magic != "taskflow":
            return None
        args = cell.flags(Host.current.variables())[0].get("args")
        return SavedFlow(cell.body, args if isinstance(args, dict) else {})

    def enter(self, name: str, invoked: tuple[str, ...]) -> tuple[str, ...]:
        return saved.nested(name, invoked)

    async def invoke(self, name: str, args: Any, run_flow: Callable[[plan.Plan], Awaitable[None]]) -> Any:
        return await saved.INVOKE.get()(
            name, args, lambda body, own: run_flow(_load(body, own, call_context().invoked))
        )

    def tools(self) -> dict[str, Any]:
        return {name: value for name, value in Host.current.variables().items() if is_tool(value)}
