"""Puts the exchange between a pydantic-ai model and its server. The model still writes the request.

A copy of the model gets a stand-in for its SDK's client. The SDK's own resources call the stand-in's `post`, which
hands the request to the exchange. Neither the user's model nor its client is changed.
"""

import copy
import functools
from collections.abc import Awaitable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ToolCallPart
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from workflow_magics.providers.http import sse
from workflow_magics.providers.http.dialects import DIALECTS
from workflow_magics.providers.http.dialects.base import Dialect, Reading, tool_call
from workflow_magics.providers.http.dialects.shapes import Json, as_object
from workflow_magics.providers.http.endings import says_cut_off
from workflow_magics.providers.http.exchange import Exchange
from workflow_magics.providers.http.members import client_of, sender_of
from workflow_magics.providers.http.senders import Request, Sender, sdk_of

_JOINER = "\u2060"  # pydantic-ai puts one into a special token in a prompt, and takes it out of the reply


@dataclass(slots=True)
class _Asking:
    exchange: Exchange
    needs_response: bool


class _Read(BaseException):
    """Leaves pydantic-ai once a plain reply is read. To have it read that again would take as long as all the rest."""


_ASKING: ContextVar[_Asking | None] = ContextVar("asking", default=None)


async def ask(exchange: Exchange, request: Awaitable[ModelResponse], *, in_full: bool) -> ModelResponse:
    """Makes a model's `request` through the exchange. A response may have only parts and usage, unless `in_full`."""
    token = _ASKING.set(_Asking(exchange, in_full))
    try:
        return reconciled(exchange, await request)
    except _Read:
        reading = cast(Reading, exchange.reading)
        calls = [ToolCallPart(call.name, call.arguments, call.id) for call in reading.calls]
        parts: list[ModelResponsePart] = [TextPart(reading.text), *calls] if reading.text else [*calls]
        return ModelResponse(parts, usage=exchange.used or RequestUsage())
    finally:
        _ASKING.reset(token)


def reconciled(exchange: Exchange, response: ModelResponse) -> ModelResponse:
    """Makes the exchange's reading and pydantic-ai's response agree. A reply that it did not see is read from that."""
    reading, theirs = exchange.reading, _reading_of(response, exchange.host.model.model_name)
    if reading is None or reading.error:  # a FallbackModel may have gone on to another kind of client
        exchange.reading, used = theirs, response.usage
        exchange.used = used if (used.input_tokens or used.output_tokens) and not used.unmeasured_requests else None
        if response.state not in ("complete", "suspended") and not theirs.reason:
            exchange.reading = None
            raise exceptions.ModelConnectionError("", "the reply broke off")
        return response
    reading.reasoning = reading.reasoning or theirs.reasoning
    if len(reading.calls) == len(theirs.calls) and not any(_JOINER in call.arguments for call in reading.calls):
        # It gives an id to a call that has none, and we keep the digits of the arguments.
        theirs.calls = [
            replace(call, arguments=ours.arguments) for call, ours in zip(theirs.calls, reading.calls, strict=True)
        ]
    reading.calls = theirs.calls
    if reading.text and not theirs.text:  # `mend` kept it from pydantic-ai
        parts: list[ModelResponsePart] = [*response.parts, TextPart(reading.text)]
        return replace(response, parts=parts)
    if _JOINER in reading.text:
        reading.text = theirs.text
    return response


def _reading_of(response: ModelResponse, asked: str) -> Reading:
    details = response.provider_details or {}
    reading = Reading(response.text or "", response.thinking, usage=details | {"cost": response.usage.cost})
    reading.calls = [tool_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]
    reading.logprobs = details.get("logprobs") or []
    if response.model_name != asked:  # which pydantic-ai fills in where the reply has none
        reading.model = response.model_name or None
    reading.reason = str(details.get("finish_reason") or "")
    if response.finish_reason in ("content_filter", "error"):
        reading.refusal = details.get("refusal") or reading.reason or response.finish_reason
    elif response.state == "suspended":
        reading.reason = reading.reason or response.state
    elif response.finish_reason and not says_cut_off(reading.reason):
        reading.reason = response.finish_reason
    return reading


def with_stand_ins(model: Model, sender: Sender | None = None) -> Model:
    """Gives a copy of a model whose requests pass the exchange. One with another kind of client stays as it is."""
    copied = copy.copy(model)
    if isinstance(copied, FallbackModel):
        copied.models = [with_stand_ins(each) for each in copied.models]
    elif isinstance(copied, WrapperModel):
        copied.wrapped = with_stand_ins(copied.wrapped)
    elif sdk_of(client_of(model)) and not sender_of(model):
        copied.__class__ = _with_own_client(type(model))
        vars(copied)["stand_in"] = _StandIn(sender or Sender(client_of(model)))
    else:
        return model
    return copied


@functools.cache
def _with_own_client(kind: type) -> Any:
    return type(kind.__name__, (kind,), {"client": property(lambda self: self.stand_in)})


class _StandIn:
    """Is an SDK's client in all but the requests for a model's reply."""

    def __init__(self, sender: Sender) -> None:
        self.sender = sender

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.sender.client, name)
        if name in ("chat", "responses", "beta"):
            setattr(self, name, found := type(found)(self))
        return found

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Says what it stands for, since pydantic-ai writes other requests for Azure's client, or Bedrock's."""
        return type(self.sender.client)

    def with_options(self, **_: Any) -> "_StandIn":
        """Ignores the retries that a model's settings ask for. The budget must see every request."""
        return self

    async def post(self, path: str, *, cast_to: Any, body: Any = None, options: Any = None, **how: Any) -> Any:
        sender, options = self.sender, dict(options or {})
        dialect = DIALECTS.get(path.partition("?")[0].rpartition("v1/")[2].lstrip("/"))
        if not (dialect and (asking := _ASKING.get())):
            options["max_retries"] = 0
            return await sender.client.post(path, cast_to=cast_to, body=body, options=options, **how)
        exchange, fields = asking.exchange, body | dict(options.pop("extra_json", {}))
        body = {
            name: value
            for name, value in fields.items()
            if not isinstance(value, sender.sdk.Omit | sender.sdk.NotGiven)
        }
        try:
            await exchange.send(sender, dialect, Request(path, body, options))
        except exceptions.ModelHTTPError as error:
            if exchange.status < 400:
                raise
            raise self._status_error(exchange, error.body) from None
        if not asking.needs_response and _is_plain(cast(Reading, exchange.reading)):
            raise _Read
        return self._as_given(dialect, exchange.reply, cast_to, how.get("stream") and how["stream_cls"])

    def _status_error(self, exchange: Exchange, body: Any) -> Exception:
        """Gives the SDK's error, of which pydantic-ai makes a typed one. Agents and fallbacks go by its type."""
        if self.sender.sdk.__name__ == "openai":
            body = as_object(body).get("error", body)
        headers = {name: value for name, value in exchange.headers.items() if name != "content-encoding"}
        response = self._response(exchange.status, headers, exchange.content)
        return cast(Exception, self.sender.sdk.APIStatusError(str(body), response=response, body=body))

    def _as_given(self, dialect: Dialect, reply: Json, cast_to: Any, stream: Any) -> Any:
        """Gives a reply as the SDK would have."""
        dialect.mend(reply)
        if not stream:
            return cast_to.model_construct(**reply)
        response = self._response(200, {"content-type": sse.CONTENT_TYPE}, sse.written(dialect.events(reply)))
        return stream(cast_to=stream.__args__[0], response=response, client=self.sender.client)

    def _response(self, status: int, headers: dict[str, str], content: bytes) -> Any:
        httpx = self.sender.httpx
        raw = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        return httpx.Response(status, headers=raw, content=content, request=httpx.Request("POST", self.base_url))


def _is_plain(reading: Reading) -> bool:
    ids = {call.id for call in reading.calls}
    has_joiner = _JOINER in reading.text or any(_JOINER in call.arguments for call in reading.calls)
    return reading.is_plain and not has_joiner and len(ids - {""}) == len(reading.calls)
