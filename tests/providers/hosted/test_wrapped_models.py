"""What a user's own pydantic-ai `Model` does to a reply stands, though the exchange reads that reply first."""

import asyncio
from dataclasses import replace

import pytest
from anthropic import AsyncAnthropicBedrock
from openai import AsyncOpenAI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.providers.openrouter import OpenRouterProvider

import workflow_magics as wf
from tests.support.server import KEY, Say
from workflow_magics.providers.http.senders import sdk_of

ASK = 'return await agent("a question")'
SPARE = FunctionModel(lambda *_: ModelResponse([TextPart("from the spare")]))


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


async def test_a_wrapper_that_asks_twice_and_edits_the_text_is_heard_and_billed_for_both(server):
    class Careful(WrapperModel):
        async def request(self, *given):
            first = await super().request(*given)
            await super().request(*given)
            return replace(first, parts=[TextPart(first.text.replace("555-1234", "[phone]"))])

    server.respond = lambda _: Say("Call 555-1234", usage=(100, 100))
    model = OpenAIChatModel("loopback")
    run = await wf.run(ASK, model=Careful(model))
    assert (run.value, run.tokens, type(model)) == ("Call [phone]", 400, OpenAIChatModel)


class Twice(WrapperModel):
    async def request(self, *given):
        await super().request(*given)
        return await super().request(*given)


@pytest.mark.parametrize(("second", "paid"), [(200, 2), (400, 1), (402, 1), (429, 3), (500, 3)])
async def test_each_reply_that_a_wrapper_gets_is_billed_at_its_stated_cost_whatever_follows(server, second, paid):
    statuses = iter([200, second, 200, 200])
    server.respond = lambda _: Say("Hi", status=next(statuses), headers={"x-litellm-response-cost": "0.01"})
    run = await wf.run(ASK, model=Twice(OpenAIChatModel("loopback")))
    assert (float(run.cost), wf.spend().usd.sum()) == (paid / 100, pytest.approx(paid / 100))


async def test_a_wrappers_first_reply_is_billed_and_its_abandoned_second_request_is_held(server):
    def respond(_):
        server.wait_until(lambda: len(server.requests) < 2)
        return Say("Hi", headers={"x-litellm-response-cost": "0.01"})

    server.respond = respond
    run = wf.start(ASK, model=Twice(OpenAIChatModel("gpt-4o")), max_usd=5)
    await asyncio.to_thread(server.wait_until, lambda: len(server.requests) == 2)
    run.cancel()
    await run
    assert (run.status, float(run.cost)) == ("cancelled", 0.01)
    assert "at least $0.01" in run._repr_html_() and wf.spend().held.sum() > 0


async def test_each_of_a_wrappers_replies_is_judged_by_the_limit_alone(server):
    server.respond = lambda _: Say(
        "Hi", usage=(10, 80), edit=lambda reply: reply["choices"][0].update(finish_reason="")
    )
    options = {"model": Twice(OpenAIChatModel("gpt-4o")), "max_output_tokens": 100, "max_usd": 5}
    assert (await wf.run(ASK, **options)).value == "Hi"
    run = await wf.run('await agent("one"); await agent("two")', admission="hard", **options)
    assert "it made 2 requests where one was admitted" in run.error


async def test_a_wrapper_that_asks_side_by_side_gets_each_stream_apart(server):
    class Both(WrapperModel):
        async def request(self, *given):
            replies = await asyncio.gather(self.wrapped.request(*given), self.wrapped.request(*given))
            return replace(replies[0], parts=[TextPart(" or ".join(sorted(reply.text for reply in replies)))])

    answers = iter(["Paris", "Lyon"])

    def respond(_):
        server.wait_until(lambda: len(server.requests) == 2)
        return Say(next(answers), usage=(100, 10))

    server.respond = respond
    run = await wf.run(ASK, model=Both(OpenAIChatModel("loopback")), stream=True)
    assert (run.value, run.tokens) == ("Lyon or Paris", 220)


async def test_a_wrappers_paid_reply_counts_against_the_cap_though_its_next_request_gets_a_5xx(server):
    server.respond = lambda _: Say("Hi", usage=(1000, 1000), status=200 if len(server.requests) % 2 else 500)
    run = await wf.run(ASK, model=Twice(OpenAIChatModel("gpt-4o")), max_usd=5, retries=0, patience=0)
    assert run.state.spending.meters["maxUSD"].billed == run.cost > 0


async def test_nothing_is_held_for_a_wrapper_that_is_stopped_after_its_only_reply(server):
    replied = asyncio.Event()

    class Lingering(WrapperModel):
        async def request(self, *given):
            await super().request(*given)
            replied.set()
            await asyncio.Future()

    server.respond = lambda _: Say("Hi", usage=(1000, 1000))
    run = wf.start(ASK, model=Lingering(OpenAIChatModel("gpt-4o")), max_usd=5)
    await replied.wait()
    run.cancel()
    await run
    assert (wf.spend().usd.sum(), wf.spend().held.sum()) == (0.0125, 0)


class Hedging(WrapperModel):
    async def request(self, *given):
        asked = [asyncio.create_task(self.wrapped.request(*given)) for _ in range(2)]
        (quicker,), (slower,) = await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
        slower.cancel()
        return quicker.result()


async def test_the_stated_cost_of_the_quicker_reply_is_billed_once(server):
    def priced(reply):
        reply["usage"]["cost"], reply["provider"] = 0.01, "loopback"

    turns = iter([server.hold, lambda: Say("Hi", edit=priced)])
    server.respond = lambda _: next(turns)()
    provider = OpenRouterProvider(openai_client=AsyncOpenAI(base_url=server.url, api_key=KEY))
    run = await wf.run(ASK, model=Hedging(OpenRouterModel("openai/gpt-4o", provider=provider)))
    assert (run.value, float(run.cost)) == ("Hi", 0.01)


async def test_the_slower_request_of_a_wrapper_that_takes_the_quicker_is_held(server):
    turns = iter([server.hold, lambda: Say("Hi", usage=(1000, 1000))])
    server.respond = lambda _: next(turns)()
    run = await wf.run(ASK, model=Hedging(OpenAIChatModel("gpt-4o")), max_usd=5)
    assert (run.value, wf.spend().usd.sum()) == ("Hi", 0.0125) and wf.spend().held.sum() > 0
    assert "at least $0.0125" in run._repr_html_()


async def test_a_profiles_own_think_tags_are_taken_out(server):
    server.respond = lambda _: "<r>Lyon?</r>Paris"
    model = OpenAIChatModel("loopback", profile={"thinking_tags": ("<r>", "</r>")})
    assert (await wf.run(ASK, model=model)).value == "Paris"


async def test_a_reply_that_a_fallback_model_turned_down_is_no_answer(server):
    def is_bad(response: ModelResponse) -> bool:
        return response.text == "bad"

    server.respond = lambda _: "bad"
    model = FallbackModel(OpenAIChatModel("loopback"), SPARE, fallback_on=[is_bad])
    assert (await wf.run(ASK, model=model)).value == "from the spare"

    server.respond = lambda _: Say("The first half", breaks_before="content_block_stop")
    model = FallbackModel(AnthropicModel("loopback"), SPARE)
    assert (await wf.run(ASK, model=model, max_output_tokens=30_000)).value == "from the spare"


async def test_each_of_a_fallback_models_members_keeps_its_own_limit(server):
    server.respond = lambda request: Say("ok", status=500 if request.max_tokens == 50 else 200)
    members = (OpenAIChatModel("loopback", settings={"max_tokens": limit}) for limit in (50, 5000))
    await wf.run(ASK, model=FallbackModel(*members))
    assert [request.max_tokens for request in server.requests] == [50, 5000]


async def test_a_named_model_is_traced_with_its_response_when_pydantic_ai_traces_everything(server):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracing))
    try:
        await wf.run(ASK, model="openai-chat:loopback")
    finally:
        Agent.instrument_all(False)
    assert ["On a question" in str(dict(span.attributes)) for span in spans.get_finished_spans()] == [True]


def test_bedrocks_client_reads_its_own_binary_streams(server):
    assert sdk_of(AsyncAnthropicBedrock(api_key=KEY, aws_region="us-east-1", base_url=server.root)) is None
