from pathlib import Path

from pydantic import BaseModel


class Verdict(BaseModel):
    score: int


def add(left: int, right: int) -> int:
    """Add two numbers."""
    return left + right


def divide(left: int, right: int) -> float:
    """Divide two numbers."""
    raise ValueError("no dividing today")


def draw():
    """Draw a square."""
    return Path("blue.png").read_bytes()


history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Good day"}]
calls = []
for model in ("openai-chat:loopback", "openai:gpt-6-luna", "anthropic:claude-haiku-5-5"):
    calls += [
        agent("tools", model=model, tools=[add, divide, draw], system="Be brief", history=history, files="red.png"),
        agent("clarify", model=model, tools=[add], schema=Verdict),
    ]
return await parallel(calls)
