"""A task that can be made to end, whatever the code inside it does."""

import asyncio
import contextlib
import contextvars
import ctypes
import operator
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from workflow_magics.errors import Halt

GRACE_SECONDS = 5.0


class Exited(Exception):
    """Carries `SystemExit` or `KeyboardInterrupt` out of a task, where either would stop the kernel's loop."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class ManagedTask(Coroutine[Any, Any, Any]):
    """Runs a coroutine as a task, passing each step along until it ends or is abandoned.

    `on_end` is called exactly once. By then `error` or `result` is set. Afterwards `task` is `None`.
    """

    # asyncio and anyio inspect a task's coroutine.
    __name__, cr_await, cr_code, cr_frame, cr_running, cr_suspended = (
        property(operator.attrgetter(f"_work.{name}"))
        for name in ("__name__", "cr_await", "cr_code", "cr_frame", "cr_running", "cr_suspended")
    )

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        work: Coroutine[Any, Any, Any],
        context: contextvars.Context,
        on_end: Callable[["ManagedTask"], None],
    ) -> None:
        self._work = work
        self._on_end: Callable[[ManagedTask], None] | None = on_end
        self._grace: asyncio.TimerHandle | None = None
        self.abandoned = False
        self.awaits_reply = False  # a request of its has been sent, so a failing run waits for it
        self.first_step: contextlib.AbstractContextManager[None] | None = None  # entered around that step
        self.result: Any = None
        self.error: BaseException | None = None
        self.task: asyncio.Task[Any] | None = loop.create_task(self, context=context)
        self.task.add_done_callback(self._task_done)

    @property
    def running(self) -> bool:
        return self.task is not None and not self.task.done()

    @property
    def cancelling(self) -> bool:
        return self.task is not None and self.task.cancelling() > 0

    def cancel(self) -> None:
        """Cancels it, but only once: a second cancellation would cut its cleanup short."""
        if self._grace is None and self.task and self.task is not asyncio.current_task():
            self.task.cancel()
        self.expect_end()

    def expect_end(self) -> None:
        """Abandons it unless it ends within the grace period."""
        if self._on_end and self.task and self._grace is None:
            self._grace = self.task.get_loop().call_later(GRACE_SECONDS, self.abandon)

    def abandon(self) -> None:
        """Ends it now, and never runs its code again."""
        if self._on_end and self.task and self.running:
            self.abandoned, self.error = True, Halt()
            # Collecting a coroutine resumes it, and one that catches everything would then spin for ever.
            if getattr(self._work, "cr_suspended", True) or getattr(self._work, "cr_running", True):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._work))
            else:
                self._work.close()
            self.task.cancel()
            self._end()

    def send(self, value: Any) -> Any:
        if self.first_step is None:
            return self._step(self._work.send, value)
        first_step, self.first_step = self.first_step, None
        with first_step:
            return self._step(self._work.send, value)

    def throw(self, error: Any, *_: Any) -> Any:
        return self._step(self._work.throw, error)

    def close(self) -> None:
        self._work.close()

    def __await__(self) -> Generator[Any, None, Any]:
        raise TypeError("a managed task is not awaited: it reports to `on_end`")

    def _step(self, advance: Callable[[Any], Any], value: Any) -> Any:
        if self.abandoned:
            raise Halt
        try:
            return advance(value)
        except (SystemExit, KeyboardInterrupt) as error:
            raise Exited(error) from None

    def _task_done(self, task: asyncio.Task[Any]) -> None:
        try:
            self.result = task.result()
        except BaseException as error:
            self.error = error
        self._end()
        self.task = None  # which holds this in turn, so that both would wait for the cycle collector

    def _end(self) -> None:
        on_end, self._on_end = self._on_end, None
        if self._grace:
            self._grace.cancel()
        if on_end:
            on_end(self)
