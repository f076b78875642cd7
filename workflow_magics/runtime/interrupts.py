"""Waits for a run in the foreground, where SIGINT cancels it.

ipykernel's own handler only schedules a callback, which reaches neither an idle loop nor a spinning script.
"""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from workflow_magics.errors import Halt
from workflow_magics.runtime.branches.branch import CURRENT
from workflow_magics.runtime.lifecycle.active_run import PARENT_REASON, SIGNAL_REASON, RunControl, Stage
from workflow_magics.runtime.script import watchdog

# A loop that has not taken the cancellation by then is stalled.
STALL_SECONDS = 0.25

_foreground: list[RunControl] = []
_displaced: Any = None


async def wait_in_foreground(run: RunControl) -> None:
    """Waits until the run has closed. An interrupt cancels it, and so does cancelling the caller."""
    with _handling_interrupts(run):
        try:
            await run.closed.wait()
        except asyncio.CancelledError:
            if run.stage < Stage.CANCELLING:
                run.cancel(PARENT_REASON)
            await run.closed.wait()
            raise


@contextlib.contextmanager
def _handling_interrupts(run: RunControl) -> Iterator[None]:
    global _displaced
    if threading.current_thread() is not threading.main_thread():  # signals go nowhere else
        yield
        return
    if not _foreground:
        _displaced = signal.signal(signal.SIGINT, _on_interrupt) or signal.SIG_DFL
    _foreground.append(run)
    try:
        yield
    finally:
        _foreground.remove(run)
        if not _foreground:
            watchdog.disarm()
            # If ours is no longer the handler, whoever replaced it has already put back the one before.
            if signal.getsignal(signal.SIGINT) is _on_interrupt:
                signal.signal(signal.SIGINT, _displaced)


def _on_interrupt(_: int, frame: FrameType | None) -> None:
    for run in _foreground:
        run.interrupt()
    if not watchdog.arm(STALL_SECONDS, _break_stall) and frame and watchdog.in_user_code(frame) and _break_stall(frame):
        raise Halt


def _break_stall(_: FrameType) -> bool:
    """Whether the code that holds up the loop belongs to an interrupted run, and not to one in the background."""
    branch = CURRENT.get()
    run = next((run for run in _foreground if branch and run is branch.run and run.interrupted), None)
    if run and run.stage < Stage.DRAINING:
        run.cancel(SIGNAL_REASON)  # now, or the next branch in line would stall the loop again
    return run is not None
