from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, ModelRetry


class Verdict(BaseModel):
    score: int


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def divide(left: int, right: int) -> float:
    """Divide two numbers."""
    raise ModelRetry("no dividing today")


def draw():
    """Draw a square."""
    return BinaryContent(Path("blue.png").read_bytes(), media_type="image/png")


history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
calls = []
for model in ("openai-chat:loopback", "openai:gpt-6-luna", "anthropic:claude-haiku-5-5"):
    worker = Agent(model, instructions="Be brief", tools=[add, divide, draw], model_settings={"max_tokens": 200})
    calls += [
        agent("tools", model=worker, history=history, files="red.png"),
        agent("clarify", model=Agent(model, tools=[add], output_type=Verdict)),
    ]
return await parallel(calls)
