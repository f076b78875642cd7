"""Rows through HTTP to a server that takes its time: ours, recorded and under a cap, and what people use instead."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from importlib import resources
from typing import Any

from benchmarks.probes.work import ANSWER, prompts

WIDTH = 256
MODEL = "gpt-4o-mini"  # one that curator can count tokens for

Client = Callable[[list[str]], Awaitable[list[str]]]


async def ours(rows: int, url: str) -> dict[str, float]:
    import workflow_magics as wf

    os.environ |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "a-made-up-key-to-keep-out-of-records"}

    async def client(asked: list[str]) -> list[str]:
        async def script() -> list[str]:
            return list((await wf.map(asked, "{item}"))["answer"])

        run = await wf.run(script, model=f"openai-chat:{MODEL}", concurrency=WIDTH, total_agents=rows, max_usd=100)
        assert run.fresh == len(asked), run.error
        return run.value

    return await _measured(client, rows)


async def sdk(rows: int, url: str, on_aiohttp: bool = False) -> dict[str, float]:
    import openai

    transport = openai.DefaultAioHttpClient() if on_aiohttp else None
    async with openai.AsyncOpenAI(base_url=url, api_key="none", http_client=transport) as client:

        async def ask(messages: Any) -> str | None:
            return (await client.chat.completions.create(model=MODEL, messages=messages)).choices[0].message.content

        return await _measured(_at_width(ask), rows)


async def bare(rows: int, url: str) -> dict[str, float]:
    import aiohttp

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(messages: Any) -> str:
            async with session.post(f"{url}/chat/completions", json={"model": MODEL, "messages": messages}) as reply:
                return (await reply.json())["choices"][0]["message"]["content"]

        return await _measured(_at_width(ask), rows)


async def curator(rows: int, url: str) -> dict[str, float]:
    offline = {"TELEMETRY_ENABLED": "false", "HF_HUB_OFFLINE": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    os.environ |= offline | {"CURATOR_VIEWER": "0", "CURATOR_DISABLE_RICH_DISPLAY": "1"}
    from bespokelabs.curator import LLM

    # It counts tokens, with a table that it would download. LiteLLM brings a copy.
    os.environ["TIKTOKEN_CACHE_DIR"] = str(resources.files("litellm") / "litellm_core_utils" / "tokenizers")

    unpaced = {"max_requests_per_minute": 10**7, "max_tokens_per_minute": 10**12, "max_concurrent_requests": WIDTH}
    model = LLM(MODEL, backend="openai", backend_params={"base_url": url, "api_key": "none", **unpaced})

    def answers(asked: list[str]) -> list[str]:
        return list(model(asked, working_dir="curator").dataset["response"])

    return await _measured(lambda asked: asyncio.to_thread(answers, asked), rows)  # it runs a loop of its own


def _at_width(ask: Callable[[Any], Awaitable[Any]]) -> Client:
    async def client(asked: list[str]) -> list[str]:
        pending, answers = iter(asked), []

        async def work() -> None:
            for prompt in pending:
                answers.append(await ask([{"role": "user", "content": prompt}]))

        await asyncio.gather(*(work() for _ in range(WIDTH)))
        return answers

    return client


async def _measured(client: Client, rows: int) -> dict[str, float]:
    await client(["warm-up"])
    began, cpu = time.perf_counter(), time.process_time()
    assert await client(prompts(rows)) == [ANSWER] * rows, "some answers are missing"
    return {"rows_a_second": rows / (time.perf_counter() - began), "cpu_us": (time.process_time() - cpu) / rows * 1e6}
