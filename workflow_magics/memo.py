"""Remembers slow results that a fan-out needs again and again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Memo:
    """Keeps results by key, for arguments that cannot be keys themselves. When it is full it starts afresh."""

    def __init__(self, most: int = 256) -> None:
        self._most = most
        self._known: dict[Hashable, Any] = {}

    def get(self, key: Hashable, work_out: Callable[..., T], *arguments: Any) -> T:
        if key not in self._known:
            if len(self._known) >= self._most:
                self._known.clear()
            self._known[key] = work_out(*arguments)
        return cast(T, self._known[key])
