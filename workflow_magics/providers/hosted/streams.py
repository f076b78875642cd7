"""Streams a reply, for those who watch it come.

The SDKs read a stream by other rules than a whole reply, and forgive less. So a hook reads OpenAI's streams itself, and
hands the SDK the whole reply that they add up to. A streamed answer and its bill are then what they would have been.
"""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import httpx2
from pydantic_ai import direct
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from workflow_magics.providers.http import errors
from workflow_magics.providers.http.extras import body_of
from workflow_magics.providers.http.members import client_of, members

Dialect = Literal["chat", "responses", "messages"]

# What to add to a request's body. Anthropic's SDK reads its own stream, as it must for a long reply.
_ASKING: dict[Dialect, dict[str, Any]] = {
    "chat": {"stream": True, "stream_options": {"include_usage": True}},
    "responses": {"stream": True},
}

_DIALECTS: dict[str, Dialect] = {
    "OpenAIChatModel": "chat",
    "OpenAIResponsesModel": "responses",
    "AnthropicModel": "messages",
}
_IN_PIECES = ("content", "reasoning", "reasoning_content", "refusal", "arguments", "text", "summary")
_RESPONSE_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_LINE_END = re.compile(rb"\r\n|\r|\n")


@dataclass(frozen=True)
class Stream:
    dialect: Dialect
    show: Callable[[str], None]


_READING: ContextVar[Stream | None] = ContextVar("stream", default=None)


def dialect_of(models: list[Model]) -> Dialect | None:
    """Gives the kind of stream that a model sends, if it is one that we can read."""
    if len(models) > 1 or _hooks(models[0]) is None:
        return None
    return next((_DIALECTS[kind.__name__] for kind in type(models[0]).__mro__ if kind.__name__ in _DIALECTS), None)


def is_refused(error: Exception) -> bool:
    """Whether a server turned a request away for asking to stream, as OpenAI does to an unverified account."""
    return getattr(error, "status_code", 0) in (400, 422, 501) and "stream" in errors.all_said(error).lower().replace(
        "upstream", ""
    )


async def request(
    model: Model, asked: list[ModelMessage], stream: Stream, model_settings: ModelSettings, **options: Any
) -> ModelResponse:
    """Makes one request, and shows its reply's text as it comes."""
    (inner,) = members(model)
    if (hooks := _hooks(inner)) is not None and _read not in hooks:
        hooks.insert(0, _read)
    token = _READING.set(stream)
    try:
        if stream.dialect in _ASKING:
            body = body_of({**(inner.settings or {}), **model_settings}) | _ASKING[stream.dialect]
            settings = model_settings | ModelSettings(extra_body=body)
            return await direct.model_request(model, asked, model_settings=settings, **options)
        async with direct.model_request_stream(model, asked, model_settings=model_settings, **options) as reply:
            async for _ in reply:
                pass
        return reply.get()
    finally:
        _READING.reset(token)


def _hooks(model: Model) -> list[Any] | None:
    hooks: dict[str, list[Any]] = getattr(getattr(client_of(model), "_client", None), "event_hooks", {})
    return hooks.get("response")


async def _read(response: Any) -> None:
    stream = _READING.get()
    if not stream or not response.is_success or "event-stream" not in response.headers.get("content-type", ""):
        return
    received: list[bytes] = []
    whole: dict[str, Any] = {}
    async for event in _events(response, received):
        if text := _text_in(event):
            stream.show(text)
        if stream.dialect == "chat":
            _add_chunk(whole, event)
        elif stream.dialect == "responses" and event.get("type") in (*_RESPONSE_ENDINGS, "error"):
            whole = event.get("response") or {"error": event.get("error") or event}
    response._content = b"".join(received)
    if stream.dialect == "messages":
        return
    if not (_chat_ended(whole, response._content) if stream.dialect == "chat" else whole):
        raise httpx2.RemoteProtocolError("the reply broke off", request=response.request)
    response._content, response.headers["content-type"] = json.dumps(whole).encode(), "application/json"


async def _events(response: Any, received: list[bytes]) -> AsyncIterator[dict[str, Any]]:
    """Yields the JSON of each server-sent event. It splits bytes, since text has more line ends than a stream has."""
    rest = b""
    async for chunk in response.aiter_bytes():
        received.append(chunk)
        *lines, rest = _LINE_END.split(rest + chunk)
        for event in filter(None, map(_event_in, lines)):
            yield event
    with contextlib.suppress(httpx2.RemoteProtocolError):  # a last line that is cut short is found by what it lacks
        if last := _event_in(rest):
            yield last


def _event_in(line: bytes) -> dict[str, Any] | None:
    field, _, data = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
    if field not in (b"data", b"error") or data.strip() in (b"", b"[DONE]"):
        return None
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):  # to go on would leave a hole in the answer
        raise httpx2.RemoteProtocolError("a part of the reply is not JSON") from None
    return {"error": event} if field == b"error" else event if isinstance(event, dict) else None


def _text_in(event: dict[str, Any]) -> str | None:
    match event:
        case (
            {"choices": [{"delta": {"content": str(text)}}, *_]}
            | {"type": "response.output_text.delta", "delta": str(text)}
            | {"type": "content_block_delta", "delta": {"text": str(text)}}
        ):
            return text
    return None


def _add_chunk(completion: dict[str, Any], chunk: dict[str, Any]) -> None:
    completion |= {name: value for name, value in chunk.items() if value and name != "choices"}
    for choice in chunk.get("choices") or ():
        if isinstance(choice, dict) and not choice.get("index"):
            (whole,) = completion.setdefault("choices", [{"message": {}}])
            _merge(whole, {"message" if name == "delta" else name: value for name, value in choice.items()})


def _merge(whole: dict[str, Any], piece: dict[str, Any]) -> None:
    """Adds a piece of a streamed object. Text is joined, and a list's items are matched by their `index`."""
    for name, value in piece.items():
        known = whole.get(name)
        if isinstance(value, dict) and isinstance(known, dict):
            _merge(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            for item in value:
                if same := next((each for each in reversed(known) if _continues(each, item)), None):
                    _merge(same, item)
                else:
                    known.append(item)
        elif isinstance(value, str) and isinstance(known, str) and name in _IN_PIECES:
            whole[name] += value
        elif value or not known:
            whole[name] = value


def _continues(earlier: Any, item: Any) -> bool:
    """Whether `item` is more of `earlier`. Some servers number every tool call 0, and give each an id of its own."""
    if not (isinstance(earlier, dict) and isinstance(item, dict) and ("index" in item or "function" in item)):
        return False
    return earlier.get("index") == item.get("index") and all(
        not item.get(name) or earlier.get(name) in (None, "", item[name]) for name in ("id", "type")
    )


def _chat_ended(completion: dict[str, Any], content: bytes) -> bool:
    finished = any(choice.get("finish_reason") or choice.get("error") for choice in completion.get("choices", ()))
    return bool(finished or completion.get("error") or re.search(rb"^data: ?\[DONE\]\s*\Z", content, re.MULTILINE))
