"""`--trace`: spans reach the user's tracer provider, nested, with usage and without prompts or answers."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import workflow_magics as wf
from tests.support.server import Say

SCRIPT = """
def look(word: str) -> str:
    if word == "secret-bad":
        raise ValueError(word)
    return "secret-result"
phase("Review")
return await parallel(agent(prompt, label=prompt, system="secret-system", tools=[look]) for prompt in args)
"""


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider := TracerProvider(shutdown_on_exit=False))
    return provider  # the public way to set one works once a process


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return exporter.get_finished_spans


def tree(spans, parent=None):
    under = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    under.sort(key=lambda span: span.start_time)
    return [(span.name, span.attributes.get("error.type"), *tree(spans, span.context.span_id)) for span in under]


async def test_spans_are_nested_with_usage_and_no_prompt_or_answer(server, client, spans):
    def respond(request):
        if request.prompt == "secret-refused":
            return Say("secret-error", status=400)
        return Say("secret-answer", cached=3) if request.told[1:] else Say(tools=[("look", {"word": request.prompt})])

    server.respond = respond
    with trace.get_tracer("mine").start_as_current_span("my job"):
        prompts = ["secret-good", "secret-bad", "secret-refused"]
        run = await wf.run(SCRIPT, args=prompts, model=client, price="1/2", name="triage", trace=True)

    chat, call = ("chat loopback", None), "invoke_agent Review"
    calls = [
        (call, None, chat, ("execute_tool look", None), chat),
        (call, None, chat, ("execute_tool look", "tool-error"), chat),
        (call, "provider-error", ("chat loopback", "unanswered")),
    ]
    assert tree(spans()) == [("my job", None, ("invoke_workflow triage", None, *calls))]
    totals = [
        sum(span.attributes.get(name, 0) for span in spans())
        for name in ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "workflow.cost_usd")
    ]
    assert totals == [server.input_tokens, server.output_tokens, pytest.approx(float(run.cost))]
    vendors = {span.attributes["gen_ai.provider.name"] for span in spans() if span.kind is trace.SpanKind.CLIENT}
    assert vendors == {client.partition(":")[0].removesuffix("-chat")}
    assert not any("secret" in span.to_json() for span in spans())


async def test_a_replay_or_a_dry_run_has_no_request_and_a_run_without_the_flag_no_span(model, spans):
    await wf.run("return await agent('a')", model=model)
    assert not spans()
    await wf.run("return [await agent('a'), await agent('b')]", model=model, trace=True, dry_run=True)
    assert [(span.name, span.attributes.get("workflow.replayed")) for span in spans()][:2] == [
        ("invoke_agent", True),
        ("invoke_agent", False),
    ]
    assert (len(spans()), "workflow.total_tokens" in spans()[-1].attributes) == (3, False)


async def test_a_stopped_run_ends_every_span_and_the_scripts_own_fall_under_it(model, spans):
    script = "from opentelemetry import trace\ntrace.get_tracer('mine').start_span('load').end()\nawait agent('a')"
    await wf.run(script, model=model, trace=True, timeout="100ms")
    request = ("chat Fake", "abandoned")
    assert tree(spans()) == [("invoke_workflow workflow", None, ("load", None), ("invoke_agent", "timeout", request))]


async def test_a_tracer_that_raises_costs_no_answer(model, provider):
    provider.sampler = "not a sampler"
    with pytest.warns(UserWarning, match="--trace stopped"):
        run = await wf.run("return await agent('a')", model=model, trace=True)
    assert run.value == "a #1"


async def test_with_no_tracer_provider_the_run_goes_on_and_says_so(model):
    run = await wf.run("return await agent('a')", model=model, trace=True)
    assert (run.value, "no tracer provider is set" in run.report) == ("a #1", True)
