"""Gets a cell onto the kernel's own event loop, although magics are synchronous."""

import ast
import asyncio
import inspect
import re
import threading
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

from IPython.core import async_helpers
from IPython.core.interactiveshell import InteractiveShell

from workflow_magics import internals
from workflow_magics.api.cells import MAGIC_LINE

T = TypeVar("T")

_MAGICS = "get_ipython().find_line_magic('workflow').__self__"
_LINE_MAGIC = "get_ipython().run_line_magic('workflow', "


class AwaitTheCell:
    """Rewrites a cell of ours as a top-level `await`, wherever IPython can await one."""

    has_side_effects = True  # keeps it out of the terminal's test for a finished cell

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell

    def __call__(self, lines: list[str]) -> list[str]:
        first = next((index for index, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), None)
        if first is None or not (magic := MAGIC_LINE.fullmatch(lines[first])):
            return lines
        arguments = (magic[1], (magic[2] or "").strip(), "".join(lines[first + 1 :]))
        # Even when it cannot await, one line keeps IPython from stripping `>>> ` out of prompts.
        if not _can_await(self._shell):
            return [f"get_ipython().run_cell_magic{arguments!r}\n"]
        comments = "".join(lines[:first]).lstrip()
        return [f"await {_MAGICS}.run_cell{(*arguments, comments)!r}\n"]


class AwaitTheSaved:
    """Awaits `%workflow run` among a cell's own statements, once IPython has turned it into a call."""

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell

    def __call__(self, lines: list[str]) -> list[str]:
        if not any(line.startswith(_LINE_MAGIC) for line in lines) or not _can_await(self._shell):
            return lines
        try:
            statements = {statement.lineno for statement in ast.parse("".join(lines)).body}
        except (SyntaxError, ValueError):
            return lines
        runs = re.compile(rf"^{re.escape(_LINE_MAGIC)}(?=.run\s)")
        return [
            runs.sub(f"await {_MAGICS}.run_saved(", line) if number in statements else line
            for number, line in enumerate(lines, 1)
        ]


def why_no_clicks() -> str | None:
    """Says why a click cannot reach the kernel while this cell runs, if it cannot."""
    import ipykernel

    names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
    if threading.current_thread() is not threading.main_thread() or "run_until_complete" in names:
        return "clicks cannot reach a run inside another magic"
    if ipykernel.version_info < (7, 4):  # type: ignore[attr-defined]
        return "clicks cannot reach a running cell before ipykernel 7.4 (approvals work under --background)"
    return None


def shell_loop() -> asyncio.AbstractEventLoop:
    """Gives the loop on which IPython awaits its cells. Before IPython 8, that is the thread's own."""
    loop: asyncio.AbstractEventLoop = getattr(async_helpers, "get_asyncio_loop", asyncio.get_event_loop)()
    return loop


def run_nested(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` for a caller that cannot await. Re-entering a loop patches asyncio, so that happens only here."""
    loop = shell_loop()
    if loop.is_running():
        import nest_asyncio2

        nest_asyncio2.apply(loop)
    return loop.run_until_complete(work)


def _can_await(shell: InteractiveShell) -> bool:
    if not shell.autoawait or shell.loop_runner is not shell.loop_runner_map["asyncio"][0]:
        return False
    if internals.inside_a_cell():
        return False
    return not (internals.inside_synchronous_run_cell() and _loop_is_running())  # which needs the loop to itself


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
