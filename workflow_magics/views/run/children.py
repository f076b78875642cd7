"""What the running children are doing: the tools that they call, and the text that they are writing."""

import itertools
from typing import Any

from workflow_magics.records.call import Call, Span
from workflow_magics.records.state import RunState
from workflow_magics.views import text

MOST_CHILDREN = 4
_MOST_TOOL_CALLS = 3
_TEXT_ALONE, _TEXT_AMONG_OTHERS, _TEXT_IN_A_LINE = 4000, 300, 40


def at_work(state: RunState) -> list[Span]:
    """Gives the oldest running children that have something to show."""
    spans = (span for number, span in state.running.items() if number in state.streams or _calls_tools(span.call))
    return list(itertools.islice(spans, MOST_CHILDREN))


def _calls_tools(call: Call) -> bool:
    return bool(call.tool_uses or _asked_for(call))


def _asked_for(call: Call) -> list[dict[str, Any]]:
    """Gives the tool calls of its latest reply that have not returned."""
    if call.in_flight or not call.conversation:
        return []
    last = call.conversation[-1]
    return last.reply.tool_calls[len(last.uses) :]


def tools(call: Call) -> list[tuple[str, str, str]]:
    """Gives its latest tool calls: the mark of each, how it was called, and what came of it."""
    rows = []
    for use in call.tool_uses[-_MOST_TOOL_CALLS:]:
        mark = "completed" if use.error is None else "failed"
        rows.append((mark, _written(use.name, use.arguments), text.line(use.error or use.result or "", 100)))
    rows += [("running", _written(each["name"], each.get("arguments")), "") for each in _asked_for(call)[:1]]
    return rows[-_MOST_TOOL_CALLS:]


def _written(name: str, arguments: Any) -> str:
    written = text.whole(arguments or {})
    return text.line(f"{name}({written.strip().removeprefix('{').removesuffix('}')})", 100)


def tail(written: str, *, alone: bool) -> str:
    """Gives the end of a streamed reply. A child that is `alone` has the room for more of it."""
    room = _TEXT_ALONE if alone else _TEXT_AMONG_OTHERS
    end = text.printable(written[-room:].strip())
    return ("…" if len(written) > room else "") + (end if alone else " ".join(end.split()))


def latest_words(state: RunState) -> str:
    """Gives the end of the oldest streamed reply, for a view that has only a line."""
    written = next(iter(state.streams.values()), "")
    return ("…" if len(written) > _TEXT_IN_A_LINE else "") + text.line(written[-_TEXT_IN_A_LINE:])
