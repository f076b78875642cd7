"""Decides whether a recorded answer still stands in for a fresh child, and if not, says why."""

from datetime import UTC, datetime

from workflow_magics.fingerprint import digest
from workflow_magics.providers.contracts import Answer, Mismatch
from workflow_magics.providers.tools import Tool, ToolCall
from workflow_magics.records import events
from workflow_magics.records.index_rows import Recorded
from workflow_magics.records.store import started_at
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.children.spec import CallSpec

ASKED = "asked for"
NOT_IDEMPOTENT = "not idempotent"


def expired(recorded: Recorded, max_age: float | None) -> bool:
    return max_age is not None and (datetime.now(UTC) - started_at(recorded.original.run)).total_seconds() > max_age


async def check(branch: Branch, spec: CallSpec, recorded: Recorded | None) -> Answer | str | None:
    """Gives the answer to replay, or why the record is passed over, or `None` if it has no answer.

    Raises `CannotStart`.
    """
    if not spec.options.idempotent:
        return NOT_IDEMPOTENT
    if spec.options.fresh or spec.context.fresh or branch.run.state.start.replay == "fresh":
        return ASKED
    if recorded is None or recorded.cause:
        return None
    if expired(recorded, spec.context.max_age):
        return "expired"
    try:
        answer = Answer.under(spec.prompt.contract, recorded.answer)
    except Mismatch:  # a validator has changed since
        return "schema"
    if readings := recorded.original.readings:
        async with branch.shared.checks:
            for reading in readings:
                if await _has_changed(branch, spec.prompt.tools, reading):
                    return "tool result"
    return answer


async def _has_changed(branch: Branch, tools: tuple[Tool, ...], reading: events.Reading) -> bool:
    """Makes a recorded tool call again, if its tool is still marked as one that only reads."""
    for tool in (tool for tool in tools if tool.reads):
        await tool.open()
        if tool.offers(reading.name):
            with branch.as_leaf():
                result = await tool.run(ToolCall("replay", reading.name, reading.arguments))
            content = branch.shared.keys.redact(result.content)
            return reading.digest != (digest(None, content) if result.failed else digest(content, None))
    return False
