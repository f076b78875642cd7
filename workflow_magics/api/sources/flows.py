"""The door for JSON flows: as a whole run, and inside another run."""

import functools
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any

from workflow_magics.api.cells import Cell
from workflow_magics.api.host import Host
from workflow_magics.api.options import Options, args_as_json
from workflow_magics.api.sources import saved
from workflow_magics.errors import Refused
from workflow_magics.flows import entries
from workflow_magics.flows.definition import plan, source
from workflow_magics.flows.definition.plan import SavedFlow
from workflow_magics.runtime.script import Script
from workflow_magics.tools.base import is_tool


def prepare(cell: Cell, options: Options, path: saved.SearchPath, typed: Collection[str]) -> tuple[Script, Options]:
    """Plans a flow, or raises `Refused`. Its own settings replace any of `options` but those `typed` for this run."""
    args = _args(options.args)
    loaded = plan.load(source.read(cell.body, lines_above=cell.heading.count("\n")), args, plan.Origin(_Library(path)))
    flow = loaded.flow
    own: dict[str, Any] = {"concurrency": flow.concurrency}
    # Neither a default nor a flow that somebody else wrote should quietly raise the other's cap.
    own |= {axis: min(filter(None, (cap, getattr(options, axis))), default=None) for axis, cap in flow.budget}
    if "meta" not in typed:
        own |= {"name": flow.name, "description": (flow.description or "").strip() or None}
    own = {name: value for name, value in own.items() if value is not None and name not in typed}
    run = functools.partial(entries.invoked, name=path.invoked[-1]) if path.invoked else entries.as_a_run
    script = Script(source.as_text(cell.body), lambda: run(loaded), needs=lambda: list(loaded.tools))
    return script, options.model_copy(update=own)


def _args(given: Any) -> dict[str, Any]:
    if not isinstance(args := args_as_json(given), dict):
        raise Refused("""A flow's args must be an object, like --args '{"topic": "tides"}'.""")
    return args


@dataclass(frozen=True)
class _Library:
    """The saved workflows and the notebook, as a flow's `Library`."""

    path: saved.SearchPath

    def read(self, name: str, args: dict[str, Any]) -> SavedFlow | None:
        cell, inside = saved.find(name, self.path.folder), self.path.inside(name)
        if cell.magic != "taskflow":
            return None
        saved_with, _ = cell.flags(Host.current.variables())
        origin = plan.Origin(_Library(inside), root=f"{name}: $")
        return SavedFlow(source.read(cell.body), args or _args(saved_with.get("args")), origin)

    async def invoke(self, name: str, args: Any, body: Callable[[], Awaitable[None]] | None) -> Any:
        return await saved.INVOKE.get()(name, args, body)

    def tools(self) -> dict[str, Any]:
        return {name: value for name, value in Host.current.variables().items() if is_tool(value)}
