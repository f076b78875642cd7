"""The one hook on httpx's public `send`. It is in place only while something watches requests or takes them."""

import contextlib
import functools
import importlib.machinery
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

_HTTPX = ("httpx", "httpx2")


class Outgoing(NamedTuple):
    """A request that a client is about to send. `send(request)` passes the hook, and leaves the reply unread."""

    httpx: Any  # the client's package
    request: Any
    send: Callable[[Any], Any]
    is_async: bool
    stream: bool  # whether the caller reads the reply itself


# Wraps the sending of a request that nothing has taken.
Watch = Callable[[Any], contextlib.AbstractContextManager[object]]
# Gives what to call in place of `send`, if it takes the request. A blocking one may yet give `None`, to leave it.
Take = Callable[[Outgoing], Callable[[], Any] | None]

_watchers: Counter[Watch] = Counter()
_takers: Counter[Take] = Counter()
_hooked: dict[Any, tuple[Any, Any]] = {}  # a client class's own `send`, and ours
_lock = threading.RLock()


def watching(watch: Watch) -> contextlib.AbstractContextManager[None]:
    return _holding(_watchers, watch)


def taking(take: Take) -> contextlib.AbstractContextManager[None]:
    return _holding(_takers, take)


@contextlib.contextmanager
def _holding(users: Counter[Any], user: Any) -> Iterator[None]:
    if "httpx2" in sys.modules:
        _import_httpx()
    with _lock:
        if not (_watchers or _takers):
            _install()
        users[user] += 1
    try:
        yield
    finally:
        with _lock:
            users[user] -= 1
            if not users[user]:
                del users[user]
            if not (_watchers or _takers):
                _remove()


class _OnImport:
    """Hooks a package that is first imported while the hook is in place."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in _HTTPX:
            return None
        found = (finder.find_spec(name, path, target) for finder in list(sys.meta_path) if finder is not cls)
        if (spec := next(filter(None, found), None)) and spec.loader:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, own: Any) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: ModuleType) -> None:
        self._own.exec_module(module)
        with _lock:
            if _watchers or _takers:
                _hook(module)
        if module.__name__ == "httpx2":
            _import_httpx()


@functools.cache
def _import_httpx() -> None:
    """Imports httpx before pydantic-ai can do so in a thread of ours.

    An SDK on httpx2 looks it up in `sys.modules` at each request, and raises if it finds it half imported.
    """
    with contextlib.suppress(ImportError):
        importlib.import_module("httpx")


def _install() -> None:
    sys.meta_path = [_OnImport, *sys.meta_path]  # a new list, since an import in another thread may be going through it
    for module in filter(None, map(sys.modules.get, _HTTPX)):
        _hook(module)


def _remove() -> None:
    sys.meta_path = [finder for finder in sys.meta_path if finder is not _OnImport]
    for client, (own, ours) in list(_hooked.items()):
        if client.send is ours:  # or else another library has wrapped ours, which then only passes requests on
            client.send = own
            del _hooked[client]


def _hook(httpx: ModuleType) -> None:
    for name, wrap in (("Client", _hooked_send), ("AsyncClient", _hooked_async_send)):
        if (client := vars(httpx).get(name)) and (client not in _hooked or client.send is _hooked[client][0]):
            _hooked[client] = client.send, wrap(httpx, client.send)
            client.send = _hooked[client][1]


def _hooked_send(httpx: ModuleType, send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    def hooked(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        own = functools.partial(send, client, stream=True, **options)
        taken = _taken(Outgoing(httpx, request, own, is_async=False, stream=stream))
        if taken and (response := taken()):
            return response
        with _watched(request):
            return own(request, stream=stream)

    return hooked


def _hooked_async_send(httpx: ModuleType, send: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(send)
    async def hooked(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        own = functools.partial(send, client, stream=True, **options)
        if taken := _taken(Outgoing(httpx, request, own, is_async=True, stream=stream)):
            return await taken()
        with _watched(request):
            return await own(request, stream=stream)

    return hooked


def _taken(outgoing: Outgoing) -> Callable[[], Any] | None:
    return next(filter(None, (take(outgoing) for take in list(_takers))), None)


@contextlib.contextmanager
def _watched(request: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for watch in list(_watchers):
            stack.enter_context(watch(request))
        yield
