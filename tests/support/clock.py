"""An event loop whose clock jumps to the next timer, so that an hour of waiting takes no time."""

import asyncio
import selectors

# With no timer to jump to, only a thread can wake the loop. If none does by then, the test is stuck.
PATIENCE_SECONDS = 120


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        ready = super().select(PATIENCE_SECONDS if timeout is None else 0)
        if not ready:
            assert timeout is not None, "deadlock: every task waits, and no timer is set"
            self.now += timeout
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now

    async def shutdown_default_executor(self, *_):
        """With no timeout, since the clock would jump to it before a thread could end."""
        await super().shutdown_default_executor()

    def stall(self, seconds):
        """As synchronous work would."""
        self._jumping.now += seconds


def run_virtually(coroutine):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
