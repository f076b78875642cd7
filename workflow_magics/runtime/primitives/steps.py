"""`wf.step`: ordinary code whose result is recorded, and replayed as an answer is."""

import functools
import reprlib
from collections.abc import Callable
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.failures import CannotStart
from workflow_magics.identity import Fingerprint, NotData, digest, function_name
from workflow_magics.identity.edits import Running
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches.branch import Branch, enter
from workflow_magics.runtime.branches.context import call_context
from workflow_magics.runtime.branches.items import discard_unstarted
from workflow_magics.runtime.replay import checks, lookup, matching


async def step(fn: Callable[..., Any], /, *args: Any, key: Any = None, **keywords: Any) -> Any:
    """Call `fn(*args, **keywords)` and record its result as JSON. Later runs get that result without calling it.

    It is matched on the function's source, its arguments and `key`, and not on the variables or files that it reads.
    It spends nothing. A function that is not async runs in a thread, within the run's width.
    """
    branch = await enter("wf.step()")
    try:
        fingerprint = _fingerprint(fn, args, keywords, key)
        digests = fingerprint.read()
    except (Refused, NotData) as error:
        discard_unstarted([fn, *args])
        await branch.fault(f"wf.step() {error}")
    context, mode = call_context(), branch.run.state.start.replay
    match = lookup.look_up_step(branch, digests, fingerprint)
    recorded = match.recorded
    if not recorded or mode == "fresh" or context.fresh or checks.expired(branch, recorded, context.max_age):
        match, recorded = matching.pass_over(branch, digests, match), None
    event = events.Step(
        place=branch.place,
        name=function_name(fn),
        request=match.request,
        sample=match.sample,
        branch=branch.path,
        position=match.position,
        edited=match.edited,
        inherited=match.inherited,
    )
    if recorded:
        event.value, event.seconds, event.replayed = recorded.answer, recorded.original.seconds, recorded.original.run
    else:
        with branch.windows, Running(digests.data):
            if context.before_fresh:
                await context.before_fresh()
            if mode == "replay-only":
                await branch.fault(
                    f"--replay-only found no record to replay for the step {event.name}. "
                    "Run once without that flag to record it."
                )
            await _run_fresh(branch, event, functools.partial(fn, *args, **keywords))
    branch.run.record(event)
    return to_json(event.value)  # a copy, which the script may change


def _fingerprint(fn: Any, args: tuple[Any, ...], keywords: dict[str, Any], key: Any) -> Fingerprint:
    if not callable(fn):
        raise Refused(f"takes a function and then its arguments, as in wf.step(load, path) (got {reprlib.repr(fn)}).")
    try:
        key = to_json(key, "key")
    except NotJson as error:
        raise Refused(f"needs JSON as its key: {error}") from None
    return Fingerprint(lambda scheme: digest("step", scheme.call(fn, args, keywords), key))


async def _run_fresh(branch: Branch, event: events.Step, work: Callable[[], Any]) -> None:
    began = branch.run.now()
    try:
        with branch.as_leaf():
            result, event.worker = await call_context().providers.workers.run(work)
    except CannotStart as error:
        await branch.fault(f"wf.step() could not start {event.name}: {error.sentence}")
    event.seconds = round(branch.run.now() - began, 6)
    try:
        event.value = to_json(result, "result")
    except NotJson as error:
        await branch.fault(f"wf.step() cannot record what {event.name} returned: {error}")
