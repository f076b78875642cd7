"""Whether a call's record still stands in for a fresh child, and if not, why."""

from datetime import UTC, datetime

from workflow_magics.fingerprint import digest
from workflow_magics.providers.contracts import Mismatch
from workflow_magics.providers.tools import ToolCall
from workflow_magics.records import events
from workflow_magics.records.index import Recorded
from workflow_magics.records.store import started_at
from workflow_magics.runtime.branch import CURRENT
from workflow_magics.runtime.child import Answer
from workflow_magics.runtime.execution import Execution
from workflow_magics.runtime.request import Request

ASKED = "asked for"
NOT_IDEMPOTENT = "not idempotent"
EXPIRED = "expired"
CHANGED_READING = "tool result"
STRICTER_SCHEMA = "schema"


class Stale(Exception):
    def __init__(self, because: str) -> None:
        self.because = because


def always_fresh(execution: Execution, request: Request) -> str | None:
    if not request.options.idempotent:
        return NOT_IDEMPOTENT
    asked = request.options.fresh or request.ambient.fresh or execution.state.start.replay == "fresh"
    return ASKED if asked else None


def expired(recorded: Recorded, max_age: float | None) -> bool:
    return max_age is not None and (datetime.now(UTC) - started_at(recorded.original.run)).total_seconds() > max_age


async def answer(execution: Execution, request: Request, recorded: Recorded) -> Answer:
    """Raises `Stale`, or `CannotStart`."""
    if expired(recorded, request.ambient.max_age):
        raise Stale(EXPIRED)
    try:
        recalled = Answer.under(request.brief.contract, recorded.answer)
    except Mismatch:  # a validator has changed since
        raise Stale(STRICTER_SCHEMA) from None
    for reading in recorded.original.readings:
        if await _read_again(execution, request, reading) not in (None, reading.digest):
            raise Stale(CHANGED_READING)
    return recalled


async def _read_again(execution: Execution, request: Request, reading: events.Reading) -> str | None:
    """`None` if the tool is no longer marked as one that only reads."""
    for tool in request.brief.tools:
        if not tool.reads:
            continue
        await tool.open()
        if tool.offers(reading.name):
            token = CURRENT.set(execution.leaf)
            try:
                result = await tool.run(ToolCall("replay", reading.name, reading.arguments))
            finally:
                CURRENT.reset(token)
            return digest(None, result.content) if result.failed else digest(result.content, None)
    return None
