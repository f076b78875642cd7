"""`wf.classify`. `test_certificate.py` has its statistics."""

import asyncio
import enum
import random
import re
from decimal import Decimal

import pandas
import polars
import pytest

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import KEY
from workflow_magics.patterns.cascade.planner import Planner

WORDS = {"billing": "invoice refund charge", "bug": "crash error freeze", "<i>parcel": "courier late tracking"}
TEAMS = list(WORDS)
TEMPLATE = "Which team? {text}"


def tickets(size=400):
    chance = random.Random(0)
    words = [chance.sample(WORDS[chance.choice(TEAMS)].split(), 2) for _ in range(size)]
    return pandas.DataFrame({"text": [f"{one} {other} {n % 150}" for n, (one, other) in enumerate(words)]})


def team_of(prompt):
    return next(team for team, words in WORDS.items() if any(word in prompt for word in words.split()))


TICKETS = tickets()
TRUTH = TICKETS.text.map(team_of)
MODEL = wf.Sim(latency=0, reply=team_of, input_tokens=100, output_tokens=0, price=(10, 0))  # a tenth of a cent a row


async def classified(rows=TICKETS, template=TEMPLATE, run=None, **options):
    """The table, if there was one, and the run."""
    tables = [None]

    async def script():
        tables[0] = await wf.classify(rows, template, **{"choice": TEAMS} | options)

    settled = await wf.run(script, **{"model": MODEL} | (run or {}))
    return tables[0], settled


def report(run):
    return (run.path / "outputs" / "README.md").read_text()


async def test_it_asks_few_rows_infers_the_rest_and_says_what_that_saved():
    rows = TICKETS.assign(text=TICKETS.text.mask(TICKETS.index == 7)).set_axis(range(800, 0, -2))
    table, run = await classified(rows)
    statuses = table.call_status.value_counts()
    assert table.index.equals(rows.index) and (table.answer.to_numpy() == TRUTH).sum() == 399
    assert statuses.to_dict() == {"inferred": 399 - run.fresh, "completed": run.fresh, "skipped": 1}
    assert len(run.calls) == run.fresh < 200 and table.call_model[table.call_status == "inferred"].isna().all()
    last = events(run, "classification")[-1]
    assert Decimal(last["saved_usd"]) == statuses["inferred"] * Decimal("0.001")
    assert [sum(column) for column in list(zip(*last["choices"], strict=True))[1:3]] == [
        last["inferred"],
        last["sample"],
    ]
    assert f"Asked {run.fresh} of 399 rows" in report(run) and "| \\<i\\>parcel |" in report(run)
    assert "steps" not in report(run)
    assert float(re.search(r"With 90% confidence, at least ([\d.]+)%", report(run))[1]) >= 95


async def test_a_rerun_in_any_order_buys_nothing_fits_nothing_and_records_no_guess_as_an_answer(monkeypatch):
    first, run = await classified(embed="sim")
    monkeypatch.delattr(Planner, "next_round")
    again, rerun = await classified(TICKETS[::-1], embed="sim", run={"replay_only": True})
    assert (rerun.status, rerun.replayed) == ("completed", run.fresh) and again.sort_index().equals(first)

    async def whole():
        await wf.map(TICKETS, TEMPLATE, choice=TEAMS)

    assert (await wf.run(whole, model=MODEL)).fresh == (first.call_status == "inferred").sum()


async def test_stored_answers_replace_guesses_and_change_no_row_that_is_asked():
    async def both():
        table = await wf.classify(TICKETS, TEMPLATE, choice=TEAMS)
        await wf.map(TICKETS, TEMPLATE, choice=TEAMS)
        return list(table.call_status)

    first, again = await wf.run(both, model=MODEL), await wf.run(both, model=MODEL)
    before, after = (events(run, "classification")[-1] for run in (first, again))
    assert "inferred" in first.value and set(again.value) == {"completed"}
    assert (again.fresh, after["asked"], after["stored"]) == (0, before["asked"], before["inferred"])


async def test_random_answers_cost_what_a_map_does():
    table, run = await classified(run={"model": wf.Sim(latency=0)})
    assert (run.fresh, set(table.call_status)) == (400, {"completed"}) and "every row was asked" in report(run)


@pytest.mark.parametrize(("size", "agree"), [(0, 0.95), (30, 0.95), (120, 1)])
async def test_where_nothing_could_be_saved_it_is_a_map_and_embeds_nothing(size, agree):
    table, run = await classified(TICKETS[:size], agree=agree, embed="sim")
    assert (run.fresh, list(table.answer)) == (size, list(TRUTH[:size]))


async def test_a_cap_leaves_the_other_rows_empty_and_the_next_run_goes_on():
    _, stopped = await classified(run={"max_usd": 0.0695})
    table = stopped.so_far
    assert stopped.status == "blocked" and "stopped before it could certify" in report(stopped)
    assert table.call_status.value_counts().to_dict() == {"skipped": 330, "completed": 70}
    assert table.answer.notna().sum() == 70 and wf.load(stopped.id).so_far.answer.equals(table.answer)
    assert (await classified())[1].replayed == 70


async def test_stop_keeps_the_answers_and_gives_no_guess():
    async def script():
        await wf.classify(TICKETS, TEMPLATE, choice=TEAMS)

    async def stopping(prompt):
        if len(run.calls) > 60:
            run.cancel()
        await asyncio.sleep(0)
        return team_of(prompt)

    run = wf.start(script, model=wf.Sim(latency=0, reply=stopping))
    await run
    assert run.status == "cancelled"
    assert run.so_far.call_status.value_counts().to_dict() == {"cancelled": 350, "completed": 50}


async def test_failed_rows_count_against_the_bound_and_a_rerun_buys_only_those():
    flaky = MODEL.model_copy(update={"failure_rate": 0.02})
    table, run = await classified(run={"model": flaky, "retries": 0})
    last = events(run, "classification")[-1]
    assert 0 < run.failed == (table.call_status == "failed").sum() < last["differing"] <= 20
    assert (await classified(run={"model": flaky, "retries": 0}))[1].fresh <= run.failed


async def test_distinct_asks_each_prompt_once_and_choices_keep_their_type():
    Team = enum.Enum("Team", {f"TEAM_{n}": team for n, team in enumerate(TEAMS)})
    rows = pandas.concat([TICKETS[:100]] * 4)
    table, run = await classified(rows, lambda row: f"Which team? {row.text}", choice=Team, distinct=True)
    assert list(table.answer) == [Team(team) for team in TRUTH[:100]] * 4 and "inferred" in set(table.call_status)
    assert len({call.prompt for call in run.calls}) == run.fresh
    assert (await classified(polars.from_pandas(TICKETS)))[0]["answer"].to_list() == list(TRUTH)


async def test_a_dry_run_counts_every_row_until_it_has_really_run_and_batches_are_few(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda request: team_of(request.prompt)
    real = {"model": "openai:gpt-6-luna"}
    _, dry = await classified(run=real | {"dry_run": True})
    assert (dry.fresh, server.requests) == (400, []) and "counts them all" in report(dry)
    table, run = await classified(run=real | {"batch": True})
    assert list(table.answer) == list(TRUTH) and sum(server.sizes) == run.fresh < 200 and len(server.sizes) <= 4
    assert (await classified(run=real | {"dry_run": True}))[1].fresh == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"choice": None}, "needs the answers to choose from"),
        ({"agree": 95}, "agree must be a share above 0 and at most 1, such as 0.95 (got 95)"),
        ({"agree": float("nan")}, "agree must be"),
        ({"confidence": 1}, "confidence must be a share above 0 and below 1"),
        ({"embed": 3}, "an embedding model is"),
        ({"model": "nowhere:model", "embed": "sim"}, "nowhere"),
        ({"template": "{txet}"}, "Did you mean text?"),
    ],
)
async def test_a_mistake_is_refused_before_any_spend(options, said):
    _, run = await classified(**options)
    assert (run.status, run.fresh) == ("error", 0) and run.error.startswith("wf.classify() ") and said in run.error


async def test_under_distinct_it_saves_only_what_a_distinct_map_would_have_paid():
    _, run = await classified(pandas.concat([TICKETS] * 5, ignore_index=True), distinct=True)
    saved = Decimal(events(run, "classification")[-1]["saved_usd"])
    assert saved == (TICKETS.text.nunique() - run.fresh) * Decimal("0.001") > 0
    assert f"Asked {run.fresh} questions for " in report(run)
