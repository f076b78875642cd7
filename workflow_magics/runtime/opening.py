"""The opening slice: how long a script may run before it first yields."""

import contextvars
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any

from workflow_magics.runtime import watchdog
from workflow_magics.runtime.scope import Scope

if TYPE_CHECKING:
    from workflow_magics.runtime.execution import Execution


class OpeningScope(Scope):
    """The script's own scope, whose first step is timed."""

    def __init__(
        self, execution: "Execution", slice_ms: int, context: contextvars.Context, on_end: Callable[[Scope], None]
    ) -> None:
        self._execution, self._slice_ms = execution, slice_ms
        self._timed = not slice_ms
        super().__init__(execution.loop, execution.script.run(), context, on_end)

    def send(self, value: Any) -> Any:
        if self._timed:
            return super().send(value)
        self._timed = True
        began = time.monotonic()
        watchdog.arm(self._slice_ms / 1000, self._overran)
        try:
            return super().send(value)
        finally:
            watchdog.disarm()
            if time.monotonic() - began > self._slice_ms / 1000:  # all that we can do where there is no watchdog
                self._overran(None)

    def _overran(self, frame: FrameType | None) -> bool:
        if not self._execution.stopping:
            self._execution.fail(
                f"Script execution timed out: it ran for {self._slice_ms:,} ms before its first await. "
                "Move slow work to an earlier cell, or allow it with --slice 30s (0 turns this off).",
                frame and self._execution.trace(frame),
            )
        return True
