"""Waits for a run in the foreground, where SIGINT cancels it, and on the command line SIGTERM drains it.

ipykernel's own handler only schedules a callback, which reaches neither an idle loop nor a spinning script.
"""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from workflow_magics.errors import Halt
from workflow_magics.runtime.branches.branch import CURRENT
from workflow_magics.runtime.lifecycle.active_run import PARENT_REASON, SIGNAL_REASON, RunControl, Stage
from workflow_magics.runtime.script import watchdog

# A loop that has not taken the cancellation by then is stalled.
STALL_SECONDS = 0.25
# A model function that holds up the loop may be waiting for a paid reply, so after SIGTERM it has this long.
LEAF_STALL_SECONDS = 30.0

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
def draining_when_terminated(run: RunControl, on_drain: Callable[[], object]) -> Iterator[None]:
    """Lets SIGTERM and SIGHUP end the run as an error does, keeping the answers in flight, and calls `on_drain`.

    A repeat changes nothing, since `timeout` and its like signal a process and then its group.
    """

    def terminate(number: int, _: FrameType | None) -> None:
        reason, asked = f"the process was asked to end ({signal.Signals(number).name})", time.monotonic()

        def drain() -> None:
            if run.stage < Stage.DRAINING:
                run.drain(reason)
                on_drain()

        def break_stall(_: FrameType) -> bool:
            branch = CURRENT.get()
            if branch is None or (branch.is_leaf and time.monotonic() - asked < LEAF_STALL_SECONDS):
                return False
            drain()
            return True

        watchdog.arm(STALL_SECONDS, break_stall)
        run.loop.call_soon_threadsafe(watchdog.disarm)
        run.loop.call_soon_threadsafe(drain)

    with contextlib.ExitStack() as handlers:
        for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                handlers.callback(signal.signal, number, signal.signal(number, terminate))
        yield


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
