import asyncio
import enum
from typing import Literal

from pydantic import BaseModel, Field


class Mood(enum.Enum):
    CALM = "calm"
    ROUGH = "rough"


class Part(BaseModel):
    name: str = Field(description="What it is called")
    mood: Mood


class Report(BaseModel):
    kind: Literal["short", "long"]
    parts: list[Part]
    note: str | None = None


def corrected(prompt):
    return "yes" if "not accepted" in prompt else "perhaps"


phase("ask")
scored = {"type": "object", "properties": {"score": {"type": "integer"}}, "required": ["score"]}
answers = await parallel(
    [
        agent(f"Explain {args['topic']}"),
        agent("Explain 潮 and é", system="Be brief", settings={"temperature": 0}, label="tuned"),
        agent("Pick", choice=["yes", "no"]),
        agent("Pick", choice={"b", "a", "c"}),
        agent("Pick", choice=["yes", "no"], model=corrected),
        agent("Report", schema=Report),
        agent("Score", schema=scored, key={"version": 2}),
        agent("Retry", model=wf.Sim(latency=0, failure_rate=0.8, seed=2), attempts=30),
        *(agent("One of three samples") for _ in range(3)),
    ]
)
phase("follow up")
staged = await pipeline(["a", {"b": 1}, "a"], lambda item: agent("Draft"), lambda draft, item: agent(f"{draft} {item}"))
return [answers, staged, await asyncio.gather(agent("A task"), agent("A task"))]
