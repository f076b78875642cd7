"""DBOS on SQLite: one workflow with a step for each call, which is its lightest durable unit.

To replay, the workflow is forked after its last step, which copies the recorded steps and reads them back.
"""

import asyncio
import contextlib
from collections.abc import Iterator

from dbos import DBOS, SetWorkflowID

from benchmarks.probes.work import WIDTH, child, measured, prompts

ask = DBOS.step()(child)


@DBOS.workflow()
async def fan_out(calls: int) -> list[str]:
    slots = asyncio.Semaphore(WIDTH)

    async def in_turn(prompt: str) -> str:
        async with slots:
            return await ask(prompt)

    return await asyncio.gather(*map(in_turn, prompts(calls)))


@contextlib.contextmanager
def launched() -> Iterator[None]:
    database = "sqlite:///steps.sqlite"
    DBOS(config={"name": "benchmark", "system_database_url": database, "log_level": "ERROR", "enable_otlp": False})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


async def forked(workflow: str, calls: int) -> list[str]:
    handle = await DBOS.fork_workflow_async(workflow, calls + 1)
    return await handle.get_result()


async def fresh(calls: int) -> dict[str, float]:
    with launched():
        with SetWorkflowID("warm-up"):
            await fan_out(1)
        with SetWorkflowID("timed"):
            return await measured(fan_out(calls), calls, children=calls)


async def replay(calls: int) -> dict[str, float]:
    with launched():
        await forked("warm-up", 1)
        return await measured(forked("timed", calls), calls, children=0)
