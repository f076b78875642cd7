"""Starting a run. Everything that can be refused is refused here, before the run has a folder."""

import asyncio
import copy
import inspect
import signal
import warnings
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from workflow_magics.api import deployment, lookup, meta, outputs
from workflow_magics.api.handle import Run
from workflow_magics.api.host import Host
from workflow_magics.api.options import Options, from_keywords
from workflow_magics.budget import axes
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.providers.base import CannotStart
from workflow_magics.providers.registry import Providers
from workflow_magics.records import events
from workflow_magics.records.recorder import Recorder
from workflow_magics.runtime import interrupts, script
from workflow_magics.runtime.backstops import Backstops
from workflow_magics.runtime.branch import CURRENT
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


def launch(source: Script, options: Options) -> tuple[Run, Execution]:
    if (outer := CURRENT.get()) and not outer.execution.state.end:
        raise Refused("A run cannot start another run, which would spend outside its budget. Call a function instead.")
    mode = Host.current.mode()
    budget, raises = axes.resolve(
        {name: getattr(options, name) for name in axes.AXES}, mode, deployment.agent_ceiling()
    )
    args = {} if options.args is None else options.args
    try:
        recorded_args = to_json(args, "args")
    except NotJson as error:
        raise Refused(f"args must be JSON: {error}") from None
    providers = _providers(options)
    backstops = Backstops(options.max_items, options.slice, options.max_failures)

    def opening(run_id: str, started_at: datetime) -> events.RunStart:
        return events.RunStart(
            t=0,
            format=events.FORMAT,
            id=run_id,
            started_at=started_at.isoformat(),
            meta=to_json(meta.resolve(options.meta, options.name, options.description)),
            args=recorded_args,
            mode=mode,
            budget=budget.as_record(),
            replay="fresh" if options.fresh else "replay-only" if options.replay_only else "auto",
            backstops={
                "maxItems": backstops.max_items,
                "sliceMs": backstops.slice_ms,
                "maxFailures": options.max_failures,
            },
        )

    own_args = copy.deepcopy(args)
    recorder = Recorder(deployment.store(options.store), source.text, opening)
    execution = Execution(source, recorder, budget, backstops, providers, own_args)
    for axis, old, requested in raises:
        execution.record(events.BudgetRaise(t=0, axis=axis, old=old, requested=requested))
    started = Run(recorder.folder, recorder.state, execution)

    def settled() -> None:
        lookup.settled(started)
        try:
            outputs.write(recorder.folder, recorder.state)
        except OSError as error:
            warnings.warn(f"The report could not be written ({error}). It is still in Run.report.", stacklevel=1)

    execution.on_settled.append(settled)
    lookup.began(started)
    if options.output:
        Host.current.variables()[options.output] = started
    return started, execution


def _providers(options: Options) -> Providers:
    model = deployment.model() if options.model is None else options.model
    providers = Providers(model, options.provider, options.base_url, options.api_key_env, options.max_output_tokens)
    try:
        providers.check()
    except CannotStart as error:
        raise Refused(error.sentence) from None
    return providers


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
