"""A run's progress as text, for a terminal or a log."""

import asyncio
import shutil
import sys
from collections.abc import Callable

from workflow_magics.records.state import Tally
from workflow_magics.runtime.lifecycle.active_run import RunControl
from workflow_magics.views import render, text
from workflow_magics.views.run.progress import progress

REFRESH_SECONDS = 0.2
LOG_SECONDS = 10


def refresh_until_settled(control: RunControl, refresh: Callable[[], None]) -> None:
    """Calls `refresh` on a timer, so that what it costs does not depend on how much is happening."""
    timer: asyncio.TimerHandle

    def tick() -> None:
        nonlocal timer
        timer = control.loop.call_later(REFRESH_SECONDS, tick)
        refresh()

    tick()
    control.on_settled(lambda: timer.cancel())


def overwrite(line: str) -> None:
    # The cursor goes back to the start, so that whatever the script prints covers the line.
    print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="\r", file=sys.stderr, flush=True)


class _FirstWarning:
    """Gives the warning that a cap will stop the run, once. A line has no room for it."""

    def __init__(self, control: RunControl) -> None:
        self._control, self._given = control, False

    def __call__(self) -> str:
        if self._given or not (ahead := progress(self._control.state, self._control.now())):
            return ""
        self._given = bool(ahead.warning)
        return ahead.warning


def progress_line(control: RunControl, paused: Callable[[], bool] = bool) -> None:
    warning = _FirstWarning(control)

    def refresh() -> None:
        if not paused():
            if said := warning():
                print(f"\x1b[K{said}", file=sys.stderr)
            overwrite(render.live_line(control.state, control.now()))

    refresh_until_settled(control, refresh)
    control.on_settled(lambda: overwrite(""))


class ProgressLog:
    """Prints phases and logs as they come. Where a line cannot be overwritten, it prints the counts now and then."""

    def __init__(self, control: RunControl) -> None:
        self._control, self._terminal = control, sys.stderr.isatty()
        self._unbegun = set(control.state.phases)  # those that `--meta` plans
        self._announced: set[str] = set()
        self._logs = 0
        self._counted_at = 0.0
        self._warning = _FirstWarning(control)
        self._say(f"run {control.state.start.id} started")
        refresh_until_settled(control, self._catch_up)
        if self._terminal:
            progress_line(control)
        control.on_settled(self._catch_up)

    def _catch_up(self) -> None:
        state, now = self._control.state, self._control.now()
        self._unbegun = {title for title in self._unbegun if state.phases[title] == Tally()}
        phases = [title for title in state.phases if title not in self._announced and title not in self._unbegun]
        logs, self._logs = state.logs[self._logs :], len(state.logs)
        self._announced.update(phases)
        for line in [*(f"phase: {title}" for title in phases), *(entry.message for entry in logs)]:
            self._say(text.line(line, 500))
        if not self._terminal and (warning := self._warning()):
            self._say(warning)
        if not self._terminal and not state.end and now - self._counted_at >= LOG_SECONDS:
            self._counted_at = now
            self._say(render.live_line(state, now))

    def _say(self, line: str) -> None:
        print(f"\x1b[K{line}" if self._terminal else line, file=sys.stderr, flush=True)
