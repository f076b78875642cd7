"""What `agent()` hands to the script once its call has ended: the answer, the call itself, or `CallFailed`."""

from dataclasses import replace
from typing import Any

from workflow_magics.answers.contracts import Answer
from workflow_magics.errors import CallFailed
from workflow_magics.json_data import to_json
from workflow_magics.records.call import Call
from workflow_magics.runtime.specs.call_options import CallOptions


def deliver(call: Call, answer: Answer | None, options: CallOptions) -> Any:
    if answer is None and options.required:
        raise CallFailed(call.label or call.prompt[:60], call.cause or call.status, call.detail or "")
    value = None if answer is None else answer.deliver()
    # A copy, so that a script that edits it cannot edit what the next run replays.
    return replace(call, answer=value, logprobs=to_json(call.logprobs)) if options.details else value
