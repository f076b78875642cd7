"""LangGraph's functional API: a `@task` for each call, checkpointed in SQLite.

The fresh run pauses after its fan-out. Resuming runs the entrypoint again, and serves each task from its record.
"""

import asyncio

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from benchmarks.probes.work import WIDTH, child, measured, prompts

ask = task(child)


async def answers(thread: str, given: int | Command) -> list[str]:
    gathered: list[str] = []
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:

        @entrypoint(checkpointer=saver)
        async def fan_out(calls: int) -> None:
            gathered.extend(await asyncio.gather(*map(ask, prompts(calls))))
            interrupt("paused")

        # One more, since the entrypoint takes a slot too.
        await fan_out.ainvoke(given, {"configurable": {"thread_id": thread}, "max_concurrency": WIDTH + 1})
    return gathered


async def fresh(calls: int) -> dict[str, float]:
    await answers("warm-up", 1)
    return await measured(answers("timed", calls), calls, children=calls)


async def replay(calls: int) -> dict[str, float]:
    await answers("warm-up", Command(resume=True))
    return await measured(answers("timed", Command(resume=True)), calls, children=0)
