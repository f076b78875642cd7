"""What a request costs, against the vendors' list prices worked out by hand, and caps that cannot be measured."""

import re
from decimal import Decimal

import pytest

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import KEY, Say

ASK = 'return await agent("a question")'
# USD a million tokens. GPT-5 mini: 0.25 in, 0.025 cached, 2 out, and 1.8 times that at priority.
MINI = ["openai:gpt-5-mini", "openai-chat:gpt-5-mini"]
# Claude Haiku 4.5: 1 in, 0.10 cached, 1.25 or 2 to cache for five minutes or an hour, 5 out.
HAIKU = "anthropic:claude-haiku-4-5"

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")  # a list price outlives its model


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def using(server, sent, received, cached=0, *, reply=(), **usage):
    def edit(message):
        message.update(reply)
        message["usage"].update(usage)

    server.respond = lambda _: Say("an answer", usage=(sent, received), cached=cached, edit=edit)


def micro(dollars):
    return Decimal(dollars) / 10**6


@pytest.mark.parametrize(
    ("name", "cost"), [(MINI[0], 50 + 20 + 200), (MINI[1], 50 + 20 + 200), (HAIKU, 200 + 80 + 500)]
)
async def test_cached_tokens_cost_their_own_rate_and_are_outside_the_token_cap(server, name, cost):
    using(server, 1000, 100, cached=800)
    run = await wf.run(ASK, model=name, max_tokens=300)
    assert (run.status, run.cost, run.tokens) == ("completed", micro(cost), 1100)
    assert (await wf.run(ASK, model=name)).saved == micro(cost)


async def test_writing_to_the_cache_costs_more_than_input(server):
    written = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 100}
    using(server, 10, 100, cache_creation_input_tokens=500, cache_creation=written)
    run = await wf.run(ASK, model=HAIKU)
    assert (run.cost, run.tokens) == (micro(10 + 500 + 200 + 500), 610)


@pytest.mark.parametrize(("name", "field"), [(MINI[0], "output"), (MINI[1], "completion")])
async def test_reasoning_is_part_of_the_output_and_is_priced_once(server, name, field):
    using(server, 1000, 500, **{f"{field}_tokens_details": {"reasoning_tokens": 400}})
    run = await wf.run(ASK, model=name)
    assert (run.cost, run.tokens) == (micro(250 + 1000), 1500)


async def test_reasoning_that_shows_only_in_a_servers_total_is_charged_as_output(server):
    using(server, 1000, 100, total_tokens=1500, completion_tokens_details={"reasoning_tokens": 400})
    run = await wf.run(ASK, model="m", base_url=server.url, price="1/10")
    assert (run.cost, run.tokens) == (micro(1000 + 5000), 1500)


@pytest.mark.parametrize("name", MINI)
@pytest.mark.parametrize(("given", "cost"), [("priority", 450 + 360), ("default", 250 + 200)])
async def test_a_dearer_service_is_reserved_when_asked_for_and_charged_when_given(server, name, given, cost):
    using(server, 1000, 100, reply={"service_tier": given})
    run = await wf.run('await agent("a", settings={"service_tier": "priority"})', model=name, max_usd=1)
    assert (run.cost, run.calls[0].exchanges[0].bound.price) == (micro(cost), (Decimal("0.45"), Decimal("3.6")))


async def test_a_long_prompt_is_priced_and_reserved_at_its_tier(server):
    """GPT-6 Luna: 0.10 in and 0.50 out, but 0.20 and 0.75 past 272,000 tokens."""
    using(server, 300_000, 4096)
    run = await wf.run('await agent("字" * 100_000)', model="openai:gpt-6-luna", max_usd=1)
    assert run.cost == micro(60_000 + 3072) <= run.calls[0].exchanges[0].worst.usd


async def test_price_overrides_the_table_for_the_runs_model_and_fills_in_for_unlisted_ones(server):
    using(server, 1000, 100, cached=800)
    script = f'for name in [None, "{HAIKU}", "openai:unlisted"]: await agent("a", model=name)'
    run = await wf.run(script, model=MINI[0], price="10/20")
    assert [call.cost for call in run.calls] == [micro(12_000), micro(780), micro(12_000)]


async def test_a_free_model_does_not_make_another_vendors_free(server):
    script = 'for name in [None, "ollama:other", "openai:unlisted"]: await agent("a", model=name)'
    run = await wf.run(script, model="ollama:llama3", price="0/0")
    assert [call.cost for call in run.calls] == [0, 0, None]


def unpriced(server):
    return [
        {"model": "openai:unlisted"},
        {"model": "anthropic:unlisted"},
        {"model": "ollama:mistral"},
        {"model": "gpt-5-mini", "base_url": server.url},  # anything may go by that name there
    ]


async def test_an_unknown_cost_is_never_zero(server):
    for options in unpriced(server):
        run = await wf.run(ASK, **options)
        assert (run.value, run.cost, run.calls[0].cost) == ("On a question", None, None)
        assert re.search(r"Fresh: spent now .* not recorded \|", run.report)


async def test_a_total_with_an_unpriced_call_is_a_lower_bound(server):
    using(server, 40_000, 0)
    run = await wf.run('await agent("a"); await agent("b", model="openai:unlisted")', model=MINI[0])
    assert (run.cost, "at least $0.01" in run.report) == (Decimal("0.01"), True)


async def test_a_dollar_cap_without_a_price_is_refused_before_the_call(server):
    for options in unpriced(server):
        run = await wf.run(ASK, max_usd=1, **options)
        assert (run.status, "--price" in run.error, run.fresh, server.requests) == ("error", True, 0, [])


async def test_a_replay_or_a_token_cap_needs_no_price(server):
    assert (await wf.run(ASK, model="openai:unlisted", max_tokens="10k")).status == "completed"
    assert (await wf.run(ASK, model="openai:unlisted", max_usd=1)).replayed == 1


@pytest.mark.parametrize(
    ("options", "own", "limit"),
    [
        ({"max_usd": "0.01"}, None, 4096),
        ({"max_tokens": "4k"}, None, 4096),
        ({"max_usd": 1, "max_output_tokens": 500}, None, 500),
        ({"max_usd": 1, "max_output_tokens": 500}, 9000, 9000),
    ],
)
async def test_under_a_cap_every_request_has_an_output_limit(server, client, options, own, limit):
    server.respond = lambda _: Say("The first half", truncated=True, usage=(6000, limit))
    run = await wf.run(lambda: wf.agent("a", max_output_tokens=own), model=client, price="1/1", **options)
    assert (server.requests[0].max_tokens, f"cut off at {limit:,} tokens" in run.calls[0].detail) == (limit, True)


async def test_there_is_no_limit_without_a_cap_or_when_it_is_declined(server):
    await wf.run(ASK, model=MINI[0])
    await wf.run(ASK, model=MINI[0], max_usd=1, max_output_tokens="none", fresh=True)
    hard = await wf.run(ASK, model=MINI[0], max_usd=1, max_output_tokens="none", fresh=True, admission="hard")
    assert [request.max_tokens for request in server.requests] == [None, None]
    assert "--max-output-tokens" in hard.error


async def test_thinking_does_not_raise_a_limit_that_was_given(server):
    await wf.run('await agent("a", settings={"thinking": "high"})', model=HAIKU, max_usd=1, max_output_tokens=4096)
    assert (server.requests[0].max_tokens, server.requests[0].body["thinking"]["type"]) == (4096, "enabled")


@pytest.mark.parametrize("extra", [{"n": 5}, {"max_completion_tokens": 9000}, {"n_predict": -1}])
async def test_extra_body_cannot_get_round_the_limit(server, extra):
    run = await wf.run(lambda: wf.agent("a", settings={"extra_body": extra}), model=MINI[1], max_usd=1)
    assert ("would get round the output limit" in run.error, server.requests) == (True, [])


@pytest.mark.parametrize("cap", ["max_usd", "max_tokens"])
async def test_a_function_must_declare_its_usage_to_run_under_a_cap(model, cap):
    run = await wf.run(ASK, model=model, price="1/1", **{cap: 1})
    assert ("-> wf.Reply" in run.error, model.requests) == (True, 0)


@pytest.mark.parametrize(("reported", "price", "cost"), [(None, "1/2", "0.002"), (0.1, "1/2", "0.1"), (0, None, "0")])
async def test_a_functions_own_cost_is_the_bill_and_else_its_tokens_are_priced(reported, price, cost):
    async def ask(prompt) -> wf.Reply:
        return wf.Reply("an answer", input_tokens=1000, output_tokens=500, cost=reported)

    run = await wf.run(ASK, model=ask, price=price, max_usd=1)
    assert (run.status, run.cost) == ("completed", Decimal(cost))


@pytest.mark.parametrize("cost", [None, float("nan"), -1, "cheap"])
async def test_a_function_that_fails_to_report_ends_the_run_and_its_answer_is_kept(cost):
    async def ask(prompt) -> wf.Reply:
        return wf.Reply("an answer", cost=cost)

    run = await wf.run('await parallel(agent(f"item {n}") for n in range(9))', model=ask, max_usd=1)
    assert (run.status, "--price" in run.error, len(events(run, "request_start"))) == ("error", True, 1)
    assert (run.cost, (await wf.run('await agent("item 0")', model=ask)).replayed) == (None, 1)
