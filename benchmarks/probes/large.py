"""A `wf.map` over a large table, and what people do with its run afterwards."""

import asyncio
import contextlib
import io
import statistics
import time

import pandas

import workflow_magics as wf
from benchmarks.probes.work import WIDTH, child, measured, peak_mb, prompts
from workflow_magics import cli

_asked = asyncio.Event()


async def noting_child(prompt: str) -> str:
    _asked.set()
    return await child(prompt)


def _mapped(table: pandas.DataFrame, **options: str) -> wf.Run:
    async def script() -> list[str]:
        return (await wf.map(table, "Label {text}"))["answer"].tolist()

    _asked.clear()
    return wf.start(script, model=noting_child, concurrency=WIDTH, total_agents=len(table), **options)


async def _warmed_up(rows: int) -> pandas.DataFrame:
    for _ in range(2):
        await _mapped(pandas.DataFrame({"text": ["warm-up"]}), store="warm-up")
    return pandas.DataFrame({"text": prompts(rows)})


async def job(rows: int, replays: bool = False) -> dict[str, float]:
    table = await _warmed_up(rows)

    async def answers() -> list[str]:
        return (await _mapped(table)).value

    return await measured(answers(), rows, children=0 if replays else rows)


async def first_request(rows: int) -> dict[str, float]:
    """The median time from `wf.run` to the first request, each time in an empty store."""
    table, times = await _warmed_up(rows), []
    for store in "abcde":
        began = time.perf_counter()
        run = _mapped(table, store=store)
        await _asked.wait()
        times.append(time.perf_counter() - began)
        run.cancel()
        await run
    return {"ms": statistics.median(times) * 1000}


async def show(rows: int) -> dict[str, float]:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        cli.main(["show"])
    assert f"{rows:,}" in shown.getvalue()
    return {"seconds": time.perf_counter() - began, "peak_mb": peak_mb()}


async def what_if(rows: int) -> dict[str, float]:
    """The CPU time of a run, and of the first question about it."""
    table = await _warmed_up(rows)
    began = time.process_time()
    run = await _mapped(table)
    ran = time.process_time()
    assert run.what_if(concurrency=8).fresh == rows
    return {"run_seconds": ran - began, "seconds": time.process_time() - ran}
