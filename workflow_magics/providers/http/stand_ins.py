"""Puts the exchange between a pydantic-ai model and its server. The model still writes the request.

A copy of the model gets a stand-in for its SDK's client. The SDK's own resources call the stand-in's `post`, which
hands the request to the exchange. Neither the user's model nor its client is changed.
"""

import contextlib
import copy
import functools
import json
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from opentelemetry import trace
from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

from workflow_magics.providers.http import sse
from workflow_magics.providers.http.dialects import CHAT, DIALECTS, RESPONSES
from workflow_magics.providers.http.dialects.base import Dialect
from workflow_magics.providers.http.dialects.shapes import as_object
from workflow_magics.providers.http.exchange import Exchange
from workflow_magics.providers.http.members import client_of, sender_of
from workflow_magics.providers.http.model_responses import plain_response, reconciled
from workflow_magics.providers.http.ollama.sender import OllamaSender
from workflow_magics.providers.http.senders import Request, Sender, sdk_of
from workflow_magics.providers.streaming import PAID


class Written(NamedTuple):
    """A request as pydantic-ai wrote it."""

    sender: Sender
    dialect: Dialect
    request: Request


@dataclass(slots=True)
class _Asking:
    exchange: Exchange | None  # with none, the request is only written
    is_routine: bool = False
    was_sent: bool = False  # already, so that pydantic-ai is only given its reply or its `error`
    error: Exception | None = None
    span: trace.Span = field(default_factory=trace.get_current_span)  # from before pydantic-ai could begin one
    is_sending: bool = False  # through `exchange` itself
    unanswered: int = 0  # requests that are in flight, or were cancelled there
    has_reply: bool = False

    @contextlib.contextmanager
    def sending(self) -> Iterator[Exchange]:
        """Gives the exchange for one request, and counts that as unanswered until it has a reply or an error.

        A wrapper may ask side by side. Each further request then gets an exchange of its own.
        """
        assert self.exchange
        is_further, self.is_sending = self.is_sending, True
        self.unanswered += 1
        self._tell_the_run(self.exchange)
        try:
            yield self.exchange.sibling() if is_further else self.exchange
        except Exception:
            self.unanswered -= 1
            raise
        else:
            self.unanswered, self.has_reply = self.unanswered - 1, True
        finally:
            if not is_further:
                self.is_sending = False
            self._tell_the_run(self.exchange)

    def _tell_the_run(self, exchange: Exchange) -> None:
        if self.has_reply and not self.is_routine and (paid := exchange.paid):
            PAID.get()(paid, self.unanswered > 0)


class _Left(BaseException):
    """Leaves pydantic-ai with what we came for."""


_ASKING: ContextVar[_Asking | None] = ContextVar("asking", default=None)


async def ask(
    exchange: Exchange,
    request: Callable[[], Awaitable[ModelResponse]],
    *,
    is_routine: bool = False,
    written: Written | None = None,
) -> ModelResponse:
    """Makes a model's `request` through the exchange.

    It `is_routine` if we made all of it, the model included. pydantic-ai then need not read a plain reply, nor write a
    request that is already `written`.
    """
    asking = _Asking(exchange, is_routine, was_sent=bool(written))
    if written:
        try:
            await exchange.send(*written)
        except exceptions.AgentRunError as error:
            asking.error = error
        if not asking.error and (response := plain_response(exchange)):
            return response
    token = _ASKING.set(asking)
    try:
        return reconciled(exchange, await request())
    except _Left as left:
        return cast(ModelResponse, left.args[0])
    finally:
        _ASKING.reset(token)


async def write(request: Awaitable[ModelResponse]) -> Written | None:
    """Gives what the `request` of a model with a stand-in would send, or `None` if pydantic-ai refuses it."""
    token = _ASKING.set(_Asking(None))
    try:
        await request
    except _Left as left:
        return cast(Written, left.args[0])
    except (exceptions.AgentRunError, exceptions.UserError):
        pass
    finally:
        _ASKING.reset(token)
    return None


def with_stand_ins(model: Model, window: int | None = None, sender: Sender | None = None) -> Model:
    """Gives a copy of a model whose requests pass the exchange. One with another kind of client stays as it is."""
    copied = copy.copy(model)
    if isinstance(copied, FallbackModel):
        copied.models = [with_stand_ins(each, window) for each in copied.models]
    elif isinstance(copied, WrapperModel):
        copied.wrapped = with_stand_ins(copied.wrapped, window)
    elif sdk_of(client_of(model)) and not sender_of(model):
        copied.__class__ = _with_own_client(type(model))
        sender = sender or Sender(client_of(model))
        if sender.sdk.__name__ == "openai":
            sender = OllamaSender(sender, window, is_named=model.system == "ollama")
        vars(copied)["stand_in"] = _StandIn(sender)
    else:
        return model
    return copied


@functools.cache
def _with_own_client(kind: type) -> Any:
    return type(kind.__name__, (kind,), {"client": property(lambda self: self.stand_in)})


class _StandIn:
    """Is an SDK's client in all but the requests for a model's reply."""

    def __init__(self, sender: Sender) -> None:
        self.sender, self.default_headers = sender, sender.client.default_headers
        self._unset = sender.sdk.Omit, sender.sdk.NotGiven

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.sender.client, name)
        if name not in ("chat", "responses", "beta"):
            return found
        resource = type(found)(self)
        if name == "chat":
            resource = SimpleNamespace(completions=_Resource(resource.completions, CHAT))
        elif name == "responses":
            resource = _Resource(resource, RESPONSES)
        setattr(self, name, resource)
        return resource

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
        written = Written(sender, dialect, Request(path, body, options))
        if not exchange:
            raise _Left(written)
        exchange.host.is_traced |= trace.get_current_span() is not asking.span
        try:
            with asking.sending() as exchange:
                await _send(asking, exchange, written)
        except exceptions.ModelHTTPError as error:
            if exchange.status < 400:
                raise
            raise self._status_error(exchange, error.body) from None
        if asking.is_routine and not exchange.host.is_traced and (response := plain_response(exchange)):
            raise _Left(response)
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


class _Resource:
    """An SDK's resource, which is given a conversation as `extra_body`, and so sends it as it is.

    The SDK would otherwise walk through every message in every turn, which is most of a long conversation's CPU time.
    """

    def __init__(self, resource: Any, dialect: Dialect) -> None:
        self._resource, self._field = resource, dialect.conversation

    def __getattr__(self, name: str) -> Any:
        return getattr(self._resource, name)

    async def create(self, **given: Any) -> Any:
        conversation = given.get(self._field)
        if isinstance(conversation, list) and len(conversation) > 2 and _is_json(conversation):
            given["extra_body"] = {self._field: conversation, **(given.get("extra_body") or {})}
            given[self._field] = []
        return await self._resource.create(**given)


def _is_json(data: object) -> bool:
    try:
        json.dumps(data)
    except (TypeError, ValueError):
        return False
    return True


async def _send(asking: _Asking, exchange: Exchange, written: Written) -> None:
    was_sent, asking.was_sent = asking.was_sent, False  # pydantic-ai may go on to ask in another way
    if not was_sent:
        await exchange.send(*written)
    elif asking.error:
        raise asking.error
