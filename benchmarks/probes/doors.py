"""One script through each way of running it, twice. The clock is the user's, so it includes what is imported late."""

import asyncio
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.probes.http import point_vendors_at
from benchmarks.probes.kernel import kernel


async def cell(script: str, options: dict[str, Any], url: str) -> dict[str, float]:
    point_vendors_at(url)
    async with kernel() as execute:
        await execute("%load_ext workflow_magics")
        return await _twice(lambda: execute(f"%%workflow {' '.join(_flags(options))}\n{script}"))


async def run(script: str, options: dict[str, Any], url: str) -> dict[str, float]:
    from workflow_magics import run

    async def completed() -> None:
        done = await run(script, **options)
        assert done.status == "completed", done.error

    point_vendors_at(url)
    return await _twice(completed)


async def command(script: str, options: dict[str, Any], url: str) -> dict[str, float]:
    point_vendors_at(url)
    await asyncio.to_thread(Path("job.py").write_text, script)
    line = [sys.executable, "-m", "workflow_magics", "run", "job.py", *_flags(options)]
    return await _twice(lambda: asyncio.to_thread(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))


def _flags(options: dict[str, Any]) -> list[str]:
    spelt = {f"--{name.replace('_', '-')}": value for name, value in options.items()}
    return [flag if value is True else f"{flag}={value}" for flag, value in spelt.items()]


async def _twice(job: Callable[[], Awaitable[Any]]) -> dict[str, float]:
    seconds = {}
    for name in ("first", "again"):
        began = time.perf_counter()
        await job()
        seconds[name] = time.perf_counter() - began
    return seconds
