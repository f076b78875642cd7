"""A child's temporary folder and its processes, which are cleared when it ends, or after a crash by the next run."""

import asyncio
import contextlib
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

T = TypeVar("T")

# Every process of a child inherits this, even one that a shell tool detaches. Unlike a process id, it is never reused.
MARK = "WORKFLOW_SCRATCH"


class Scratch:
    """A folder that is locked while its child lives. The lock is freed if we die, which is how a crash shows.

    `variables` belong in the environment of every process that is started for the child. Raises `OSError`.
    """

    def __init__(self) -> None:
        (parent := _parent()).mkdir(mode=0o700, exist_ok=True)
        if not _is_ours(parent):
            raise PermissionError(f"{parent} is not this user's own folder. Remove it, or set TMPDIR")
        self.path = parent / secrets.token_hex(6)
        self.variables = {MARK: str(self.path)}
        self._lock = _lock_of(self.path)
        self._lock.acquire()
        self.path.mkdir()
        # One thread, so that the removal comes after whatever else was begun, even if nobody waits for either.
        self._thread = ThreadPoolExecutor(1, "workflow scratch")
        self._cleared: asyncio.Future[None] | None = None

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))

    def end_processes(self) -> None:
        _end_processes(self.path)

    async def clear(self) -> None:
        """Ends its processes and removes it. That goes on even if this is cancelled."""
        if not self._cleared:
            self.end_processes()
            self._cleared = asyncio.wrap_future(self._thread.submit(_clear, self.path, self._lock))
            self._thread.shutdown(wait=False)
        await asyncio.shield(self._cleared)


def clear_leftovers() -> None:
    """Clears what the children of dead kernels have left. Those of live ones hold their locks."""
    with contextlib.suppress(OSError):
        parent = _parent()
        for folder in [each for each in parent.iterdir() if each.is_dir()] if _is_ours(parent) else ():
            with contextlib.suppress(OSError):  # which a held lock is too
                lock = _lock_of(folder)
                lock.acquire(blocking=False)
                _clear(folder, lock)


def _parent() -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"workflow-magics-{os.getuid() if os.name == 'posix' else 'user'}"


def _is_ours(folder: Path) -> bool:
    """Whether it is this user's and no link, since others may write to the temporary folder."""
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and (os.name != "posix" or status.st_uid == os.getuid())


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_suffix(".lock"), thread_local=False)


def _clear(folder: Path, lock: FileLock) -> None:
    _end_processes(folder)
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools, such as Go, make their folders read-only
        for parent, folders, _ in os.walk(folder):
            for each in (path for name in folders if not (path := Path(parent, name)).is_symlink()):
                with contextlib.suppress(OSError):
                    each.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _end_processes(folder: Path) -> None:
    """Kills the processes that carry this folder's mark, and their descendants, until it finds no more."""
    import psutil

    ended: set[psutil.Process] = set()
    while True:
        found = set()
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if pid != os.getpid() and (process := psutil.Process(pid)).environ().get(MARK) == str(folder):
                    found |= {process, *process.children(recursive=True)}
        if found <= ended:
            return
        for process in found - ended:
            with contextlib.suppress(psutil.Error):
                process.kill()
        ended |= found
