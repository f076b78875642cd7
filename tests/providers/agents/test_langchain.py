"""A LangChain agent under `wf.Metered`, as the docs write it."""

import math

import pytest

from tests.support import agents
from tests.support.agents import after_tools, bill, run_on

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")


def look_up(word: str) -> str:
    """Looks a word up."""
    return agents.look_up(word)


def researcher(**options):
    def research(prompt, endpoint):
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        model = ChatOpenAI(model=endpoint.model, base_url=endpoint.base_url, api_key=endpoint.api_key, **options)
        return create_agent(model, [look_up]).invoke({"messages": [prompt]})["messages"][-1].text

    return research


@pytest.mark.parametrize("options", [{}, {"streaming": True}, {"use_responses_api": True}])
async def test_it_answers_and_the_ledger_equals_the_bill(server, options):
    server.respond = after_tools(2)
    run = await run_on(server, researcher(**options), max_usd=5)
    assert (run.value, [use.result for use in run.calls[0].tool_uses]) == ("done", ["found", "found"])
    assert (run.cost, len(server.requests)) == (bill(server), 3)


@pytest.mark.parametrize(
    ("limit", "requests", "cause"),
    [({"max_usd": "0.045"}, 5, "budget"), ({"max_tokens": 2000}, 4, "budget"), ({"turns": 3}, 3, "turns")],
)
async def test_an_endless_one_ends_within_one_request(server, limit, requests, cause):
    server.respond = after_tools(math.inf)
    run = await run_on(server, researcher(), **limit)
    assert (len(server.requests), run.calls[0].cause, run.cost) == (requests, cause, bill(server))
