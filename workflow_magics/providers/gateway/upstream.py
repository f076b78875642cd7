"""Sends a child's request on to its model's server with the real key, and reads the reply as it passes back."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from workflow_magics.budget.axes import CAPPED_OUTPUT_TOKENS
from workflow_magics.budget.usage import Usage
from workflow_magics.providers.base import Prompt, Turn
from workflow_magics.providers.contracts import TEXT
from workflow_magics.providers.failures import AskAnotherWay, BrokeOff, CannotStart, ChildFailed
from workflow_magics.providers.gateway import limits
from workflow_magics.providers.gateway.dialects import (
    CHAT,
    DIALECTS,
    MESSAGES,
    Json,
    Reading,
    as_object,
    as_objects,
    as_string,
    parsed,
)
from workflow_magics.providers.gateway.server import FREE_ROUTES, Incoming, Response, refusal
from workflow_magics.providers.hosted import errors, rate_limits
from workflow_magics.providers.hosted.chat import Shared
from workflow_magics.providers.hosted.extras import extras_of
from workflow_magics.providers.hosted.members import client_of
from workflow_magics.providers.hosted.usage import TOOL_PROMPT, UsageReader
from workflow_magics.providers.hosted.wire import Wire
from workflow_magics.providers.reasoning import joined, part_reasoning

# No other header passes. One could hold the token, or choose another account or a dearer tier.
_SENT_ON = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "originator", "session_id", "x-app")
_SENT_BACK = ("content-type", "retry-after", "retry-after-ms", "request-id", "x-request-id", "x-should-retry")
_AGENTS_OWN_TOOLS = re.compile(r"|function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory)_\d+")
_FILE_PARTS = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "item_reference")
_CONTENT = ("model", "messages", "input", "system", "instructions")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class Forwarding:
    """One request for a reply. `send` may be called again until the client has been sent anything.

    A stream is passed on event by event. Every reply is also left whole in `response`.
    """

    def __init__(self, incoming: Incoming, shared: Shared, tool_calls_left: Callable[[], float]) -> None:
        self._incoming, self._shared, self._tool_calls_left = incoming, shared, tool_calls_left
        self._dialect, body = DIALECTS[incoming.route], incoming.body
        self._limit_names = {self._dialect.limit_name, *["max_completion_tokens"] * (self._dialect is CHAT)}
        self._own_limit = limits.own_limit(body, self._limit_names)
        self._wants_usage = self._dialect is not CHAT or as_object(body.get("stream_options")).get("include_usage")
        extras = extras_of(shared.model, {"extra_body": _settings(body), "extra_headers": incoming.own_headers})
        if _has_files([body.get("messages"), body.get("input")]):
            extras = replace(extras, unbounded="it sends a file, whose tokens its size does not bound")
        # No token is shorter than a byte, and JSON's own punctuation covers what a server puts round each message.
        size = len(incoming.content) + (TOOL_PROMPT if body.keys() & {"tools", "response_format", "text"} else 0)
        self._usage = UsageReader(Prompt(" " * size, TEXT), [], None, replace(extras, own_limit=None), shared.billing)
        bound = self._usage.bound(None)
        # A stream that is cut off cannot be asked for again, so it is never given the lowest limits.
        least = max(bound.least_limit, CAPPED_OUTPUT_TOKENS if body.get("stream") else 0)
        self.bound = replace(bound, output_tokens=self._own_limit, least_limit=min(least, self._own_limit or least))
        self.response: Response | None = None
        self.cut_off_at: int | None = None  # our limit, if that ended the reply

    async def send(self, limit: int | None) -> Turn:
        lowered = limits.if_lower(limit, self._own_limit)
        reading, sent, self.response = Reading(), datetime.now(UTC), None
        body, wire = self._body(lowered), Wire()
        try:
            async with _requesting(self._shared, self._incoming, body) as reply:
                wire.headers = reply.headers
                if reply.is_success and "event-stream" in reply.headers.get("content-type", ""):
                    await self._pass_on(reply, reading)
                else:
                    self._read_whole(await _response_of(reply, self._shared), reading)
        except exceptions.ModelAPIError as error:
            if not reading.ended:
                return self._failed(error, body, lowered)
        usage = self._read_usage(reading, wire, sent) if reading.ended else None
        self._usage.check(usage, wire, None, lowered or self._own_limit)
        if reading.error:
            error_inside = errors.error_inside(
                reading.error, wire.headers, began=self._incoming.answered or bool(usage)
            )
            self.response = self.response or refusal(502, errors.described(error_inside, self._shared.keys))
            return self._failed(error_inside, body, lowered, usage)
        if not reading.ended:
            raise BrokeOff("transport", "the reply broke off")
        self.cut_off_at = lowered if reading.cut_off else None
        text = part_reasoning(reading.text)
        turn = Turn(text.answer, usage, reading.tool_calls, reasoning=joined(reading.reasoning, text.reasoning))
        turn.truncated, turn.answered_by = bool(self.cut_off_at) and not self._incoming.answered, reading.model
        turn.allowances = rate_limits.allowances(wire.headers)
        return turn

    def _body(self, limit: int | None) -> Json:
        body = dict(self._incoming.body)
        if body.get("stream") and not self._wants_usage:
            body["stream_options"] = as_object(body.get("stream_options")) | {"include_usage": True}
        if limit:
            given = limits.lowered(body, limit)
            body |= given if self._limit_names & given.keys() else given | {self._limit_name(): limit}
        return body

    def _limit_name(self) -> str:
        model = self._shared.model
        takes_newer = model.system != "anthropic" and model.profile.get("openai_chat_supports_max_completion_tokens", 1)
        newer = self._dialect is CHAT and (takes_newer or self._shared.limit_renamed)
        return "max_completion_tokens" if newer else self._dialect.limit_name

    def _read_whole(self, response: Response, reading: Reading) -> None:
        self.response, data = response, parsed(response.body or b"")
        if not 200 <= response.status < 300:
            said = data or (response.body or b"").decode(errors="replace")
            raise exceptions.ModelHTTPError(response.status, "", said, headers=response.headers)
        self._dialect.read(data or {}, reading)
        reading.ended = True

    async def _pass_on(self, reply: httpx2.Response, reading: Reading) -> None:
        incoming, passed = self._incoming, list[bytes]()
        async for event in _events(reply):
            lines = [line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")]
            if data := parsed(b"\n".join(lines)):
                self._dialect.read(data, reading)
            reading.ended |= lines == [b"[DONE]"]
            if reading.error and not incoming.answered:  # so it can still be sent again
                return
            if not self._wants_usage and data and data.get("usage") and not data.get("choices"):
                continue
            passed.append(_without_keys(event, self._shared))
            # An agent may run a tool as soon as it has the call. The rest is still read, for its usage.
            if len(reading.calls) <= self._tool_calls_left():
                if not incoming.answered:
                    incoming.respond(Response(reply.status_code, _sent_back(reply)))
                incoming.write(passed[-1])
        if reading.ended and not reading.error:
            self.response = Response(reply.status_code, _sent_back(reply), b"".join(passed))

    def _read_usage(self, reading: Reading, wire: Wire, sent: datetime) -> Usage | None:
        wire.usage, used = reading.usage, RequestUsage()
        if counts := self._dialect.counts(reading.usage):
            provider, flavor = self._dialect.usage_format
            data = {"model": reading.model or "", "usage": counts}
            used = RequestUsage.extract(
                data, provider=provider, provider_url="", provider_fallback=provider, api_flavor=flavor
            )
        if reading.searches:
            vars(used)["web_searches"] = reading.searches
        details = {"service_tier": reading.service_tier} if reading.service_tier else None
        return self._usage.read(ModelResponse([], usage=used, provider_details=details), wire, sent)

    def _failed(self, error: Exception, body: Json, lowered: int | None, usage: Usage | None = None) -> Turn:
        """Raises the failure that an error means, unless it says that our limit cut the reply off."""
        shared, detail = self._shared, errors.described(error, self._shared.keys)
        if self._incoming.answered:
            raise BrokeOff("transport", detail, usage) from None
        if lowered and errors.says_cut_off(error):
            return Turn("", usage, truncated=True)
        if "max_tokens" in body.keys() - self._incoming.body.keys() and errors.says_limit_is_renamed(error):
            shared.limit_renamed = True
            raise AskAnotherWay(detail) from None
        failure = errors.translated(error, shared.model.base_url, shared.keys)
        if isinstance(failure, ChildFailed):
            failure.usage = usage
        raise failure from None


async def forward_free(incoming: Incoming, shared: Shared) -> Response:
    """Sends on a request that no vendor bills: for the list of models, or for a count of tokens."""
    try:
        async with _requesting(shared, incoming, incoming.body) as reply:
            return await _response_of(reply, shared)
    except exceptions.ModelAPIError as error:
        return refusal(502, errors.described(error, shared.keys))


def check_reachable(shared: Shared, name: str) -> None:
    """Raises `CannotStart` unless the model's client is one that can send the gateway's protocols."""
    if len(shared.members) > 1 or not _sdk_of(shared):
        raise CannotStart(
            f"the gateway speaks OpenAI's and Anthropic's protocols, and {name} is reached by another. "
            "Name its vendor's OpenAI-compatible address with --base-url, or use a pydantic-ai Agent"
        )


def _sdk_of(shared: Shared) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(client_of(shared.model)).__mro__)
    return next((package for package in packages if package in ("openai", "anthropic")), None)


@contextlib.asynccontextmanager
async def _requesting(shared: Shared, incoming: Incoming, body: Json) -> AsyncIterator[httpx2.Response]:
    """Makes one request with the model's own client, which knows its address, key, proxy and certificates."""
    client, is_anthropic = client_of(shared.model), _sdk_of(shared) == "anthropic"
    headers = {name: incoming.headers[name] for name in _SENT_ON if name in incoming.headers}
    if incoming.route.startswith(MESSAGES.path) and not is_anthropic:
        headers["x-api-key"] = client.api_key  # a server may speak both protocols
    headers |= {**((shared.model.settings or {}).get("extra_headers") or {}), **incoming.own_headers}
    options = {"headers": headers, "params": incoming.query, "max_retries": 0, "timeout": None}
    path = f"/v1/{incoming.route}" if is_anthropic else f"/{incoming.route}"
    with _as_connection_error(shared):
        try:
            if FREE_ROUTES.get(incoming.route) == "GET":
                reply = await client.get(path, cast_to=httpx2.Response, options=options)
            else:
                reply = await client.post(
                    path, cast_to=httpx2.Response, content=_encoded(body), options=options, stream=True
                )
        except Exception as error:
            if not isinstance(reply := getattr(error, "response", None), httpx2.Response):
                raise
        async with contextlib.aclosing(reply):
            yield reply


@contextlib.contextmanager
def _as_connection_error(shared: Shared) -> Iterator[None]:
    try:
        yield
    except exceptions.ModelAPIError:
        raise
    except Exception as error:  # each SDK and each transport has errors of its own
        never_sent = isinstance(error.__cause__, _NEVER_SENT)
        message = str(error) or type(error).__name__
        raise exceptions.ModelConnectionError("", message, phase="connect" if never_sent else None) from error


async def _events(reply: httpx2.Response) -> AsyncIterator[bytes]:
    """Yields each server-sent event as soon as it is whole, with the blank line that ends it."""
    pending = bytearray()
    async for chunk in reply.aiter_bytes():
        searched = max(0, len(pending) - 3)
        pending += chunk
        while end := _EVENT_END.search(pending, searched):
            yield bytes(pending[: end.end()])
            del pending[: end.end()]
            searched = 0
    if pending:
        yield bytes(pending)


async def _response_of(reply: httpx2.Response, shared: Shared) -> Response:
    return Response(reply.status_code, _sent_back(reply), _without_keys(await reply.aread(), shared))


def _sent_back(reply: httpx2.Response) -> dict[str, str]:
    return {name: reply.headers[name] for name in _SENT_BACK if name in reply.headers}


def _without_keys(content: bytes, shared: Shared) -> bytes:
    """Removes keys from a reply, since some servers quote the one that they reject."""
    return shared.keys.without(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _encoded(body: Json) -> bytes:
    # A lone surrogate can only stand inside a string, where Python's escape for it is also JSON's.
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _settings(body: Json) -> Json:
    """Gives the fields that may add to a request's cost. Tools that the agent runs and edits that only trim do not."""
    settings = {name: value for name, value in body.items() if name not in _CONTENT}
    tools = as_objects(body.get("tools"))
    settings["tools"] = [tool for tool in tools if not _AGENTS_OWN_TOOLS.fullmatch(as_string(tool.get("type")))]
    edits = as_objects(as_object(body.get("context_management")).get("edits"))
    if edits and all(as_string(edit.get("type")).startswith("clear_") for edit in edits):
        del settings["context_management"]
    return settings


def _has_files(content: Any) -> bool:
    if isinstance(content, dict):
        return content.get("type") in _FILE_PARTS or _has_files([content.get("content"), content.get("output")])
    return isinstance(content, list) and any(map(_has_files, content))
