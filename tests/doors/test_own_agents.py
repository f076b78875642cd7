"""Users' own agents in a real kernel, which is interrupted and killed under them."""

import pytest

from tests.support.agents import after_tools

pytestmark = pytest.mark.slow

SETUP = """
import openai, workflow_magics as wf
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

def look_up(word: str) -> str:
    return "found"

def loop(prompt, endpoint):
    messages = [{"role": "user", "content": prompt}]
    chat = openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key).chat
    while (said := chat.completions.create(model=endpoint.model, messages=messages).choices[0].message).tool_calls:
        messages += [said, {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "found"}]
    return said.content

model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL, api_key="made-up"))
metered, own = wf.Metered(loop, model), Agent(model, tools=[look_up], instructions="Be brief.")
"""


@pytest.mark.torn_journal
@pytest.mark.parametrize("name", ["metered", "own"])
def test_an_interrupt_and_a_crash_lose_only_the_request_in_flight(own_kernel, server, name):
    kernel, setup = own_kernel, f"URL = {server.url!r}{SETUP}"
    cell = f"%%workflow --model ${name} --price 10/50 --max-usd 5\nreturn await agent('Go')"
    latest = "wf.runs()[-1]"
    server.respond = lambda request: server.hold() if len(server.requests) in (3, 5) else after_tools(4)(request)
    kernel.ok(setup)
    kernel.submit(cell)
    server.wait_until(lambda: len(server.requests) == 3)
    kernel.interrupt()
    assert kernel.finish().stderr == ""
    assert kernel.value(f"{latest}.status") == "cancelled"
    kernel.submit(cell)
    server.wait_until(lambda: len(server.requests) == 5)
    kernel.restart()
    kernel.ok(setup)
    kernel.ok(cell)
    assert kernel.value(f"{latest}.value, {latest}.resumed_turns") == ("done", 3)
    kernel.ok(cell)
    assert (kernel.value(f"{latest}.replayed"), len(server.requests)) == (1, 7)
