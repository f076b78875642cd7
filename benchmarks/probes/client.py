"""Calls through the real OpenAI client to a server on the loopback address, whose CPU is not counted."""

import asyncio

from benchmarks.probes.work import measured, prompts

WIDTH = 8


async def ours(calls: int, url: str) -> dict[str, float]:
    from benchmarks.probes.ours import answers

    options = {"model": "loopback", "base_url": url, "concurrency": WIDTH}
    await answers(1, store="warm-up", **options)
    return await measured(answers(calls, **options), calls, children=0)


async def bare(calls: int, url: str) -> dict[str, float]:
    import pydantic_ai
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    pydantic_ai.BANNER_ENABLED = False  # it would check online for a newer version
    agent = pydantic_ai.Agent(OpenAIChatModel("loopback", provider=OpenAIProvider(base_url=url, api_key="none")))
    slots = asyncio.Semaphore(WIDTH)

    async def ask(prompt: str) -> str:
        async with slots:
            return (await agent.run(prompt)).output

    await ask("warm-up")
    return await measured(asyncio.gather(*map(ask, prompts(calls))), calls, children=0)
