"""Live runs in one kernel and store do not both pay for one answer."""

import asyncio

import pytest

import workflow_magics as wf
from tests.support.billing import PRICE, Billing, answers, rows, step
from tests.support.pages import Page


async def test_a_run_that_is_started_again_while_it_is_live_pays_for_nothing_and_says_so():
    first = wf.start(rows(24), model=(model := Billing()), price=PRICE)
    await asyncio.sleep(2.5)
    second = wf.start(rows(24), model=model, price=PRICE)
    await asyncio.sleep(0.1)
    assert f"16 waiting for {first.id}" in Page(second._repr_html_()).text
    await second
    assert (second.value, second.fresh, second.replayed, len(model.sent)) == ((await first).value, 0, 24, 24)
    assert (second.saved, "16 answers came from" in second.report) == (first.cost, True)


@pytest.mark.parametrize("lag", [0, 0.5, 2.5])
async def test_three_runs_that_ask_in_different_orders_buy_each_answer_once(lag):
    model, runs = Billing(), []
    for order in ("abcdef", "fedcba", "cafbed"):
        runs.append(wf.start(f"return [await agent(each) for each in {order!r}]", model=model))
        await asyncio.sleep(lag)
    assert ([answers(await run) for run in runs], len(model.sent)) == ([6, 6, 6], 6)


async def test_when_the_buyer_stops_the_other_goes_on_from_its_turns():
    script, model = rows(6, tools=[step]), Billing(turns=5)
    first, second = wf.start(script, model=model), wf.start(script, model=model)
    asyncio.get_running_loop().call_later(2.5, first.cancel)
    assert (answers(await second), second.resumed_turns, model.bought_twice) == (6, 8, [])


async def test_a_waiting_run_can_be_stopped_and_leaves_the_buyer_alone():
    model = Billing()
    first, second = wf.start(rows(8), model=model), wf.start(rows(8), model=model)
    asyncio.get_running_loop().call_later(0.5, second.cancel)
    assert ((await second).elapsed, answers(await first), len(model.sent)) == (0.5, 8, 8)


@pytest.mark.parametrize(("one", "other"), [({}, {"fresh": True}), ({}, {"store": "other"}), ({"dry_run": True}, {})])
async def test_nothing_is_shared_with_a_fresh_run_another_store_or_a_dry_run(one, other):
    model = Billing()
    first, second = wf.start(rows(4), model=model, **one), wf.start(rows(4), model=model, **other)
    assert ((await first).fresh, (await second).fresh, second.value[0]) == (4, 4, "On row 0")


async def test_equal_prompts_are_shared_sample_by_sample():
    model, script = Billing(), 'return await parallel(agent("same") for _ in range(args))'
    runs = [wf.start(script, model=model, args=count) for count in (3, 5)]
    assert ([answers(await run) for run in runs], len(model.sent)) == ([3, 5], 5)
