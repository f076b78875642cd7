"""Sets up the place where one child works, takes its patch, and clears it all away."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.failures import CannotStart, ChildFailed
from workflow_magics.providers.agents.workspaces.scratch import Scratch
from workflow_magics.providers.agents.workspaces.worktree import Worktree
from workflow_magics.providers.workspace import Workspace

_STOPPED_PATCH_SECONDS = 2  # well within the time that a cancelled task is given to end


@contextlib.asynccontextmanager
async def workplace(workspace: Workspace, results: dict[str, Any]) -> AsyncIterator[tuple[Scratch, Path]]:
    """Gives a child's scratch folder and its working folder. A worktree's patch ends up in `results`.

    That is so even if the child fails or is stopped, since the edits were paid for.
    """
    async with contextlib.AsyncExitStack() as stack:
        try:
            scratch, worktree = Scratch(), None
            stack.push_async_callback(scratch.clear)
            if workspace.worktree:
                make = functools.partial(Worktree, workspace.cwd, scratch.path, scratch.variables)
                worktree = await scratch.in_thread(make)
        except (OSError, Refused) as error:
            raise CannotStart(f"its working folder could not be set up: {error}") from None
        if not worktree:
            yield scratch, workspace.cwd
            return
        try:
            yield scratch, worktree.cwd
        except BaseException as error:
            with contextlib.suppress(ChildFailed, TimeoutError):
                async with asyncio.timeout(None if isinstance(error, ChildFailed) else _STOPPED_PATCH_SECONDS):
                    results["patch"] = await _patch(scratch, worktree)
            raise
        results["patch"] = await _patch(scratch, worktree)


async def write_files(workspace: Workspace, files: dict[str, str]) -> str | None:
    """Edits as a simulated agent does, if it may. Gives the patch, if that was in a worktree."""
    results: dict[str, str] = {}
    if workspace.permissions != "read":
        async with workplace(workspace, results) as (_, folder):
            for name, text in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(text.encode())
    return results.get("patch")


async def _patch(scratch: Scratch, worktree: Worktree) -> str:
    scratch.end_processes()  # one that it left in the background could still be writing
    try:
        return await scratch.in_thread(worktree.patch)
    except OSError as error:
        raise ChildFailed("provider-error", f"its patch could not be read: {error}") from None
