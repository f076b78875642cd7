"""A conversation that is rebuilt from its kept replies sends what the first one would have sent."""

import json

import pytest
from pydantic import BaseModel

from tests.support.conversations import converse, opened
from tests.support.server import Say
from workflow_magics.failures import AskAnotherWay
from workflow_magics.tools.base import ToolResult

ODD = "Zoë \u2028\x00 “世界” 🙂, half a pair \ud83d, and a <think>tag</think>"


class Count(BaseModel):
    n: int


def look(up: str, deep: dict | None = None) -> str: ...


def kept(chat):
    return json.loads(json.dumps(chat.last_message(), allow_nan=False))


@pytest.mark.parametrize("limit", [256, 32_768], ids=["whole", "streamed"])
def test_the_request_after_a_restore_is_the_same_byte_for_byte(server, client, limit):
    model = client.replace("openai:loopback", "openai:gpt-6-luna")  # a name that gets encrypted reasoning
    calls = [("look", {"up": ODD, "deep": {"z": None, "a": [1.10, 2**70, {}]}}), ("look", {"up": ""})]
    says = [Say(ODD, tools=calls, thinking=ODD), Say(tools=[("final_result", {"n": "x"})], thinking="Hm"), Say(ODD)]
    server.respond = lambda _: says.pop(0) if says else "done"
    first, second = (opened(model, ODD, system=ODD, tools=[look], schema=Count) for _ in range(2))
    feedback = None
    for _ in range(3):
        (turn,) = converse(first, [feedback], limit)
        second.restore(feedback, turn, kept(first))
        feedback = [ToolResult(call, ODD) for call in turn.tool_calls] or "Not accepted"
        assert second.bound(feedback) == first.bound(feedback)
    converse(first, [feedback], limit)
    converse(second, [feedback], limit)
    original, restored = (request.content for request in server.requests[-2:])
    seal = {"openai-chat": b"reasoning_content", "openai": b"encrypted-2", "anthropic": b"signed-2"}
    assert original == restored
    assert (seal[client.partition(":")[0]] in restored, b"call_1_1" in restored) == (True, True)


def test_a_restored_conversation_goes_on_in_the_way_that_it_was_asked(server):
    refusal = Say("This response_format type is unavailable now", status=400)
    server.respond = lambda request: refusal if "response_format" in request.body else '{"n": "x"}'
    first, second = (opened("m", base_url=server.url, schema=Count) for _ in range(2))
    with pytest.raises(AskAnotherWay):
        converse(first, [None])
    second.restore(None, *converse(first, [None]), kept(first))
    for chat in (first, second):
        converse(chat, ["Not accepted"])
    assert server.requests[-2].content == server.requests[-1].content


@pytest.mark.parametrize(
    "say",
    [
        Say("The first half", truncated=True),
        Say(thinking="Let me see", truncated=True),
        Say(None, truncated=True),
        Say(tools=[("look", {})], truncated=True),
    ],
    ids=["text", "reasoning", "empty", "tool-call"],
)
def test_a_reply_cut_off_in_any_form_keeps_its_usage_and_can_be_asked_for_again(server, client, say):
    server.respond = lambda _: say
    chat, limits = opened(client, tools=[look]), [256, 32_768, 131_072]
    turns = [turn for limit in limits for turn in converse(chat, [None], limit)]
    assert ([turn.truncated for turn in turns], sum(turn.usage.tokens for turn in turns)) == ([True] * 3, server.tokens)
    assert [(request.max_tokens, request.told) for request in server.requests] == [(n, ["a question"]) for n in limits]
    streams = [bool(request.body.get("stream")) for request in server.requests]
    assert streams == [False, *[client.startswith("anthropic")] * 2]
