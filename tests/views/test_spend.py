"""The live card and the report say what is spent, reserved and saved, why calls wait, and how to go on."""

import asyncio

import workflow_magics as wf
from tests.support.pages import card, report

ITEMS = "return await parallel(agent(f'Item {n}') for n in range(args))"
CENT = wf.Sim(latency=1, input_tokens=0, price=(0, 10), reply=lambda _: "word" * 1000)
CAPPED = {"model": CENT, "concurrency": 16, "max_usd": "0.20"}


async def test_the_live_card_says_why_reservations_narrow_the_run():
    run = wf.start(ITEMS, args=40, **CAPPED)
    await asyncio.sleep(1.5)
    shown = card(run).text
    assert "output limit fitted" in shown
    assert "spent $0.05 reserved $0.164 cap $0.20" in shown
    assert "31 queued beside free slots: each request reserves up to $0.041 of maxUSD" in shown
    assert "--max-output-tokens" in shown
    await run


async def test_a_blocked_run_gives_the_figures_the_overshoot_and_the_way_on():
    run = await wf.run(ITEMS, args=40, **CAPPED)
    for shown in (card(run).text, report(run).text):
        assert "Budget exceeded — run halted. Reason: cost $0.210 exceeded cap $0.200" in shown
        assert "raise --max-usd and run it again" in shown
        assert "21 finished answers will replay for free" in shown
        assert "Overshoot: $0.01 past maxUSD" in shown
    assert "maxUSD at Spent Reserved Cap" in report(run).text


async def test_spent_now_stands_beside_saved_by_replay():
    await wf.run(ITEMS, args=10, **CAPPED)
    run = await wf.run(ITEMS, args=15, **CAPPED)
    assert "$0.05 · replay saved $0.10" in card(run).text
    assert "Fresh: spent now 5 5,000 $0.05 Replayed: saved 10 10,000 $0.10" in report(run).text


async def test_a_wide_run_under_a_cap_is_drawn_to_its_peak_and_eager_gives_its_final_bill():
    options = CAPPED | {"args": 100, "concurrency": 100, "max_output_tokens": 4096, "fresh": True}
    narrow, eager = [await wf.run(ITEMS, admission=each, **options) for each in ("reserve", "eager")]
    assert f"up to {narrow.peak_concurrency}" in card(narrow).text.partition("running")[2]
    assert "cap $0.200 (stopped by budget maxUSD). With the requests that were already in flight, it came to $1.00" in (
        card(eager).text
    )
