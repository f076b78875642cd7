import enum
import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from pydantic import BaseModel
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import FunctionToolset


class Verdict(BaseModel):
    score: int


class Unit(enum.Enum):
    METRES = "m"
    FEET = "ft"


def add(left: int, right: int, unit: Unit = Unit.METRES) -> str:
    """Add two lengths."""
    return f"{left + right} {unit.value}"


async def divide(left: int, right: int) -> float:
    return left / (right - right)


@wf.reads
def read(path: str) -> str:
    """The text of a file."""
    return Path(path).read_text()


served = MCPToolset(StdioTransport(sys.executable, ["files.py"]))
return await parallel(
    [
        agent("tool add", tools=[add]),
        agent("tool add", tools=[add, read], schema=Verdict),
        agent("tool divide", tools=[divide]),
        agent("tool read", tools=[read]),
        agent("tool add", tools=[FunctionToolset([add])]),
        agent("tool sums_add", tools=[FunctionToolset([add]).prefixed("sums")]),
        agent("tool read", tools=[served]),
        agent("tool read", tools=[read], model=wf.Sim(latency=0)),
    ]
)
