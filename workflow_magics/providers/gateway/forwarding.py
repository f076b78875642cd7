"""One request through the gateway: its worst case, its output limit, and its reply, which is read as it passes."""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import httpx2
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from workflow_magics.answers.contracts import TEXT
from workflow_magics.answers.reasoning import joined, part_reasoning
from workflow_magics.budget.axes import CAPPED_OUTPUT_TOKENS
from workflow_magics.budget.usage import Usage
from workflow_magics.failures import AskAnotherWay, BrokeOff, ChildFailed
from workflow_magics.providers.base import Prompt, Turn
from workflow_magics.providers.gateway import limits, upstream
from workflow_magics.providers.gateway.server import Incoming, Response, refusal
from workflow_magics.providers.hosted.chat import Shared
from workflow_magics.providers.hosted.usage import TOOL_PROMPT, UsageReader
from workflow_magics.providers.http import errors, rate_limits
from workflow_magics.providers.http.dialects import (
    CHAT,
    DIALECTS,
    Json,
    Reading,
    as_object,
    as_objects,
    as_string,
    parsed,
)
from workflow_magics.providers.http.extras import extras_of
from workflow_magics.providers.http.wire import Wire
from workflow_magics.providers.streaming import LISTENER

_AGENTS_OWN_TOOLS = re.compile(r"|function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory)_\d+")
_FILE_PARTS = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "item_reference")
_CONTENT = ("model", "messages", "input", "system", "instructions")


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
            async with upstream.requesting(self._shared, self._incoming, body) as reply:
                wire.headers = reply.headers
                if reply.is_success and "event-stream" in reply.headers.get("content-type", ""):
                    await self._pass_on(reply, reading)
                else:
                    self._read_whole(await upstream.response_of(reply, self._shared), reading)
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
        async for event in upstream.events(reply):
            lines = [line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")]
            if data := parsed(b"\n".join(lines)):
                shown = len(reading.text)
                self._dialect.read(data, reading)
                if (show := LISTENER.get()) and len(reading.text) > shown:
                    show(reading.text[shown:])
            reading.ended |= lines == [b"[DONE]"]
            if reading.error and not incoming.answered:  # so it can still be sent again
                return
            if not self._wants_usage and data and data.get("usage") and not data.get("choices"):
                continue
            passed.append(upstream.without_keys(event, self._shared))
            # An agent may run a tool as soon as it has the call. The rest is still read, for its usage.
            if len(reading.calls) <= self._tool_calls_left():
                if not incoming.answered:
                    incoming.respond(Response(reply.status_code, upstream.headers_of(reply)))
                incoming.write(passed[-1])
        if reading.ended and not reading.error:
            self.response = Response(reply.status_code, upstream.headers_of(reply), b"".join(passed))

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
