"""Starts a script as a live run, with everything that its code finds through context variables."""

import asyncio
from pathlib import Path
from typing import Any

from workflow_magics.budget.axes import Budget
from workflow_magics.identity.inputs.reader import InputReader
from workflow_magics.providers.agents.workspaces.scratch import clear_leftovers
from workflow_magics.providers.registry import Providers
from workflow_magics.records.journal import events
from workflow_magics.records.recorder import Recorder
from workflow_magics.runtime.batches.batcher import Batcher
from workflow_magics.runtime.branches.branch import PHASE, Branch, Shared
from workflow_magics.runtime.branches.context import CALL_CONTEXT, CallContext
from workflow_magics.runtime.capture.hook import Capture
from workflow_magics.runtime.lifecycle.accounts import Accounts
from workflow_magics.runtime.lifecycle.active_run import RunControl
from workflow_magics.runtime.lifecycle.backstops import DEFAULT_MAX_ITEMS, FailureLimit
from workflow_magics.runtime.lifecycle.execution import Execution
from workflow_magics.runtime.lifecycle.pools import Pools
from workflow_magics.runtime.lifecycle.sharing import Purchases
from workflow_magics.runtime.script import Script
from workflow_magics.tools.executor import EXECUTOR, OWNER, Executor


def start_script(
    script: Script,
    recorder: Recorder,
    budget: Budget,
    providers: Providers,
    args: Any,
    store: Path | None = None,
    *,
    caps_spend: bool = True,
    may_act: bool = True,
    accounts: Accounts | None = None,
) -> RunControl:
    """Gives the run at once. The script takes its first step once the caller next yields.

    It shares what it buys with the other live runs of its `store`.
    """
    if store:  # a what-if and a dry run have none
        clear_leftovers()
    run, settings = Execution(script, recorder, budget, caps_spend=caps_spend), recorder.state.start
    if accounts:
        accounts.open(run, run.gate)
    run.close_later(providers.closers)
    inputs = InputReader(settings.id, recorder.samples.left)

    def record_outputs() -> None:
        if left := inputs.left():
            run.record(events.Outputs(left=left))

    run.unfinished.add(record_outputs)  # which is called before the run's end is recorded
    shared = Shared(
        recorder.samples,
        recorder.keys,
        script.name_file,
        width=budget.concurrency,
        max_items=settings.backstops.get("maxItems") or DEFAULT_MAX_ITEMS,
        failures=FailureLimit(run, settings.backstops.get("maxFailures")),
        pools=Pools(run, budget.concurrency),
        purchases=Purchases(run, store),
        checks=asyncio.Semaphore(settings.tool_concurrency or budget.concurrency),
        batcher=Batcher.of(run, store, run.gate.ledger, accounts),
        may_act=may_act,
        inputs=inputs,
    )
    root = Branch(run, shared)
    context = root.context()
    context.run(CALL_CONTEXT.set, CallContext(run.gate, budget, providers, args))
    context.run(EXECUTOR.set, Executor(settings.tool_concurrency or budget.concurrency, run.record))
    context.run(OWNER.set, None)
    context.run(PHASE.set, None)
    Capture(root, context).host(script)
    is_in_a_thread = run.state.start.capture and not script.awaits  # which has no slice
    root.task = run.begin(context, 0 if is_in_a_thread else settings.backstops.get("sliceMs") or 0)
    return run
