"""A `wf.map` over a large table, and what people do with its run afterwards."""

import contextlib
import io
import statistics
import time

import pandas

import workflow_magics as wf
from benchmarks.probes.work import WIDTH, child, measured, peak_mb, prompts
from workflow_magics import cli

_asked_at: list[float] = []


async def noting_child(prompt: str) -> str:
    if not _asked_at:
        _asked_at.append(time.perf_counter())
    return await child(prompt)


async def _mapped(table: pandas.DataFrame, *, until_first: bool = False, **options: str) -> wf.Run:
    async def script() -> list[str]:
        return (await wf.map(table, "Label {text}"))["answer"].tolist()

    _asked_at.clear()
    agents = 1 if until_first else len(table)
    return await wf.run(script, model=noting_child, concurrency=WIDTH, total_agents=agents, **options)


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
        await _mapped(table, until_first=True, store=store)
        times.append(_asked_at[0] - began)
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
