import pandas
from pydantic import BaseModel


class Label(BaseModel):
    team: str
    urgent: bool


async def two_calls():
    return await agent(await agent("First"))


async def capped():
    async with wf.subflow("research", max_usd=1, concurrency=2):
        return await parallel(agent(f"Topic {n}") for n in range(3))


tickets = pandas.DataFrame({"text": ["Charged twice", None, "It crashes"], "n": [1, 2, 3]}, index=["c7", "c2", "c7"])
slow, quick = wf.Sim(latency=9), wf.Sim(latency=0, seed=1)
return await parallel(
    [
        wf.map(tickets, "Label {n}: {text}", schema=Label),
        wf.map(["a", "b", "a"], "Is {item} a vowel?", choice=["yes", "no"]),
        wf.race([agent("Hurry", model=slow), agent("Hurry", model=quick)]),
        wf.race([lambda: agent("Dawdle", model=slow), two_calls]),
        wf.loop(lambda last: agent(f"Improve {last}"), max_iterations=3, start="a slogan"),
        wf.tournament("Name a bakery", variants=3, judge="Short"),
        wf.fusion("Should we cache?", members=["sim", quick], judge="sim"),
        capped,
        lambda: 1 / 0,
    ]
)
