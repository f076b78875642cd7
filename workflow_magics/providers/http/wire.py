"""A reply as the server sent it, before an SDK reads it.

The SDKs drop what they do not know, such as a reported cost, and reject a paid answer for a flaw in the fields around
it. So a hook on their HTTP client keeps the body, and hands them a mended one.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from workflow_magics.answers.reasoning import TAGS

_LONG = 100_000  # characters, past which pydantic-ai's search for think tags would hold up the loop


@dataclass(slots=True)
class Wire:
    """What came back for one request. It stays empty for a client that is not built on httpx, and for an HTTP error."""

    seen: bool = False
    body: dict[str, Any] | None = None  # mended, if it was one JSON object
    model: Any = None
    usage: dict[str, Any] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    error: Any = None  # one that came with HTTP 200
    tells_cut_off: bool = True  # llama.cpp's Responses route calls every reply completed
    text: str | None = None  # content kept from pydantic-ai, which cuts out a think block wherever it stands
    arguments: dict[str, str] = field(default_factory=dict)  # by tool call id, where they came as an object


LISTENING: ContextVar[Wire | None] = ContextVar("wire", default=None)


@contextlib.contextmanager
def listening(clients: list[Any]) -> Iterator[Wire]:
    """Fills a `Wire` with the reply to the request made inside. The hook leaves a client's other requests alone."""
    for client in clients:
        hooks = getattr(getattr(client, "_client", None), "event_hooks", None)
        if hooks is not None and _listen not in hooks["response"]:
            hooks["response"].append(_listen)
    token = LISTENING.set(wire := Wire())
    try:
        yield wire
    finally:
        LISTENING.reset(token)


async def _listen(response: Any) -> None:
    if (wire := LISTENING.get()) is None:
        return
    Wire.__init__(wire)  # a FallbackModel may have had an earlier reply
    if not response.is_success:
        return
    content = await response.aread()
    if hear(wire, content, response.headers):
        response._content = json.dumps(wire.body).encode()


def hear(wire: Wire, content: bytes, headers: Mapping[str, str]) -> bool:
    """Reads a successful reply into `wire`, and says whether the SDK should get the mended body."""
    wire.seen, wire.headers = True, headers
    if "event-stream" in headers.get("content-type", ""):
        _read_events(content, wire)
    elif isinstance(body := _parsed(content), dict):
        wire.body = body
        return _read_body(body, content, wire)
    return False


def _parsed(content: bytes, **options: Any) -> Any:
    try:
        body = json.loads(content, **options)
    except (ValueError, RecursionError):
        return None  # and the SDK says what is wrong with it
    return body[0] if isinstance(body, list) and body else body  # Gemini puts an error in a list


def _read_events(content: bytes, wire: Wire) -> None:
    """Reads a stream of Anthropic's events, which is the only kind that we ask for."""
    lines = (line[5:] for line in content.splitlines() if line.startswith(b"data:"))
    for event in (_parsed(line) for line in lines if b'"usage"' in line or b'"error"' in line):
        if isinstance(event, dict):
            message = event["message"] if isinstance(event.get("message"), dict) else event
            wire.model, wire.error = wire.model or message.get("model"), wire.error or event.get("error")
            wire.usage |= _object(message.get("usage"))


def _read_body(body: dict[str, Any], content: bytes, wire: Wire) -> bool:
    """Reads a reply into `wire`, mends it in place, and says whether the SDK should get the mended one."""
    wire.model, wire.usage = body.get("model"), _object(body.get("usage"))
    sent_error = body.get("error")
    wire.error = _error_in(body) or (body.copy() if body.get("object") == "error" else None)
    wire.tells_cut_off = "output" not in body or "incomplete_details" in body
    may_call = b'"arguments"' in content or b'"input"' in content
    if may_call and any(isinstance(arguments, dict) for _, arguments in _tool_calls(body)):
        calls = _tool_calls(_parsed(content, parse_float=Decimal))
        wire.arguments = {call_id: _written(each) for call_id, each in calls if isinstance(each, dict)}
    if choices := _objects(body.get("choices")):
        _mend_completion(body, choices[0], wire)
    for item in _objects(body.get("output")):
        if isinstance(item.get("arguments"), dict):
            item["arguments"] = json.dumps(item["arguments"])
    return bool(choices or wire.arguments or sent_error)


def _error_in(holder: dict[str, Any]) -> Any:
    """Takes out an error. Some servers send a blank one beside every answer."""
    error = holder.pop("error", None)
    return None if isinstance(error, dict) and not any(error.values()) else error


def _mend_completion(body: dict[str, Any], choice: dict[str, Any], wire: Wire) -> None:
    """Mends a chat completion, since most servers follow that API only roughly."""
    envelope = {"id": str(body.get("id") or ""), "model": str(wire.model or ""), "created": 0}
    body |= envelope | {"object": "chat.completion", "choices": [choice], "usage": mended_usage(body.get("usage"))}
    wire.error = wire.error or _error_in(choice)
    choice |= {"index": 0, "finish_reason": str(choice.get("finish_reason") or "").strip() or None}
    if not isinstance(message := choice.get("message"), dict):
        return
    message["role"] = "assistant"
    if isinstance(text := message.get("content"), str) and (len(text) > _LONG or any(tag in text for tag in TAGS)):
        wire.text, message["content"] = text, None
    for call in _objects(message.get("tool_calls")):
        function = _object(call.get("function"))
        call["id"], arguments = str(call.get("id") or ""), function.get("arguments")
        function["arguments"] = arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def mended_usage(usage: Any) -> dict[str, Any] | None:
    """Repairs a server's usage, or drops half a count. Some bill reasoning as output but show it only in the total."""
    match usage:
        case {"prompt_tokens": int(sent), "completion_tokens": int(received)} if min(sent, received) >= 0:
            total = usage.get("total_tokens")
            if isinstance(total, int) and total > sent + received:
                return {**usage, "completion_tokens": total - sent, "completion_tokens_details": None}
            return {**usage, "total_tokens": sent + received}
    return None


def _tool_calls(body: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Gives the id and arguments of each tool call in a reply, in any of the three dialects."""
    messages = [_object(choice.get("message")) for choice in _objects(body.get("choices"))]
    calls = [call for message in messages for call in _objects(message.get("tool_calls"))]
    for call in (*calls, *_objects(body.get("output")), *_objects(body.get("content"))):
        if call_id := call.get("call_id") or call.get("id"):
            yield str(call_id), _object(call.get("function", call)).get("arguments", call.get("input"))


def _written(data: Any) -> str:
    """Writes JSON in which each number keeps the digits that it came with."""
    if isinstance(data, dict):
        return f"{{{','.join(f'{_written(name)}:{_written(value)}' for name, value in data.items())}}}"
    if isinstance(data, list):
        return f"[{','.join(map(_written, data))}]"
    return str(data) if isinstance(data, Decimal) else json.dumps(data, ensure_ascii=False)


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
