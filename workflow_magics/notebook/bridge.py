"""Gets a cell onto the kernel's own event loop, although magics are synchronous."""

import asyncio
import re
import sys
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

from IPython.core.async_helpers import _asyncio_runner, get_asyncio_loop
from IPython.core.interactiveshell import InteractiveShell

T = TypeVar("T")

_MAGIC_LINE = re.compile(r"\s*%%workflow(\s.*)?", re.DOTALL)
_RUNNING_A_CELL = {"run_code", "run_cell_magic", "run_line_magic"}


class AwaitTheCell:
    """Rewrites a `%%workflow` cell as a top-level `await`, wherever IPython can await one."""

    has_side_effects = True  # keeps it out of the terminal's test for a finished cell

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell

    def __call__(self, lines: list[str]) -> list[str]:
        first = next((index for index, line in enumerate(lines) if line.strip()), None)
        if first is None or not (magic := _MAGIC_LINE.fullmatch(lines[first])):
            return lines
        flags, body = (magic[1] or "").strip(), "".join(lines[first + 1 :])
        # Even when it cannot await, one line keeps IPython from stripping `>>> ` out of prompts.
        if not self._can_await():
            return [f"get_ipython().run_cell_magic('workflow', {flags!r}, {body!r})\n"]
        return [f"await get_ipython().find_cell_magic('workflow').__self__.run_cell({flags!r}, {body!r})\n"]

    def _can_await(self) -> bool:
        if not self._shell.autoawait or self._shell.loop_runner is not _asyncio_runner:
            return False
        callers = {
            frame.f_code.co_name
            for frame, _ in traceback.walk_stack(sys._getframe())
            if frame.f_globals.get("__name__") == InteractiveShell.__module__
        }
        # Inside %%time, %run or another cell; or in a synchronous run_cell(), which would need the loop to itself.
        return not (callers & _RUNNING_A_CELL or ("_run_cell" in callers and _loop_is_running()))


def run_nested(work: Coroutine[Any, Any, T]) -> T:
    """For a caller that cannot await. Re-entering a loop patches asyncio, so that happens only here."""
    loop: asyncio.AbstractEventLoop = get_asyncio_loop()
    if loop.is_running():
        import nest_asyncio2

        nest_asyncio2.apply(loop)
    return loop.run_until_complete(work)


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
