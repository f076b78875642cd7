"""Where a user's own code runs: a model function, a command or a step."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol


class Workers(Protocol):
    async def prepare(self) -> None:
        """Raises `CannotStart`."""

    async def run(self, function: Callable[..., Any], *args: Any) -> tuple[Any, str | None]:
        """Call it at most once. Gives its result, and the name of the worker if that is not this process."""

    async def close(self) -> None: ...


class Here:
    async def prepare(self) -> None:
        """This process is ready."""

    async def run(self, function: Callable[..., Any], *args: Any) -> tuple[Any, str | None]:
        return await call(function, *args), None

    async def close(self) -> None:
        """This process goes on."""


async def call(function: Callable[..., Any], *args: Any) -> Any:
    """One that is not async gets a thread of its own: the loop's shared pool is narrower than many runs."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await function(*args)
    thread = ThreadPoolExecutor(max_workers=1)
    pending = thread.submit(contextvars.copy_context().run, function, *args)
    thread.shutdown(wait=False)
    returned = await asyncio.wrap_future(pending)
    return await returned if inspect.isawaitable(returned) else returned
