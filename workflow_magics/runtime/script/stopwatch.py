"""Times code, less what it spends importing modules, which can take many seconds and is no sign of a mistake."""

import threading
import time
from typing import Any, Self

from workflow_magics.internals import swap_module_loader


class Stopwatch:
    def __enter__(self) -> Self:
        self._began, self._thread = time.monotonic(), threading.get_ident()
        self._paused_at: float | None = None
        self._load = swap_module_loader(self._paused_load)
        return self

    def __exit__(self, *_: object) -> None:
        swap_module_loader(self._load)

    @property
    def seconds(self) -> float:
        return (time.monotonic() if self._paused_at is None else self._paused_at) - self._began

    def _paused_load(self, *args: Any, **keywords: Any) -> Any:
        if threading.get_ident() != self._thread:
            return self._load(*args, **keywords)
        self._paused_at = time.monotonic()
        swap_module_loader(self._load)  # for the module's own imports
        try:
            return self._load(*args, **keywords)
        finally:
            self._began, self._paused_at = self._began + time.monotonic() - self._paused_at, None
            swap_module_loader(self._paused_load)
