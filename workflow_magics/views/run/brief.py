"""One call in a few words, as the card, the explorer and the plain table list it."""

from workflow_magics.records.call import Call
from workflow_magics.views import text


def name(call: Call, length: int = 60) -> str:
    return text.line(call.label or call.prompt, length)


def kind(call: Call) -> str:
    """Gives fresh or replayed if it completed, and otherwise its status."""
    if call.status != "completed":
        return call.status
    return "replayed" if call.replayed else "fresh"


def outcome(call: Call, length: int = 120) -> str:
    """Gives its answer, or why it has none."""
    said = call.answer if call.status == "completed" else ": ".join(filter(None, (call.cause, call.detail)))
    return text.line(said, length)


def seconds(call: Call) -> str:
    return text.duration(call.seconds) if call.spans and call.status != "running" else ""
