from pydantic import BaseModel


class Verdict(BaseModel):
    score: int


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


calls = []
for model in ("openai:gpt-6-luna", "anthropic:claude-haiku-5-5"):
    calls += [agent("add", model=model, tools=[add]), agent("correct", model=model, schema=Verdict)]
    if not args.get("begin"):
        calls += [
            agent("text", model=model, system="Be brief", files="red.png"),
            agent("choice", model=model, choice=["yes", "no"]),
            *(agent("a sample", model=model) for _ in range(2)),
        ]
return await parallel(calls)
