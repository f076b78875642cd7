"""Cells in a real kernel, sent as a front end with a person at it sends them."""

import contextlib
import json
import math
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager

from benchmarks.probes.work import WIDTH

Message = dict[str, Any]
Execute = Callable[[str], Awaitable[list[Message]]]

LATENCY = 0.1
HEAVY_MODULES = ("anthropic", "openai", "pandas", "pydantic_ai")

_LOAD = "%load_ext workflow_magics"
_MODEL = """
import asyncio
async def model(prompt):
    await asyncio.sleep({latency})
    return "ok"
"""
_FAN_OUT = """%%workflow --model $model --concurrency {width} --max-items {calls} --fresh -o run
answers = await parallel(agent(f"item {{number}}") for number in range({calls}))
return answers
"""


@contextlib.asynccontextmanager
async def kernel() -> AsyncIterator[Execute]:
    """Gives a function that runs a cell, and gives back what the kernel published meanwhile."""
    manager = AsyncKernelManager(transport="tcp" if sys.platform == "win32" else "ipc")
    await manager.start_kernel()
    client = manager.client()
    client.start_channels()

    async def execute(code: str) -> list[Message]:
        published: list[Message] = []
        reply = await client.execute_interactive(code, allow_stdin=True, output_hook=published.append)
        assert reply["content"]["status"] == "ok", f"{code}\n{reply['content']}"
        return published

    try:
        await client.wait_for_ready()
        await execute("pass")
        yield execute
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)


async def load() -> dict[str, float]:
    async with kernel() as execute:
        began = time.perf_counter()
        await execute(_LOAD)
        seconds = time.perf_counter() - began
        imported = await _value(execute, "list(__import__('sys').modules)")
    return {"ms": seconds * 1000, "heavy_modules": len(set(HEAVY_MODULES) & set(imported))}


async def live(calls: int) -> dict[str, float]:
    """The ideal is a whole number of rounds at full width, with no time between them."""
    async with kernel() as execute:
        published = await _fan_out(execute, calls, LATENCY)
        elapsed = await _value(execute, "run.elapsed")
    assert _of_kind(published, "comm_open"), "there was no widget"
    updates = [each["header"]["date"] for each in _of_kind(published, "comm_msg", "update_display_data")]
    busiest = max(sum(start <= other < start + timedelta(seconds=1) for other in updates) for start in updates)
    return {"share_of_ideal": math.ceil(calls / WIDTH) * LATENCY / elapsed, "updates_a_second": busiest}


async def saved(calls: int) -> dict[str, float]:
    """How much the cell's output adds to the notebook's file."""
    async with kernel() as execute:
        published = await _fan_out(execute, calls, 0)
    outputs = {}
    for number, message in enumerate(published):
        kind = message["msg_type"] = message["header"]["msg_type"] = message["msg_type"].removeprefix("update_")
        if kind in ("display_data", "execute_result", "stream"):
            display_id = message["content"].get("transient", {}).get("display_id")
            outputs[display_id or number] = nbformat.v4.output_from_msg(message)
    assert outputs, "the cell showed nothing"
    return {"kb": (_notebook_bytes(list(outputs.values())) - _notebook_bytes([])) / 1000}


async def explore() -> dict[str, float]:
    """A new kernel opens the store's latest run."""
    async with kernel() as execute:
        await execute(_LOAD)
        began = time.perf_counter()
        published = await execute("%workflow show")
        seconds = time.perf_counter() - began
    assert _of_kind(published, "display_data"), "the cell showed nothing"
    return {"ms": seconds * 1000}


async def _fan_out(execute: Execute, calls: int, latency: float) -> list[Message]:
    await execute(_LOAD)
    await execute(_MODEL.format(latency=latency))
    published = await execute(_FAN_OUT.format(width=WIDTH, calls=calls))
    assert await _value(execute, "[run.fresh, run.failed]") == [calls, 0]
    return published


async def _value(execute: Execute, expression: str) -> Any:
    published = await execute(f"print(__import__('json').dumps({expression}))")
    return json.loads("".join(each["content"]["text"] for each in _of_kind(published, "stream")))


def _of_kind(published: list[Message], *kinds: str) -> list[Message]:
    return [message for message in published if message["msg_type"] in kinds]


def _notebook_bytes(outputs: list[Any]) -> int:
    return len(nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)])).encode())
