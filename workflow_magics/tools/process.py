"""Runs one command to its end, and leaves nothing of it running."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from workflow_magics.failures import CannotStart, ChildFailed

MOST_OUTPUT_BYTES = 64 * 2**20
GRACE_SECONDS = 0.5
_ERROR_BYTES_KEPT = 4000

TakeLine = Callable[[bytes], bool]


class _Process(asyncio.SubprocessProtocol):
    """Collects a command's output and notes its exit, which `Process.wait` misses while a grandchild holds a pipe."""

    def __init__(self, take_line: TakeLine | None) -> None:
        self.output, self.errors, self._unfinished = bytearray(), bytearray(), bytearray()
        self._take_line = take_line
        self.failure: Exception | None = None  # what `take_line` raised
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors = (self.errors + data)[-_ERROR_BYTES_KEPT:]
        elif self.printed_too_much:
            self.signal_group(signal.SIGKILL)
        elif not self._take_line:
            self.output += data
        else:
            *finished, rest = data.split(b"\n")
            for end in finished:
                self._end_line(end + b"\n")
            self._unfinished += rest

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1 and self._unfinished and not self.printed_too_much:
            self._end_line(b"")

    @property
    def printed_too_much(self) -> bool:
        return len(self.output) + len(self._unfinished) > MOST_OUTPUT_BYTES

    def _end_line(self, end: bytes) -> None:
        line, self._unfinished = bytes(self._unfinished) + end, bytearray()
        try:
            if self._take_line and not (self.failure or self._take_line(line)):
                self.output += line
        except Exception as failure:
            self.failure = failure
            self.signal_group(signal.SIGKILL)

    def process_exited(self) -> None:
        self.signal_group(signal.SIGKILL)
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def signal_group(self, number: int) -> None:
        if not self.exited.is_set():
            with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS says the latter of an ended group
                os.killpg(self._transport.get_pid(), number)


async def run_command(
    words: Sequence[str],
    prompt: str,
    folder: str | None = None,
    environment: Mapping[str, str] | None = None,
    take_line: TakeLine | None = None,
) -> tuple[int, str, str]:
    """Runs a command on the prompt, with no shell. Gives its exit status, output and the end of its error output.

    `take_line` is offered each line as it is printed. Those that it takes are left out of the output, and if it
    raises, the command is ended.
    """
    try:
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: _Process(take_line), *words, cwd=folder, env=environment, start_new_session=True
        )
    except (FileNotFoundError, PermissionError) as error:
        raise CannotStart(f"the command {words[0]!r} cannot be run ({error.strerror}). Check its path") from None
    try:
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        stdin.write(prompt.encode(errors="replace"))
        stdin.close()
        await process.exited.wait()
    finally:
        try:
            for number in (signal.SIGTERM, signal.SIGKILL):
                process.signal_group(number)
                await _briefly(process.exited)
            await _briefly(process.drained)
        finally:
            process.signal_group(signal.SIGKILL)  # if that wait was cancelled in its turn
            transport.close()
    if process.failure:
        raise process.failure
    if process.printed_too_much:
        raise ChildFailed("provider-error", f"the command printed more than {MOST_OUTPUT_BYTES // 2**20} MB")
    return transport.get_returncode() or 0, _text(process.output), _text(process.errors)


async def _briefly(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            await event.wait()


def _text(printed: bytearray) -> str:
    return printed.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").rstrip("\n")
