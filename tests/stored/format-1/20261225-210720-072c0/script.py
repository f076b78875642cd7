from pydantic import BaseModel


class Verdict(BaseModel):
    score: int


def look_up(word: str) -> str:
    return word


quick = {"model": wf.Sim(latency=0.01)}
phase("ask")
log("began")
answers = await parallel(
    [
        agent("Name a colour", **quick),
        agent("Name a colour", **quick),
        agent("Judge it", schema=Verdict, system="Be brief", settings={"temperature": 0}, **quick),
        agent("Look it up", tools=[look_up], key=1, label="tools", max_turns=3, **quick),
        agent("Ship?", choice=["yes", "no"], model=wf.Sim(latency=0, reply=lambda _: "perhaps")),
        agent("Hurry", timeout_ms=5, attempts=2, model=wf.Sim(latency=9)),
        lambda: 1 / 0,
    ]
)
return answers + await pipeline(["é", "世界"], lambda item: agent("Name a colour", **quick), concurrency=1)
