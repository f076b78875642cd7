"""`%%workflow` and `%workflow`."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from workflow_magics.api import flags, launch, reference
from workflow_magics.api.options import Options
from workflow_magics.errors import Refused
from workflow_magics.notebook import bridge, live
from workflow_magics.notebook.endings import ending_of
from workflow_magics.notebook.host import CellDialect, ShellHost
from workflow_magics.runtime import script
from workflow_magics.spelling import did_you_mean

_OPPOSITES = {"fresh": "replay_only", "replay_only": "fresh"}


class WorkflowMagics:
    def __init__(self, host: ShellHost) -> None:
        self._host = host

    @no_var_expand
    def workflow_cell(self, line: str, cell: str) -> Any:
        """Run the cell as a script that fans work out to model agents.

            %%workflow --model sim --concurrency 8 -o run
            phase("review")
            notes = await parallel(agent(f"Review: {diff}") for diff in diffs)
            return await agent("Summarise: " + " ".join(note for note in notes if note))

        The script is notebook Python with top-level await and return. It is given:

          await agent(prompt, **options)   One child's answer, or None if it failed. See wf.agent?
          await parallel(branches)         Their results, in order
          await pipeline(items, *stages)   Each item through the stages, with no barrier
          phase(title), log(message)       Progress
          args, wf                         The value of --args, and this package

        Run it again and recorded calls replay for free: only those that changed are fresh.

        T is milliseconds, or a time like 30s or 10m. A value that is exactly $name or {name} is that
        notebook variable. A backslash at the end of the line continues the flags on the next.
        """
        # Buttons cannot reach a kernel that is inside a synchronous call.
        return bridge.run_nested(self.run_cell(line, cell, buttons=False))

    async def run_cell(self, line: str, cell: str, *, buttons: bool = True) -> Any:
        host = self._host
        heading = f"# %%workflow {line}\n"
        while line.rstrip().endswith("\\") and cell:
            more, _, cell = cell.partition("\n")
            line, heading = f"{line.rstrip()[:-1]} {more}", f"{heading}# {more}\n"
        with _as_usage_error():
            options = Options.model_validate(_over(host.defaults, flags.parse(line, host.variables())))
            namespace = dict(host.variables()) if options.background else host.variables()
            source = script.from_text(cell, namespace, CellDialect(host.shell, heading))
            if not options.quiet:
                live.prepare(host)
            run, execution = launch.launch(source, options)
        if not options.quiet:
            live.show(host, run, execution, buttons=buttons or options.background, background=options.background)
        if options.background:
            return None
        await launch.wait_in_foreground(execution)
        # An interrupt asks for everything to stop, whatever the flags say.
        if (ending := ending_of(execution.state)) and (execution.interrupted or not options.no_raise):
            raise ending from execution.exception
        return source.displayed

    @no_var_expand
    def workflow_line(self, line: str) -> None:
        """Settings for %%workflow cells. See %%workflow? for the cell magic and its flags.

        %workflow defaults FLAGS     Use these flags in later cells, unless a cell gives its own
        %workflow defaults           Show the defaults
        %workflow defaults --reset   Forget them
        """
        command, *rest = line.split(maxsplit=1) or [""]
        with _as_usage_error():
            if command != "defaults":
                hint = did_you_mean(command, ["defaults"]) or " To run a script, start the cell with %%workflow."
                raise Refused(f"%workflow takes a command: defaults.{hint}")
            self._defaults("".join(rest))

    def _defaults(self, line: str) -> None:
        host = self._host
        if line.split()[:1] == ["--reset"]:
            host.defaults = flags.parse(line.removeprefix("--reset"), host.variables())
        elif line:
            host.defaults = _over(host.defaults, flags.parse(line, host.variables()))
        else:
            shown = [flags.flag(name) + ("" if value is True else f" {value}") for name, value in host.defaults.items()]
            print(" ".join(shown) or "No defaults are set.")


WorkflowMagics.workflow_cell.__doc__ = f"{inspect.getdoc(WorkflowMagics.workflow_cell)}\n\n{reference.as_text()}"


def _over(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    overruled = {_OPPOSITES.get(name) for name in given}
    return {name: value for name, value in defaults.items() if name not in overruled} | given


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        raise UsageError(str(refusal)) from None
