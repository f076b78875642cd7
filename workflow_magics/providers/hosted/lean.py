"""A short way through the OpenAI SDK for chat completions, which otherwise spends more time on each than we do.

The SDK works out a request's address and headers once, and we reuse them. It also still reads every reply but a plain
success, so errors and odd replies mean what they would without this.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import httpx2
from openai import APIError, AsyncOpenAI, NotGiven, Omit
from openai.types.chat import ChatCompletion

from workflow_magics.providers.http import wire
from workflow_magics.providers.http.transport import Envelope, Transport, as_httpx_errors

_ABOUT_THE_ENVELOPE = ("extra_headers", "extra_query", "timeout")
_MOST_ENVELOPES = 64  # a script may give each call a header of its own
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


# Stands in for the network in the request that the SDK is about to make.
_INSTEAD: ContextVar[Callable[[httpx2.Request], httpx2.Response] | None] = ContextVar("instead", default=None)


class LeanTransport(Transport):
    """Takes over the chat completions of a client whose requests all come to this transport, and not to a proxy."""

    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__()
        self._sdk_create: Any = client.chat.completions.create
        self._learning = asyncio.Lock()
        self._learnt: dict[str, Envelope] = {}
        client.chat.completions.create = self._create  # type: ignore[method-assign]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if instead := _INSTEAD.get():
            _INSTEAD.set(None)  # a redirect is a real request
            return instead(request)
        return await super().handle_async_request(request)

    async def _create(self, **given: Any) -> Any:
        fields = {name: value for name, value in given.items() if type(value) not in (Omit, NotGiven)}
        options = repr([fields.pop(name, "") for name in _ABOUT_THE_ENVELOPE])
        extra = fields.pop("extra_body", None) or {}
        if given.get("stream") or extra.get("stream") or not (body := _encoded(fields, extra)):
            return await self._sdk_create(**given)
        if options not in self._learnt and len(self._learnt) < _MOST_ENVELOPES:
            await self._learn(options, given)
        if options not in self._learnt:
            return await self._sdk_create(**given)
        outcome = await self._exchange(self._learnt[options], body)
        if isinstance(outcome, ChatCompletion):
            return outcome

        def again(_: httpx2.Request) -> httpx2.Response:
            if isinstance(outcome, Exception):
                raise outcome
            return outcome

        return await self._through_sdk(again, given)

    async def _learn(self, options: str, given: dict[str, Any]) -> None:
        """Has the SDK build a request that is never sent, and keeps its envelope.

        It has no messages, so that it could not be billed even if a later SDK found another way to the network.
        """

        def keep(request: httpx2.Request) -> httpx2.Response:
            self._learnt[options] = Envelope.of(request, "accept-encoding")  # aiohttp says what it can decompress
            raise httpx2.ConnectError("not sent")

        async with self._learning:
            if options not in self._learnt:
                with contextlib.suppress(APIError):
                    await self._through_sdk(keep, given | {"messages": [], "extra_body": None})

    async def _through_sdk(self, instead: Callable[[httpx2.Request], httpx2.Response], given: dict[str, Any]) -> Any:
        token = _INSTEAD.set(instead)
        try:
            return await self._sdk_create(**given)
        finally:
            _INSTEAD.reset(token)

    async def _exchange(
        self, envelope: Envelope, body: bytes
    ) -> ChatCompletion | httpx2.Response | httpx2.TransportError:
        try:
            async with await self.send(envelope, body, decompress=True) as reply:
                with as_httpx_errors():
                    content = await reply.read()
        except httpx2.TransportError as error:
            return error
        if reply.status == 200 and reply.content_type == "application/json" and (heard := wire.LISTENING.get()):
            wire.hear(heard, content, {name.lower(): value for name, value in reply.headers.items()})
            with contextlib.suppress(ValueError):
                return ChatCompletion.model_validate(heard.body, strict=True)
        headers = [(name, value) for name, value in reply.raw_headers if name.lower() != b"content-encoding"]
        return httpx2.Response(reply.status, headers=headers, stream=httpx2.ByteStream(content))


def _encoded(fields: dict[str, Any], extra: Any) -> bytes | None:
    """Gives the body as JSON, or `None` if it holds something that only the SDK can write or refuse."""
    try:
        return _to_json(fields | extra).encode()
    except (TypeError, ValueError):
        return None
