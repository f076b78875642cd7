"""Reaches the server of the model behind an agent, with the real key, and keeps that key from what comes back."""

import contextlib
import json
import re
from collections.abc import AsyncIterator, Iterator

import httpx2
from pydantic_ai import exceptions

from workflow_magics.errors import Advice, Option
from workflow_magics.failures import CannotStart
from workflow_magics.providers.gateway.server import FREE_ROUTES, Incoming, Response, refusal
from workflow_magics.providers.hosted.chat import Shared
from workflow_magics.providers.http import errors
from workflow_magics.providers.http.dialects import MESSAGES, Json
from workflow_magics.providers.http.members import client_of

# No other header passes. One could hold the token, or choose another account or a dearer tier.
_SENT_ON = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "originator", "session_id", "x-app")
_SENT_BACK = ("content-type", "retry-after", "retry-after-ms", "request-id", "x-request-id", "x-should-retry")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


async def forward_free(incoming: Incoming, shared: Shared) -> Response:
    """Sends on a request that no vendor bills: for the list of models, or for a count of tokens."""
    try:
        async with requesting(shared, incoming, incoming.body) as reply:
            return await response_of(reply, shared)
    except exceptions.ModelAPIError as error:
        return refusal(502, errors.described(error, shared.keys))


def check_reachable(shared: Shared, name: str) -> None:
    """Raises `CannotStart` unless the model's client is one that can send the gateway's protocols."""
    if len(shared.members) > 1 or not _sdk_of(shared):
        why = f"the gateway speaks OpenAI's and Anthropic's protocols, and {name} is reached by another. "
        fix = Advice("Name its vendor's OpenAI-compatible address with ", Option("base_url"))
        raise CannotStart(Advice(why, fix, ", or use a pydantic-ai Agent"))


def _sdk_of(shared: Shared) -> str | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(client_of(shared.model)).__mro__)
    return next((package for package in packages if package in ("openai", "anthropic")), None)


@contextlib.asynccontextmanager
async def requesting(shared: Shared, incoming: Incoming, body: Json) -> AsyncIterator[httpx2.Response]:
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


async def events(reply: httpx2.Response) -> AsyncIterator[bytes]:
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


async def response_of(reply: httpx2.Response, shared: Shared) -> Response:
    return Response(reply.status_code, headers_of(reply), without_keys(await reply.aread(), shared))


def headers_of(reply: httpx2.Response) -> dict[str, str]:
    return {name: reply.headers[name] for name in _SENT_BACK if name in reply.headers}


def without_keys(content: bytes, shared: Shared) -> bytes:
    """Removes keys from a reply, since some servers quote the one that they reject."""
    return shared.keys.without(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _encoded(body: Json) -> bytes:
    # A lone surrogate can only stand inside a string, where Python's escape for it is also JSON's.
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
