"""A contract is asked for in a way that the server takes."""

from typing import Any

import pytest
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import workflow_magics as wf
from tests.support.conversations import converse, opened
from tests.support.server import KEY, Say
from tests.support.vendors import VENDORS, way_of
from workflow_magics.failures import AskAnotherWay, ChildFailed


class Count(BaseModel):
    n: int


class Tally(BaseModel):
    counts: dict[str, int]


class Anything(BaseModel):
    value: Any


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def ways(server):
    return [way_of(request) for request in server.requests]


async def test_a_refused_way_is_tried_once_a_run_costs_nothing_and_is_no_part_of_replay(server):
    async def script():
        return [await wf.agent(f"row {n}", schema=Count) for n in range(3)]

    server.respond = VENDORS["deepseek"].serving(lambda _: Say('{"n": 1}', usage=(10, 10)))
    options = {
        "model": "m",
        "base_url": server.url,
        "price": "1/1",
        "max_tokens": "100k",
        "admission": "hard",
        "turns": 1,
    }
    run = await wf.run(script, **options)
    assert (run.value, run.fresh, run.tokens) == ([{"n": 1}] * 3, 3, 60)
    assert ways(server) == ["native", "tool", "prompted", "prompted", "prompted"]
    assert '"n"' in server.requests[-1].system
    server.respond = lambda _: '{"n": 2}'
    assert (await wf.run(script, **options)).replayed == 3


@pytest.mark.parametrize(
    ("status", "text", "moves"),
    [
        (400, "Invalid parameter: 'response_format' of type 'json_schema' is not supported with this model.", True),
        (400, "Invalid schema for response_format 'final_result': 'oneOf' is not permitted.", True),
        (422, "body.response_format.type: Input should be 'text' or 'json_object'", True),
        (404, "No endpoints found that can handle the requested parameters.", True),
        (500, "JSON schema conversion failed: Unrecognized schema", True),
        (400, "Unsupported value: 'temperature' does not support 0 with this model.", False),
        (400, "The maximum context length is 8192 tokens (9000 in the messages, 200 in the response_format)", False),
        (500, "The grammar worker crashed", False),
    ],
)
def test_only_an_error_about_the_way_moves_to_the_next(server, status, text, moves):
    server.respond = lambda _: Say(text, status=status)
    with pytest.raises(ChildFailed) as raised:
        converse(opened("m", base_url=server.url, schema=Count), [None])
    assert (raised.type is AskAnotherWay, raised.value.billed) == (moves, False)


async def test_a_server_that_refuses_every_way_fails_the_call(server):
    server.respond = lambda _: Say("No tools and no response_format here", status=400)
    run = await wf.run(lambda: wf.agent("a", schema=Count), model="m", base_url=server.url)
    assert (run.calls[0].cause, ways(server)) == ("provider-error", ["native", "tool", "prompted", "text"])


async def test_one_schema_that_is_refused_does_not_move_the_others(server):
    def respond(request):
        refused = way_of(request) == "native" and b"counts" in request.content
        return Say("Invalid schema for response_format", status=400) if refused else '{"n": 1, "counts": {}}'

    async def script():
        for schema in (Tally, Count, Tally):
            await wf.agent("a", schema=schema)

    server.respond = respond
    await wf.run(script, model="m", base_url=server.url)
    assert ways(server) == ["native", "tool", "native", "tool"]


@pytest.mark.parametrize(
    ("model", "schema", "settings", "way"),
    [
        ("openai-chat:gpt-6-luna", Count, {}, "native"),  # which takes no tools while it reasons
        ("openai:gpt-6-luna", Tally, {}, "native"),
        ("ollama:llama3.2", Count, {}, "native"),  # which cannot be made to call a tool
        ("anthropic:claude-haiku-5-5", Count, {"thinking": "low"}, "native"),
        ("anthropic:claude-haiku-5-5", Tally, {"thinking": "low"}, "tool"),  # its schema option allows only {}
        ("anthropic:claude-haiku-4-5", Tally, {"thinking": "low"}, "tool"),
        ("anthropic:claude-haiku-5-5", Anything, {}, "tool"),
    ],
)
@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
def test_the_first_way_is_one_that_the_model_is_known_to_take(server, model, schema, settings, way):
    converse(opened(model, schema=schema, settings=settings), [None])
    assert ways(server) == [way]
    assert b'"strict":true' not in server.requests[0].content or schema is Count


async def test_a_function_model_is_given_the_answer_tool():
    async def reply(messages, info):
        return ModelResponse([ToolCallPart(info.output_tools[0].name, {"n": 1})])

    assert (await wf.run(lambda: wf.agent("a", schema=Count), model=FunctionModel(reply))).value == {"n": 1}


async def test_two_different_answers_in_one_reply_get_a_clarification(server):
    says = [Say(tools=[("final_result", {"n": 1}), ("final_result", {"n": 2})]), Say('{"n": 3}')]
    server.respond = lambda _: says.pop(0)
    assert (await wf.run(lambda: wf.agent("a", schema=Count), model="anthropic:loopback")).value == {"n": 3}


async def test_a_server_that_knows_the_output_limit_by_its_newer_name_gets_that(server):
    refusal = Say("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", status=400)
    server.respond = lambda request: refusal if "max_tokens" in request.body else "an answer"
    script = 'return [await agent("one"), await agent("two")]'
    run = await wf.run(script, model="my-deployment", base_url=server.url, max_output_tokens=99)
    assert (run.value, [request.max_tokens for request in server.requests]) == (["an answer"] * 2, [99] * 3)
