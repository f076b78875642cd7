"""LangGraph's graph API: a `Send` for each call, checkpointed in SQLite. It cannot replay call by call."""

import operator
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.probes.work import WIDTH, child, measured, prompts


class FanOut(TypedDict):
    calls: int
    answers: Annotated[list[str], operator.add]


async def ask(prompt: str) -> dict[str, list[str]]:
    return {"answers": [await child(prompt)]}


async def send_all(state: FanOut) -> list[Send]:
    return [Send("ask", prompt) for prompt in prompts(state["calls"])]


async def fresh(calls: int) -> dict[str, float]:
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        graph = StateGraph(FanOut).add_node(ask).add_conditional_edges(START, send_all).compile(checkpointer=saver)

        async def answers(thread: str, size: int) -> list[str]:
            config = {"configurable": {"thread_id": thread}, "max_concurrency": WIDTH}
            return (await graph.ainvoke({"calls": size}, config))["answers"]

        await answers("warm-up", 1)
        return await measured(answers("timed", calls), calls, children=calls)
