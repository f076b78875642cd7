"""`--stream` shows replies while they are written, and changes neither an answer nor its bill."""

import asyncio
import json
import threading

import pytest

import workflow_magics as wf
from tests.support.pages import card
from tests.support.server import KEY, Say

ASK = "return await agent('Why?')"


def sent(*chunks, end="data: [DONE]\n\n"):
    """A chat completion's stream, in which a chunk that is text is a piece of the answer."""
    deltas = ({"choices": [{"delta": {"content": each}}]} if isinstance(each, str) else each for each in chunks)
    return Say(
        raw="event: chunk\n" + "".join(f"data: {json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in deltas) + end
    )


async def streamed(server, say, script=ASK, **options):
    server.respond = say if callable(say) else lambda _: say
    return await wf.run(script, model="m", base_url=server.url, stream=True, **options)


async def test_text_shows_before_its_reply_ends_and_holds_no_part_of_a_key(server, client):
    go_on, text = threading.Event(), f"<b>Because</b> of {KEY} and {KEY[:15]}"
    server.respond = lambda _: Say(text, midway=lambda: go_on.wait(60))
    run = wf.start(ASK, model=client, stream=True)
    try:
        await asyncio.to_thread(server.wait_until, lambda: server.requests)
        while "Because" not in (shown := card(run).text):
            assert run.status == "running"
            await asyncio.sleep(0.01)
    finally:
        go_on.set()
    assert "<b>Because</b> of [key removed] and ▍" in shown
    assert ((await run).tokens, run.state.streams) == (server.tokens, {})
    assert (await wf.run(ASK, model=client)).replayed == 1


async def test_tools_reasoning_and_schemas_give_the_same_answer_and_bill_as_unstreamed(server, client):
    def add(a: int, b: int) -> int:
        return a + b

    async def script():
        return await wf.agent("Add", tools=[add], schema={"type": "object", "properties": {"sum": {"type": "number"}}})

    def respond(request):
        if request.told[1:]:
            return Say(json.dumps({"sum": sum(map(int, request.told[1:]))}), thinking="So", cached=2)
        return Say(tools=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})], thinking="Hm")

    server.respond = respond
    runs = [await wf.run(script, model=client, price="1/5", fresh=True, stream=stream) for stream in (False, True)]
    whole, in_pieces = ((run.value, run.calls[0].usage, run.calls[0].reasoning) for run in runs)
    assert whole == in_pieces
    assert whole[0] == {"sum": 10}
    assert all(request.body["stream"] for request in server.requests[2:])


@pytest.mark.parametrize("last", ["1", [{"type": "text", "text": "1"}]])
async def test_content_that_goes_between_parts_and_text_is_kept_whole(server, last):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "17 times 23"}]}
    pieces = "", [thought, {"type": "text", "text": "3"}], "9", last
    run = await streamed(server, sent(*({"choices": [{"delta": {"content": each}}]} for each in pieces)))
    assert (run.value, run.calls[0].reasoning) == ("391", "17 times 23")


@pytest.mark.parametrize("pieces", [('{"word": ', '"one"}', "", '{"word": "two"}'), ({"word": "one"}, {"word": "two"})])
async def test_tool_calls_with_no_id_and_no_index_stay_apart_though_each_piece_has_the_name(server, pieces):
    def shout(word: str) -> str:
        return word.upper()

    async def script():
        return await wf.agent("Shout", tools=[shout])

    calls = [{"id": "", "function": {"name": "shout", "arguments": each}} for each in pieces]
    first = sent(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls))
    run = await streamed(server, lambda request: " ".join(request.told[1:]) or first, script)
    assert run.value == "ONE TWO"


@pytest.mark.parametrize(("first_id", "second"), [("", "roll"), ("a", "toss")])
async def test_a_whole_call_with_no_arguments_is_not_joined_to_the_next(server, first_id, second):
    def roll() -> str:
        return "roll"

    def toss() -> str:
        return "toss"

    async def script():
        return await wf.agent("Play", tools=[roll, toss])

    calls = [
        {"id": id_, "function": {"name": name, "arguments": "{}"}} for id_, name in ((first_id, "roll"), ("", second))
    ]
    first = sent(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls))
    assert (
        await streamed(server, lambda request: " ".join(request.told[1:]) or first, script)
    ).value == f"roll {second}"


async def test_pieces_are_joined_and_a_reported_cost_is_the_bill(server):
    def call(**piece):
        return {"choices": [{"delta": {"tool_calls": [{"index": 0} | piece]}}]}

    async def script():
        return await wf.agent("Shout", tools=[shout])

    def shout(word: str) -> str:
        return word.upper()

    def respond(request):
        usage = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 7, "cost": 0.25}}
        if request.told[1:]:
            return sent("<thi", "nk>Hm</think>", request.told[1], "\u2028", request.told[2], usage)
        return sent(
            call(id="a", type="function", function={"name": "shout", "arguments": '{"wo'}),
            call(function={"arguments": 'rd": "one"}'}),
            call(id="b", type="function", function={"name": "shout", "arguments": '{"word": "two"}'}),
            usage,
        )

    run = await streamed(server, respond, script, price="1/1")
    assert (run.value, run.calls[0].reasoning, float(run.cost)) == ("ONE\u2028TWO", "Hm", 0.5)


@pytest.mark.parametrize(
    ("say", "cause"),
    [
        (sent("Half an", end=""), "transport"),
        (sent("Half an", end='data: {"choi'), "transport"),
        (sent("Half", end="data: {broken\n\ndata: [DONE]\n\n"), "transport"),
        (sent("Half an", {"error": {"message": "It fell over", "code": 500}}), "provider-error"),
        (sent("Half an", {"choices": [{"delta": {}, "finish_reason": "length"}]}), "truncated"),
    ],
)
async def test_half_a_stream_is_no_answer_and_is_not_taken_to_be_free(server, say, cause):
    (call,) = (await streamed(server, say)).calls
    assert (call.status, call.cause, call.answer, call.exchanges[-1].billed) == ("failed", cause, None, True)


@pytest.mark.parametrize(("name", "last"), [("openai-responses", "response.completed"), ("anthropic", "message_delta")])
async def test_the_other_dialects_streams_can_break_off_too(server, name, last):
    server.respond = lambda _: Say("Half an", breaks_before=last)
    (call,) = (await wf.run(ASK, model=f"{name}:m", base_url=server.url, stream=True)).calls
    assert (call.status, call.cause) == ("failed", "transport")


async def test_a_server_that_will_not_stream_is_asked_without_it_from_then_on(server):
    refusal = Say("Your organization must be verified to stream this model.", status=400)
    script = "return [await agent('a'), await agent('b')]"
    run = await streamed(server, lambda request: refusal if request.body.get("stream") else "Fine", script)
    assert (run.value, len(server.requests)) == (["Fine", "Fine"], 3)


async def test_sim_streams_in_the_time_that_it_would_have_taken():
    run = wf.start(ASK, model=wf.Sim(latency=10, reply=lambda _: " ".join(map(str, range(100)))), stream=True)
    await asyncio.sleep(6)
    assert ("0 1 2" in card(run).text, "98" in card(run).text.partition("▍")[0]) == (True, False)
    assert (await run).elapsed == pytest.approx(10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "headless", "streams"),
    [
        ("--model openai-chat:m", False, True),
        ("--model openai-chat:m", True, False),
        ("--model m --base-url {url}", False, False),
    ],
)
def test_an_agent_cell_streams_unasked_from_a_vendor_to_somebody_who_is_watching(
    kernel, server, flags, headless, streams
):
    kernel.ok(
        "import os\nbefore = dict(os.environ)\n"
        f"os.environ.update(OPENAI_BASE_URL='{server.url}', OPENAI_API_KEY='{KEY}')"
    )
    try:
        kernel.ok(f"%%agent {flags.format(url=server.url)}\nWhy?", headless=headless)
    finally:
        kernel.ok("os.environ.clear(); os.environ.update(before)")
    assert bool(server.requests[0].body.get("stream")) == streams
