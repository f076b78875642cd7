"""Turns SIGINT into the cancellation of the runs that somebody is waiting for.

ipykernel's own handler only schedules a callback, which reaches neither an idle loop nor a spinning script.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from workflow_magics.runtime import watchdog
from workflow_magics.runtime.branch import CURRENT
from workflow_magics.runtime.execution import SIGNAL_REASON, Execution
from workflow_magics.runtime.scope import Halt

# A loop that has not taken the cancellation by then is stalled.
STALL_SECONDS = 0.25
# Less than other stops allow, since somebody is waiting for their prompt.
GRACE_SECONDS = 1.5

_foreground: list[Execution] = []
_displaced: Any = None


@contextlib.contextmanager
def cancelling(execution: Execution) -> Iterator[None]:
    global _displaced
    if threading.current_thread() is not threading.main_thread():  # signals go nowhere else
        yield
        return
    if not _foreground:
        _displaced = signal.signal(signal.SIGINT, _on_interrupt) or signal.SIG_DFL
    _foreground.append(execution)
    try:
        yield
    finally:
        _foreground.remove(execution)
        if not _foreground:
            watchdog.disarm()
            # If ours is no longer the handler, whoever replaced it has already put back the one before.
            if signal.getsignal(signal.SIGINT) is _on_interrupt:
                signal.signal(signal.SIGINT, _displaced)


def _on_interrupt(_: int, frame: FrameType | None) -> None:
    for execution in _foreground:
        execution.loop.call_soon_threadsafe(_cancel, execution, execution.aborted)
        execution.interrupted = True
    if not watchdog.arm(STALL_SECONDS, _break_stall) and frame and watchdog.in_user_code(frame) and _break_stall(frame):
        raise Halt


def _cancel(execution: Execution, impatient: bool) -> None:
    watchdog.disarm()
    if impatient or not execution.aborted:
        execution.cancel(SIGNAL_REASON)
    timer = execution.loop.call_later(GRACE_SECONDS, execution.abandon)
    execution.on_settled.append(timer.cancel)


def _break_stall(_: FrameType) -> bool:
    branch = CURRENT.get()
    if branch is None or not branch.execution.interrupted:  # a background run's code
        return False
    if not branch.execution.aborted:
        branch.execution.cancel(SIGNAL_REASON)  # now, or the next branch in line would stall the loop again
    return True
