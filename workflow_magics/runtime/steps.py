"""`wf.step`: ordinary code whose result is recorded, and replayed as an answer is."""

import functools
import json
import reprlib
from collections.abc import Callable
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.fingerprint import NotData, call_digest, digest, function_name
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.providers.failures import CannotStart
from workflow_magics.records import events
from workflow_magics.runtime import recall
from workflow_magics.runtime.ambient import ambient
from workflow_magics.runtime.branch import CURRENT, Branch, enter
from workflow_magics.runtime.items import discard_unstarted


async def step(fn: Callable[..., Any], /, *args: Any, key: Any = None, **keywords: Any) -> Any:
    """Call `fn(*args, **keywords)` and record its result as JSON. Later runs get that result without calling it.

    It is matched on the function's source, its arguments and `key`, and not on the variables or files that it reads.
    It spends nothing. A function that is not async runs in a thread, so the run goes on meanwhile.
    """
    branch = await enter("wf.step()")
    execution, around = branch.execution, ambient()
    try:
        request = _request(fn, args, keywords, key)
    except (Refused, NotData) as error:
        discard_unstarted([fn, *args])
        await branch.fault(f"wf.step() {error}")
    name, replay = function_name(fn), execution.state.start.replay
    branch.name(request)
    position = f"{branch.position}#{branch.ordinal(request)}"
    sample, recorded = execution.scribe.samples.take(request, branch.path, position)
    event = events.Step(
        t=0, place=branch.place, name=name, request=request, sample=sample, branch=branch.path, position=position
    )
    if recorded and not (replay == "fresh" or around.fresh or recall.expired(recorded, around.max_age)):
        event.value, event.seconds, event.replayed = recorded.answer, recorded.original.seconds, recorded.original.run
    else:
        if around.before_fresh:
            await around.before_fresh()
        if replay == "replay-only":
            await branch.fault(
                f"--replay-only found no record to replay for the step {name}. Run once without that flag to record it."
            )
        await _work_out(branch, event, functools.partial(fn, *args, **keywords))
    event.t = execution.now()
    execution.record(event)
    return to_json(event.value)  # a copy, which the script may change


def _request(fn: Any, args: tuple[Any, ...], keywords: dict[str, Any], key: Any) -> str:
    if not callable(fn):
        raise Refused(f"takes a function and then its arguments, as in wf.step(load, path) (got {reprlib.repr(fn)}).")
    try:
        return digest("step", call_digest(fn, args, keywords), to_json(key, "key"))
    except NotJson as error:
        raise Refused(f"needs JSON as its key: {error}") from None


async def _work_out(branch: Branch, event: events.Step, work: Callable[[], Any]) -> None:
    execution, providers = branch.execution, ambient().providers
    began, token = execution.now(), CURRENT.set(execution.leaf)
    try:
        result, event.worker = await providers.run_step(work)
    except CannotStart as error:
        await branch.fault(f"wf.step() could not start {event.name}: {error.sentence}")
    finally:
        CURRENT.reset(token)
    event.seconds = round(execution.now() - began, 6)
    try:
        event.value = json.loads(providers.without_keys(json.dumps(to_json(result, "result"))))
    except NotJson as error:
        await branch.fault(f"wf.step() cannot record what {event.name} returned: {error}")
