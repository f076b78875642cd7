"""Opening a run. Everything that can be refused is refused here, before the run has a folder."""

import contextlib
import copy
import warnings
from datetime import UTC, datetime
from typing import Any

from workflow_magics.api import lookup, outputs
from workflow_magics.api.handle import Run
from workflow_magics.api.host import Host
from workflow_magics.api.options import Options, deployment, meta
from workflow_magics.api.options.resolving import budget_for, providers_for
from workflow_magics.api.startup import recovery
from workflow_magics.budget import axes
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.records import carried, events
from workflow_magics.records.recorder import Recorder
from workflow_magics.records.store import Store
from workflow_magics.runtime.backstops import Backstops
from workflow_magics.runtime.branch import CURRENT
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.scribe import DiskScribe
from workflow_magics.runtime.script import Script


def start_run(source: Script, options: Options) -> tuple[Run, Execution]:
    if (outer := CURRENT.get()) and not outer.execution.state.end:
        raise Refused("A run cannot start another run, which would spend outside its budget. Call a function instead.")
    budget, raises = budget_for(options)
    args = {} if options.args is None else options.args
    providers, store = providers_for(options), deployment.store(options.store)
    start = _start(options, budget, args)
    if options.recover:
        start.recovers = recovery.first_of_chain(options.recover, store, source.text, start.args, start.budget)

    def opening(run_id: str, started_at: datetime) -> events.RunStart:
        start.id, start.started_at = run_id, started_at.isoformat()
        return start

    with contextlib.ExitStack() as held:
        if start.account or start.recovers:
            start.carried = _carried(store, start, held)
        own_args = copy.deepcopy(args)
        recorder = Recorder(store, source.text, opening)
        backstops = Backstops(options.max_items, options.slice, options.max_failures)
        execution = Execution(source, DiskScribe(recorder), budget, backstops, providers, own_args)
        execution.on_settled.append(held.pop_all().close)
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


def _start(options: Options, budget: axes.Budget, args: Any) -> events.RunStart:
    """Its id and time come with its folder."""
    try:
        recorded_args = to_json(args, "args")
    except NotJson as error:
        raise Refused(f"args must be JSON: {error}") from None
    return events.RunStart(
        t=0,
        format=events.FORMAT,
        id="",
        started_at=datetime.now(UTC).isoformat(),
        meta=to_json(meta.resolve(options.meta, options.name, options.description)),
        args=recorded_args,
        mode=Host.current.mode(),
        budget=budget.as_record(),
        replay="fresh" if options.fresh else "replay-only" if options.replay_only else "auto",
        backstops={"maxItems": options.max_items, "sliceMs": options.slice, "maxFailures": options.max_failures},
        admission=options.admission,
        max_output_tokens=options.max_output_tokens,
        rpm=options.rpm,
        account=None if options.dry_run else options.account,
        dry_run=options.dry_run,
    )


def _carried(store: Store, start: events.RunStart, held: contextlib.ExitStack) -> events.Carried:
    try:
        store.prepare()
        if start.account:
            held.enter_context(carried.hold_account(store, start.account))
    except OSError as error:
        raise store.refusal(error) from None
    return carried.carried(store, start.account, start.recovers)
