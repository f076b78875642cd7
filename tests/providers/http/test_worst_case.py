"""Settings and models that add to a request's cost, against a bill that the server works out from what it was sent."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai.models.openai import OpenAIChatModel

import workflow_magics as wf
from tests.support.conversations import converse, opened
from tests.support.server import KEY, Say

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")

MINI, CHAT, OPUS = "openai:gpt-5-mini", "openai-chat:gpt-5-mini", "anthropic:claude-opus-5"
HAIKU = "anthropic:claude-haiku-4-5"
LIST_PRICES = {"gpt-5-mini": ("0.25", "2"), "claude-opus-5": ("5", "25"), "grok-4": ("1", "1"), "qwen-plus": ("1", "1")}
SEARCH = {"type": "web_search"}


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


class Vendor:
    """Bills each request as dearly as its settings allow."""

    def __init__(self, server):
        self.bill = Decimal(0)
        server.respond = self.respond

    def respond(self, request):
        body, reply = request.body, {}
        sent, received = len(request.prompt) + 200, request.max_tokens
        if body["model"] == "grok-4" or body.get("enable_thinking"):
            received += body.get("thinking_budget", 20_000)
        input_rate, output_rate = map(Decimal, LIST_PRICES[body["model"]])
        used, factor = {name: body[name] for name in ("speed", "inference_geo") if name in body}, Decimal(1)
        if (
            "priority" in (body.get("service_tier"), request.headers.get("x-ms-service-tier"))
            and "gpt" in body["model"]
        ):
            factor, reply["service_tier"] = Decimal("1.8"), "priority"
        factor *= (2 if body.get("speed") == "fast" else 1) * (Decimal("1.1") if "inference_geo" in body else 1)
        written = sent if "'ttl': '1h'" in str(body) else 0
        if written:
            used |= {"cache_creation_input_tokens": sent, "cache_creation": {"ephemeral_1h_input_tokens": sent}}
        self.bill += ((sent + written) * input_rate + received * output_rate) * factor / 10**6
        if body.get("tools") or "web_search_options" in body:
            self.bill += Decimal("0.05")

        def edit(message):
            message.update(reply)
            message["usage"].update(used)

        return Say("an answer", usage=(sent - written, received), edit=edit)


ADDITIONS = {
    MINI: [
        {"service_tier": "priority"},
        {"openai_service_tier": "priority"},
        {"extra_body": {"service_tier": "priority"}},
        {"extra_headers": {"X-MS-Service-Tier": "priority"}},
        {"openai_native_tools": [SEARCH]},
        {"extra_body": {"tools": [SEARCH]}},
    ],
    CHAT: [{"extra_body": {"service_tier": "priority"}}, {"extra_body": {"web_search_options": {}}}],
    OPUS: [
        {"anthropic_speed": "fast"},
        {"extra_body": {"speed": "fast"}},
        {"anthropic_inference_geo": "us"},
        {"extra_body": {"inference_geo": "us"}},
        {"anthropic_cache_messages": "1h"},
        {"extra_body": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}},
    ],
    "openai-chat:grok-4": [{"temperature": 0}],
    "openai-chat:qwen-plus": [{"extra_body": {"enable_thinking": True}}, {"extra_body": {"thinking_budget": 3000}}],
}


@st.composite
def dear_requests(draw):
    model, merged = draw(st.sampled_from(list(ADDITIONS))), {}
    for addition in draw(st.lists(st.sampled_from(ADDITIONS[model]), max_size=3)):
        for name, value in addition.items():
            merged[name] = merged.get(name, {}) | value if name == "extra_body" else value
    return model, merged, draw(st.integers(1, 9000)), draw(st.integers(256, 32_768))


def test_a_worst_case_covers_the_bill_or_says_why_there_is_none(server):
    bounded = set()

    @settings(max_examples=40)
    @given(dear_requests())
    def check(request):
        model, merged, length, limit = request
        vendor = Vendor(server)
        chat = opened(model, "x" * length, price=None if model in (MINI, CHAT, OPUS) else "1/1", settings=merged)
        bound = chat.bound(None)
        (turn,) = converse(chat, [None], limit)
        assert vendor.bill <= bound.worst(limit).usd
        assert bound.price and (bound.unbounded or turn.usage.cost == vendor.bill)
        bounded.add(bound.worst(limit).usd.is_finite())

    check()
    assert bounded == {True, False}


async def test_hard_holds_at_a_tier_that_is_set_on_the_users_own_model(server):
    vendor = Vendor(server)
    model = OpenAIChatModel("gpt-5-mini", settings={"extra_body": {"service_tier": "priority"}})
    script = 'await parallel(agent(f"item {n}") for n in range(9))'
    run = await wf.run(script, model=model, max_usd="0.01", admission="hard", max_output_tokens=1000)
    assert (run.status, run.fresh, run.cost) == ("blocked", 2, vendor.bill)


@pytest.mark.parametrize(("admission", "sent"), [("hard", 0), ("reserve", 3)])
async def test_with_web_search_hard_is_refused_and_reserve_goes_one_at_a_time(server, admission, sent):
    script = f'await parallel(agent(f"item {{n}}", settings={{"openai_native_tools": [{SEARCH}]}}) for n in range(3))'
    run = await wf.run(script, model=MINI, max_usd=1, admission=admission)
    assert (len(server.requests), server.peak) == (sent, min(sent, 1))
    assert ("needs each request's worst case" in (run.error or "")) == (admission == "hard")


@pytest.mark.parametrize(
    ("model", "asked", "why"),
    [
        ("openai-chat:gpt-5-search-api", {}, "the provider's own tools"),
        ("openai-chat:openai/gpt-5:online", {}, "the provider's own tools"),
        ("openai-chat:openrouter/auto", {}, "another model"),
        ("openai-chat:x-ai/grok-4-fast", {}, "reasoning does not count"),
        ("openai-chat:grok-4-fast-non-reasoning", {}, None),
        (CHAT, {"extra_body": {"models": ["a", "b"]}}, "another model"),
        (CHAT, {"extra_body": {"plugins": [{"id": "web"}]}}, "the provider's own tools"),
        (CHAT, {"extra_body": {"n": 1, "model": "gpt-5-mini", "enable_search": False, "plugins": []}}, None),
        (CHAT, {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}, None),
        (MINI, {"openai_previous_response_id": "resp_1"}, "kept on the server"),
        (MINI, {"openai_reasoning_mode": "pro"}, "passes of its own"),
        (MINI, {"openai_service_tier": "scale"}, "no known rates for its service_tier scale"),
        (MINI, {"service_tier": "flex"}, None),
        (OPUS, {"anthropic_inference_geo": "eu"}, "no known rates for its inference_geo eu"),
    ],
)
def test_what_has_no_worst_case(server, model, asked, why):
    bound = opened(model, settings=asked).bound(None)
    assert (why in bound.unbounded and bound.input_tokens is None) if why else bound.input_tokens


@pytest.mark.parametrize(
    ("say", "why"),
    [
        (Say("an answer", usage=(10, 5000)), "5,000 output tokens under a limit of 256"),
        (Say("an answer", edit=lambda reply: reply["usage"].update(cost=0.5)), "reported a cost of $0.5"),
    ],
)
def test_a_model_that_passes_its_worst_case_has_none_from_then_on(server, say, why):
    server.respond = lambda _: say
    chat = opened(CHAT)
    assert chat.bound(None).input_tokens
    converse(chat, [None], 256)
    assert why in chat.bound("Again").unbounded


def test_a_flat_price_does_not_bound_a_dearer_tier(server):
    bounds = [opened(CHAT, price="1/1", settings={"service_tier": tier}).bound(None) for tier in ("priority", "flex")]
    assert [(bound.price, bound.input_tokens is None) for bound in bounds] == [((1, 1), True), ((1, 1), False)]


def test_a_tier_that_the_account_gets_unasked_is_reserved_from_then_on(server):
    server.respond = lambda _: Say("an answer", edit=lambda reply: reply.update(service_tier="priority"))
    chat = opened(CHAT)
    converse(chat, [None], 256)
    assert chat.bound("Again").price == (Decimal("0.45"), Decimal("3.6"))


@pytest.mark.parametrize(
    ("model", "asked", "least"),
    [
        (HAIKU, {"thinking": "high"}, 16_384 + 1024),
        (HAIKU, {"thinking": False}, 0),
        (OPUS, {"thinking": "high"}, 0),  # it thinks within whatever limit it has
        (HAIKU, {"anthropic_thinking": {"type": "enabled", "budget_tokens": 5000}}, 6024),
        (HAIKU, {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 5000}}}, 6024),
        (CHAT, {"extra_body": {"reasoning": {"max_tokens": 2000}}}, 3024),
        (CHAT, {"extra_body": {"extra_body": {"google": {"thinking_config": {"thinking_budget": 800}}}}}, 1824),
    ],
)
def test_the_least_limit_is_above_a_thinking_budget(server, model, asked, least):
    assert opened(model, settings=asked).bound(None).least_limit == least


def test_a_limit_in_extra_body_is_lowered_by_ours(server):
    converse(opened(CHAT, settings={"extra_body": {"max_tokens": 3000}}), [None], 500)
    assert {server.requests[0].body.get(name) for name in ("max_tokens", "max_completion_tokens")} == {500}


def test_a_limit_in_extra_body_is_not_raised_by_ours(server):
    chat = opened(CHAT, settings={"extra_body": {"n_predict": 300}})
    worst = chat.bound(None).worst
    converse(chat, [None], 32_768)
    assert (server.requests[0].max_tokens, worst(32_768)) == (300, worst(300))


@pytest.mark.parametrize(
    ("usage", "headers", "cost"),
    [
        ({"cost": 0.00123}, {}, "0.00123"),
        ({"cost": 0}, {}, "0"),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, {}, "0.021"),
        ({"cost": {"total_cost": 0.006}}, {}, "0.006"),
        ({"estimated_cost": 0.004}, {}, "0.004"),
        ({"cost_in_usd_ticks": 37_756_000}, {}, "0.0037756"),
        ({}, {"x-litellm-response-cost": "2.5e-05"}, "0.000025"),
        ({"cost": -1}, {}, "0.00011"),
    ],
)
def test_a_reported_cost_is_the_bill_even_with_a_price(server, usage, headers, cost):
    server.respond = lambda _: Say(
        "a", usage=(100, 10), headers=headers, edit=lambda reply: reply["usage"].update(usage)
    )
    for model, limit in [("m", 99), ("openai-responses:m", 99), ("anthropic:m", 99), ("anthropic:m", 30_000)]:
        (turn,) = converse(opened(model, base_url=server.url, price="1/1"), [None], limit)
        assert turn.usage.cost == Decimal(cost)


async def test_a_cap_stops_on_the_reported_cost(server):
    server.respond = lambda _: Say("an answer", edit=lambda reply: reply["usage"].update(cost=0.4))
    script = 'for n in range(9): await agent(f"item {n}")'
    run = await wf.run(script, model="m", base_url=server.url, price="0.01/0.01", max_usd=1)
    assert (run.status, len(server.requests), run.cost) == ("blocked", 3, Decimal("1.2"))
