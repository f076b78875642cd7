"""Times code, less what it spends importing modules, which can take many seconds and is no sign of a mistake."""

import importlib
import threading
import time
from typing import Any, Self

# Every way to import a module that is not yet loaded goes through its `_find_and_load`.
_MACHINERY: Any = importlib._bootstrap


class Stopwatch:
    def __enter__(self) -> Self:
        self._began, self._thread = time.monotonic(), threading.get_ident()
        self._paused_at: float | None = None
        self._load, _MACHINERY._find_and_load = _MACHINERY._find_and_load, self._paused_load
        return self

    def __exit__(self, *_: object) -> None:
        _MACHINERY._find_and_load = self._load

    @property
    def seconds(self) -> float:
        return (time.monotonic() if self._paused_at is None else self._paused_at) - self._began

    def _paused_load(self, *args: Any, **keywords: Any) -> Any:
        if threading.get_ident() != self._thread:
            return self._load(*args, **keywords)
        self._paused_at, _MACHINERY._find_and_load = time.monotonic(), self._load  # for the module's own imports
        try:
            return self._load(*args, **keywords)
        finally:
            self._began, self._paused_at = self._began + time.monotonic() - self._paused_at, None
            _MACHINERY._find_and_load = self._paused_load
