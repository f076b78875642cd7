"""Does slow work for a caller that cannot await, so that an interrupt ends it and leaves live runs alone."""

import contextlib
import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from workflow_magics.analysis.playback.clock import UNWANTED
from workflow_magics.api.host import Host

T = TypeVar("T")


def interruptibly(work: Callable[[], T]) -> T:
    """Does `work` in a thread. On SIGINT it raises `KeyboardInterrupt` at once, and sets the thread's `UNWANTED`."""
    unwanted = threading.Event()
    ended: queue.SimpleQueue[Future[T] | None] = queue.SimpleQueue()  # which a signal handler may safely use
    pool = ThreadPoolExecutor(1, "workflow command", UNWANTED.set, (unwanted,))
    with contextlib.ExitStack() as afterwards:
        afterwards.callback(pool.shutdown, wait=False)
        afterwards.callback(unwanted.set)
        # Python's own handler would raise inside some live run, and a kernel's waits for its loop.
        if threading.current_thread() is threading.main_thread():
            displaced = signal.signal(signal.SIGINT, lambda *_: ended.put(None))
            afterwards.callback(signal.signal, signal.SIGINT, displaced or signal.SIG_DFL)
        pool.submit(work).add_done_callback(ended.put)
        if (done := Host.current.compute(ended.get)) is None:
            raise KeyboardInterrupt
    return done.result()
