import asyncio
import functools
import random


def ending_with(mark):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(prompt):
            return function(prompt) + mark

        return wrapper

    return decorate


def draw(_=None):
    return str(random.random())


async def slow(_):
    await asyncio.sleep(0.2)
    return "slow"


async def branch(opening, turns):
    """Its later calls are equal to every other branch's, and are asked in another order when they replay."""
    await opening
    for _ in range(turns):
        await wf.step(int, turns)
    return [await agent("Pick", model=draw), await wf.step(draw)]


async def rebound():
    def look() -> str:
        return word

    found = []
    for word in "ab":
        found.append(await agent("Look", tools=[look], model=wf.Sim(latency=0, reply=draw)))
    return found


sim = wf.Sim(latency=0, reply=draw)
openings = [
    agent("Open", model=slow),
    agent("Open", model=ending_with(".")(draw)),
    agent("Open", model=sim, settings={"temperature": 0.0, "service_tier": "flex"}),
    wf.step(slow, {"b": 1, "a": 2}),
]


async def late():
    return await asyncio.sleep(0.2, await agent("Dawdle", model=slow))


async def second():
    return await asyncio.sleep(0.3, await agent("Hurry", model=draw))


return {
    "marks": [await agent("Mark", model=ending_with(mark)(draw)) for mark in "!?"],
    "samples": [await agent("Sample", model=draw) for _ in range(3)],
    "branches": await parallel(branch(opening, turns) for turns, opening in enumerate(openings)),
    "tasks": await asyncio.gather(*(agent("Task", model=ending_with(mark)(draw)) for mark in "123")),
    "rebound": await rebound(),
    "settings": await agent("Set", settings={"temperature": 1.0, "cache": True}, model=wf.Sim(latency=0)),
    "race": await wf.race([late, second]),  # the loser is the quicker to replay
}
