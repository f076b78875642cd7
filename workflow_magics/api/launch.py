"""Starting a run. Everything that can be refused is refused here, before the run has a folder."""

import asyncio
import inspect
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from workflow_magics.api.handle import Run
from workflow_magics.api.host import Host
from workflow_magics.api.opening import open_run
from workflow_magics.api.options import Options, from_keywords
from workflow_magics.errors import Refused
from workflow_magics.runtime import interrupts, script
from workflow_magics.runtime.execution import PARENT_REASON, Execution
from workflow_magics.runtime.script import Script

Source = str | Path | Callable[[], Awaitable[Any]]

_INTERRUPT_HANDOVER_SECONDS = 0.1


async def run(source: Source, **options: Any) -> Run:
    """Run script text, a script file or an async function of no arguments, and give back the settled `Run`.

    Options are the flags of `%%workflow`, as keywords: `--total-agents 9` is `total_agents=9`.
    Raises `Refused` if the run cannot begin. After that, how it ended is in `Run.status`.
    """
    parsed = from_keywords(options)
    started, execution = launch(_script(source), parsed)
    if not parsed.background:
        await wait_in_foreground(execution)
        if execution.interrupted:
            # The interrupt was meant for the caller too. Keeping it would let a loop of runs go on spending.
            execution.loop.call_soon(signal.raise_signal, signal.SIGINT)
            await asyncio.sleep(_INTERRUPT_HANDOVER_SECONDS)
    return started


def start(source: Source, **options: Any) -> Run:
    """Like `run`, but gives the `Run` at once. Await it, or cancel it."""
    parsed = from_keywords(options)
    return start_script(_script(source), parsed)[0]


def start_script(source: Script, options: Options) -> tuple[Run, Execution]:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        loop = Host.current.idle_loop()
    else:
        return launch(source, options)

    async def on_loop() -> tuple[Run, Execution]:
        return launch(source, options)

    return loop.run_until_complete(on_loop())


async def wait_in_foreground(execution: Execution) -> None:
    """An interrupt cancels the run, and so does cancelling the caller."""
    with interrupts.cancelling(execution):
        try:
            await execution.done.wait()
        except asyncio.CancelledError:
            if not execution.children_cancelled:
                execution.cancel(PARENT_REASON)
            await execution.done.wait()
            raise


launch = open_run


def _script(source: Source) -> Script:
    host = Host.current
    if isinstance(source, Path):
        try:
            source = source.expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise Refused(f"cannot read {source} as UTF-8 text: {error}") from None
    if isinstance(source, str):
        if source.endswith((".py", ".ipy")) and len(source.split()) == 1:
            raise Refused(f"A string is the script itself. To run a file, pass Path({source!r}).")
        return script.from_text(source, dict(host.variables()), host.dialect())
    if inspect.iscoroutine(source):
        source.close()
        raise Refused(f"Pass the function itself: {source.__name__}, not {source.__name__}().")
    return script.from_function(source, host.dialect())
