"""What the running children are doing: the tools that they call, and the text that they are writing."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from workflow_magics.records.call import Call
from workflow_magics.records.state import RunState
from workflow_magics.spelling import counted
from workflow_magics.views import text

MOST_CHILDREN = 4
_MOST_TOOL_CALLS = 3
_TEXT_ALONE, _TEXT_AMONG_OTHERS, _TEXT_IN_A_LINE = 4000, 300, 40


@dataclass(frozen=True)
class ToolRow:
    kind: str  # completed, failed or running
    call: str
    outcome: str


@dataclass(frozen=True)
class ChildRow:
    call: Call
    counts: str
    tools: list[ToolRow]
    text: str
    alone: bool  # so that its text may have the room


def at_work(state: RunState, now: float) -> tuple[list[ChildRow], int]:
    """Gives the oldest running children that have something to show, and how many others are running."""
    spans = (span for number, span in state.running.items() if number in state.streams or _calls_tools(span.call))
    alone, rows = len(state.running) == 1 and not state.work.groups, []
    for span in itertools.islice(spans, MOST_CHILDREN):
        call, written = span.call, _tail(state.streams.get(span.call.queued.call, ""), alone=alone)
        rows.append(ChildRow(call, _counts(call, now - span.start), _tools(call), written, alone))
    return rows, len(state.running) - len(rows)


def _calls_tools(call: Call) -> bool:
    return bool(call.tool_uses or _asked_for(call))


def _asked_for(call: Call) -> list[dict[str, Any]]:
    """Gives the tool calls of its latest reply that have not returned."""
    if call.in_flight or not call.conversation:
        return []
    last = call.conversation[-1]
    return last.reply.tool_calls[len(last.uses) :]


def _counts(call: Call, seconds: float) -> str:
    return f"{counted(len(call.tool_uses), 'tool call')} · " * bool(call.tool_uses) + text.duration(seconds)


def _tools(call: Call) -> list[ToolRow]:
    rows = [
        ToolRow(
            "completed" if use.error is None else "failed",
            _written(use.name, use.arguments),
            text.line(use.error or use.result or "", 100),
        )
        for use in call.tool_uses[-_MOST_TOOL_CALLS:]
    ]
    rows += [ToolRow("running", _written(each["name"], each.get("arguments")), "") for each in _asked_for(call)[:1]]
    return rows[-_MOST_TOOL_CALLS:]


def _written(name: str, arguments: Any) -> str:
    written = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return text.line(f"{name}({written.strip().removeprefix('{').removesuffix('}')})", 100)


def _tail(written: str, *, alone: bool) -> str:
    room = _TEXT_ALONE if alone else _TEXT_AMONG_OTHERS
    tail = text.printable(written[-room:].replace("\r\n", "\n").strip())
    return "…" * (len(written) > room) + (tail if alone else " ".join(tail.split()))


def latest_words(state: RunState) -> str:
    """Gives the end of the oldest streamed reply, for a view that has only a line."""
    written = next(iter(state.streams.values()), "")
    return "…" * (len(written) > _TEXT_IN_A_LINE) + text.line(written[-_TEXT_IN_A_LINE:])
