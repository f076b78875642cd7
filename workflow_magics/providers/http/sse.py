"""Reads and writes server-sent events.

httpx's reader would drop a server's `error:` line, and a last event that has no blank line after it.
"""

import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable

from workflow_magics.providers.http.dialects.shapes import Json, parsed

CONTENT_TYPE = "text/event-stream"

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_KEEPING_ALIVE = (b"ping", b"keepalive", b"heartbeat")  # whose data need not be JSON
_DONE = b"[DONE]"


async def at_once(content: bytes) -> AsyncIterator[bytes]:
    """Gives a stream that has already come as its one chunk."""
    yield content


async def split(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """Yields each event as soon as it is whole, with the blank line that ends it."""
    pending = bytearray()
    async for chunk in chunks:
        searched = max(0, len(pending) - 3)
        pending += chunk
        while end := _BLANK_LINE.search(pending, searched):
            yield bytes(pending[: end.end()])
            del pending[: end.end()]
            searched = 0
    if pending:
        yield bytes(pending)


def read(event: bytes) -> tuple[list[Json], bool]:
    """Gives the objects in an event, and whether it ends the stream. Raises `ValueError` if it is damaged."""
    fields = [line.partition(b":") for line in event.removeprefix(b"\xef\xbb\xbf").splitlines()]
    if any(name == b"event" and value.strip() in _KEEPING_ALIVE for name, _, value in fields):
        return [], False
    lines = [value.strip() for name, _, value in fields if name == b"data"]
    data = [line for line in lines if line not in (b"", _DONE)]
    if whole := parsed(b"\n".join(data)):
        found = [whole]
    else:  # some servers put no blank line between events
        found = [each for each in map(json.loads, data) if isinstance(each, dict)]
    found += [{"error": json.loads(value)} for name, _, value in fields if name == b"error" and value.strip()]
    return found, _DONE in lines


def written(events: Iterable[Json]) -> bytes:
    """Writes a stream. Only chat completions name no types, and end with a mark."""
    text, named = [], False
    for event in events:
        if named := "type" in event:
            text.append(f"event: {event['type']}\n")
        text.append(f"data: {json.dumps(event)}\n\n")
    if not named:
        text.append("data: [DONE]\n\n")
    return "".join(text).encode()
