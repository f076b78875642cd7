"""Every sum of money in the card, the report and the chart is the server's own bill, and what is held stands apart."""

import re
from decimal import Decimal

import pytest

import workflow_magics as wf
from tests.batches import jobs
from tests.support.batches import EXPIRED
from tests.support.pages import card, report
from tests.support.server import KEY, Say

ROWS = "return await parallel(agent(f'row {n}') for n in range(args))"
CAP = Decimal(50)


def sums(text):
    return [Decimal(each.replace(",", "")) for each in re.findall(r"\$(\d[\d,]*\.\d+)", text)]


def after(words, text):
    return sums(text.partition(words)[2])[0]


def drawn(run, part):
    """The dollars that the chart's last stretch of this part stands for, going by the line of the cap."""
    html = run._repr_html_()
    heights = re.findall(rf'<div title="{part}" style="[^"]*;height:([\d.]+)%', html)
    cap = re.search(r"bottom:([\d.]+)%;border-top", html)[1]
    return float(CAP) * float(heights[-1]) / float(cap) if heights else 0


def check(run, bill, *, held=0, saved=0, earlier=0):
    """Checks the run as it is in memory and on disk. `earlier` is what other runs billed to its account.

    If they billed any, what is `held` is theirs.
    """
    for each in (run, wf.load(run.id)):
        shown, written = card(each).text, report(each).text
        assert after("tokens ·", shown) == bill
        assert after("Fresh: spent now", written) == after("Mean answer time", written) == bill
        assert after("Replayed: saved", written) == saved
        assert after("spent ", shown.rpartition("limits")[2]) == bill + earlier
        assert drawn(each, "spent") == pytest.approx(float(bill + earlier), abs=0.02)
        assert drawn(each, "held") == pytest.approx(float(held), abs=0.02)
        curve = sums(written.partition("Reserved Cap")[2].partition("Result")[0])
        columns = 4 if held else 3
        assert curve[-columns:] == [bill + earlier, *([held] if held else []), 0, CAP]
        assert curve[::columns] == sorted(curve[::columns])
        elsewhere = written.partition("maxUSD at")[0]
        assert set(sums(shown) + sums(elsewhere)) <= {0, bill, bill + earlier, earlier, held, saved, CAP}
        assert (f"${held:.2f} more held" in shown) == bool(held and not earlier)
        assert (f"${held:.2f} that other runs may still be billed" in shown) == bool(held and earlier)


@pytest.fixture
def options(server):
    """A model that bills a cent a token, and answers in seven."""
    server.respond = lambda _: Say("ok", usage=(3, 4))
    served = {"model": "m", "base_url": server.url, "price": "10000/10000", "max_output_tokens": 20}
    return served | {"max_usd": CAP, "retries": 0, "concurrency": 1}


async def test_after_failures_and_after_a_replay_that_mends_them(server, options):
    fates = {"row 3": Say(hang_up=True), "row 5": Say(status=400), "row 7": Say("cut", truncated=True, usage=(3, 20))}
    answer = server.respond
    server.respond = lambda request: fates.get(request.prompt) or answer(request)
    first = await wf.run(ROWS, args=10, account="team", **options)
    bill, held = Decimal(server.tokens) / 100, first.state.spending.meters["maxUSD"].held
    assert (first.failed, bill, held > 0) == (3, Decimal("0.72"), True)
    check(first, bill, held=held)

    fates.clear()
    second = await wf.run(ROWS, args=10, account="team", **options)
    check(second, Decimal(server.tokens) / 100 - bill, held=held, saved=Decimal("0.49"), earlier=bill)


async def test_a_stop_that_is_due_to_holds_gives_the_bill_as_its_cost(server, options):
    server.respond = lambda request: Say("ok", usage=(3, 4)) if request.prompt == "row 0" else Say(hang_up=True)
    run = await wf.run(ROWS, args=9, patience=0, **options | {"max_usd": "0.30"})
    for shown in (card(run).text, report(run).text):
        assert after("Reason: cost", shown) == Decimal(server.tokens) / 100
        assert "with $0.280 more held" in shown


async def test_after_a_batch_with_lines_that_failed_and_its_replay(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    fates = {"a": EXPIRED, "b": Say("bad row", status=400)}
    server.respond = lambda request: fates.get(request.prompt, Say("ok", usage=(200_000, 200_000)))
    options = {"max_usd": CAP, "retries": 0, "max_output_tokens": 100}
    first = await jobs.start(jobs.OPENAI, **options)
    bill = jobs.bill(server, jobs.OPENAI)
    assert (first.failed, bill) == (2, Decimal("0.24"))
    check(first, bill)

    fates.clear()
    second = await jobs.start(jobs.OPENAI, **options)
    check(second, jobs.bill(server, jobs.OPENAI) - bill, saved=bill)
