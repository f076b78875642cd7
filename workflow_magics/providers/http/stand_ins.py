"""Puts the exchange between a pydantic-ai model and its server. The model still writes the request.

A copy of the model gets a stand-in for its SDK's client. The SDK's own resources call the stand-in's `post`, which
hands the request to the exchange. Neither the user's model nor its client is changed.
"""

import copy
import functools
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

from opentelemetry import trace
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from workflow_magics.memo import Memo
from workflow_magics.providers.http import sse
from workflow_magics.providers.http.dialects import DIALECTS
from workflow_magics.providers.http.dialects.base import Dialect
from workflow_magics.providers.http.dialects.shapes import as_object
from workflow_magics.providers.http.exchange import Exchange
from workflow_magics.providers.http.members import client_of, sender_of
from workflow_magics.providers.http.model_responses import plain_response, reconciled
from workflow_magics.providers.http.senders import Request, Sender, sdk_of

_BULKY = ("messages", "input", "tools", "response_format", "text")


class _Asking(NamedTuple):
    exchange: Exchange
    is_routine: bool
    span: trace.Span  # that was current before pydantic-ai could begin one


class _Read(BaseException):
    """Leaves pydantic-ai with a plain reply's response. Its own reading would add a third to a request's CPU time."""


_ASKING: ContextVar[_Asking | None] = ContextVar("asking", default=None)


async def ask(exchange: Exchange, request: Awaitable[ModelResponse], *, is_routine: bool) -> ModelResponse:
    """Makes a model's `request` through the exchange.

    It `is_routine` if we made all of it, the model included. We then know what it holds and what is needed of its
    reply, so the libraries are spared work that would change neither.
    """
    token = _ASKING.set(_Asking(exchange, is_routine, trace.get_current_span()))
    try:
        return reconciled(exchange, await request)
    except _Read as read:
        return cast(ModelResponse, read.args[0])
    finally:
        _ASKING.reset(token)


def _is_routine() -> bool:
    asking = _ASKING.get()
    return bool(asking and asking.is_routine)


def with_stand_ins(model: Model, sender: Sender | None = None) -> Model:
    """Gives a copy of a model whose requests pass the exchange. One with another kind of client stays as it is."""
    copied = copy.copy(model)
    if isinstance(copied, FallbackModel):
        copied.models = [with_stand_ins(each) for each in copied.models]
    elif isinstance(copied, WrapperModel):
        copied.wrapped = with_stand_ins(copied.wrapped)
    elif sdk_of(client_of(model)) and not sender_of(model):
        copied.__class__ = _with_own_client(type(model))
        vars(copied).update(stand_in=_StandIn(sender or Sender(client_of(model))), prepared=Memo())
    else:
        return model
    return copied


@functools.cache
def _with_own_client(kind: type) -> Any:
    class Copied(kind):  # type: ignore[misc]
        @property
        def client(self) -> Any:
            return self.stand_in

        def prepare_request(self, settings: Any, parameters: Any) -> Any:
            """Fits a fan-out's tools and schema to the model once, and not for each request."""
            if not _is_routine():
                return super().prepare_request(settings, parameters)
            key = id(parameters), repr(settings)
            _, (settings, parameters) = self.prepared.get(key, self._prepare, settings, parameters)
            return settings and dict(settings), parameters

        def _prepare(self, settings: Any, parameters: Any) -> Any:
            return parameters, super().prepare_request(settings, parameters)  # holding them keeps their id from reuse

    Copied.__name__ = kind.__name__
    return Copied


class _Resource:
    """One of an SDK's resources. It gets the bulk of our own requests as `extra_body`, which it does not walk."""

    def __init__(self, resource: Any) -> None:
        self._resource = resource

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._resource, name)
        return _Resource(found) if name in ("completions", "messages") else found

    def create(self, **fields: Any) -> Any:
        if _is_routine():
            bulk = {name: fields[name] for name in _BULKY if isinstance(fields.get(name), list | dict)}
            fields |= {name: type(value)() for name, value in bulk.items()}
            fields["extra_body"] = bulk | (fields.get("extra_body") or {})
        return self._resource.create(**fields)


class _StandIn:
    """Is an SDK's client in all but the requests for a model's reply."""

    def __init__(self, sender: Sender) -> None:
        self.sender, self.default_headers = sender, sender.client.default_headers
        self._unset = sender.sdk.Omit, sender.sdk.NotGiven

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.sender.client, name)
        if name in ("chat", "responses", "beta"):
            setattr(self, name, found := _Resource(type(found)(self)))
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
        body = {name: value for name, value in fields.items() if not isinstance(value, self._unset)}
        try:
            await exchange.send(sender, dialect, Request(path, body, options))
        except exceptions.ModelHTTPError as error:
            if exchange.status < 400:
                raise
            raise self._status_error(exchange, error.body) from None
        is_traced = trace.get_current_span() is not asking.span  # and that span should get its response
        if asking.is_routine and not is_traced and (response := plain_response(exchange)):
            raise _Read(response)
        return self._as_given(dialect, exchange, cast_to, how.get("stream") and how["stream_cls"])

    def _status_error(self, exchange: Exchange, body: Any) -> Exception:
        """Gives the SDK's error, of which pydantic-ai makes a typed one. Agents and fallbacks go by its type."""
        if self.sender.sdk.__name__ == "openai":
            body = as_object(body).get("error", body)
        headers = {name: value for name, value in exchange.headers.items() if name != "content-encoding"}
        response = self._response(exchange.status, headers, exchange.content)
        return cast(Exception, self.sender.sdk.APIStatusError(str(body), response=response, body=body))

    def _as_given(self, dialect: Dialect, exchange: Exchange, cast_to: Any, stream: Any) -> Any:
        """Gives a reply as the SDK would have."""
        assert exchange.reading
        dialect.mend(reply := exchange.reply, exchange.reading)
        if not stream:
            return cast_to.model_construct(**reply)
        response = self._response(200, {"content-type": sse.CONTENT_TYPE}, sse.written(dialect.events(reply)))
        return stream(cast_to=stream.__args__[0], response=response, client=self.sender.client)

    def _response(self, status: int, headers: dict[str, str], content: bytes) -> Any:
        httpx = self.sender.httpx
        raw = [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        return httpx.Response(status, headers=raw, content=content, request=httpx.Request("POST", self.base_url))
