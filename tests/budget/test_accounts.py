"""Accounts and allowances, against a server's own bill. A request costs $0.01, and could cost $0.02."""

import asyncio
import json
import os
import random
import shutil
import signal
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import openai
import pytest

import workflow_magics as wf
from tests.batches import jobs
from tests.budget.test_spend_caps import CENT, PRICED, a_cent, bill, billed, items  # noqa: F401
from tests.support import workers
from tests.support.server import KEY, Say
from workflow_magics.api import commands
from workflow_magics.budget import periods

TEAM = {"account": "team", "fresh": True}


async def cent(prompt) -> wf.Reply:
    await asyncio.sleep(1)
    return wf.Reply("Fine.", input_tokens=0, output_tokens=1000, cost=0.01)


def forget_the_book():
    Path("workflow-runs/.spend.jsonl").unlink()


@pytest.mark.parametrize(("admission", "requests"), [("hard", 39), ("reserve", 41), ("serial", 41)])
async def test_live_runs_share_an_account_as_one_run_would(admission, requests):
    options = {
        "model": a_cent(latency=0.05),
        "max_usd": "0.40",
        "admission": admission,
        "concurrency": 8,
        **TEAM,
        **PRICED,
    }
    runs = await asyncio.gather(*(wf.run(items(50).replace("Item", name), **options) for name in "abc"))
    assert (sum(run.fresh for run in runs), {run.stopped_by for run in runs}) == (requests, {"maxUSD"})
    last = max(runs, key=lambda run: run.elapsed)
    assert last.state.spending.meters["maxUSD"].spent == requests * CENT


async def test_runs_on_an_ample_account_go_side_by_side():
    options = {"model": a_cent(), "max_usd": 9, **TEAM, **PRICED}
    runs = await asyncio.gather(*(wf.run(items(8).replace("Item", name), **options) for name in "abc"))
    assert [(run.status, round(run.elapsed)) for run in runs] == [("completed", 2)] * 3


@pytest.mark.slow
@pytest.mark.torn_journal
@pytest.mark.parametrize("seed", range(int(os.environ.get("SHARED_ACCOUNT_CASES", "3"))))
def test_four_processes_keep_to_one_account_although_one_is_killed(server, seed):
    draw = random.Random(seed)
    admission, cap = ("hard", "reserve", "serial")[seed % 3], draw.randrange(30, 90) * CENT
    widths = {name: draw.choice([1, 3, 8]) for name in "abcd"}
    fatal, lost, longest = draw.randint(1, 5), draw.choice([0, 0.05]), 2 * CENT
    options = {"model": "loopback", "base_url": server.url, "admission": admission, "retries": 0, **PRICED}
    options["price"] = "10/10"  # so that a cap in tokens is one in dollars
    # A cap in dollars, one in tokens, or an allowance whose runs each have a store of their own.
    caps = draw.choice([{"max_usd": cap}, {"max_tokens": int(cap * 100_000)}, None])
    environment = dict(os.environ) | ({} if caps else {"WORKFLOW_MAX_USD": str(cap), "WORKFLOW_ACCOUNT": "team"})

    def respond(request):
        luck = random.Random(f"{seed} {request.prompt}")
        if len(server.requests) >= fatal and not killed:
            killed.append(victim := processes[request.prompt[0]])
            time.sleep(luck.random() * 0.01)
            os.kill(victim.pid, signal.SIGKILL)
        time.sleep(luck.random() * 0.02)
        usage = (0, luck.randint(1000, 2000))
        return Say("Fine.", usage=usage, raw="{" if luck.random() < lost else None)  # billed, but never read

    server.respond, killed, processes, ready = respond, [], {}, workers.CONTEXT.Barrier(4)
    for name, width in widths.items():
        own = options | {"concurrency": width} | ({"account": "team", **caps} if caps else {"store": name})
        script = items(200).replace("Item", name)
        processes[name] = workers.CONTEXT.Process(target=workers.run, args=(script, own, environment, ready))
    try:
        for process in processes.values():
            process.start()
        for process in processes.values():
            process.join(120)
        assert sorted(process.exitcode for process in processes.values()) == [-9, 0, 0, 0]
    finally:
        for process in processes.values():
            process.kill()
    server.wait_until(lambda: not server.in_flight)
    usd, held, _, _ = (Decimal(f"{each:.9f}") for each in wf.spend(by="account").loc["team"])
    assert bill(server) <= cap + (0 if admission == "hard" else longest)
    assert usd < bill(server) <= usd + held
    assert usd + held > cap - longest - CENT / 2  # so none stopped while a prompt and its reply had room


async def test_simulated_money_counts_only_against_simulated_calls():
    assert (await wf.run(items(11), model=a_cent(), max_usd="0.10", **TEAM, **PRICED)).stopped_by == "maxUSD"
    assert (await wf.run(items(10), model=cent, max_usd="0.10", **TEAM)).status == "completed"
    assert (await wf.run(items(1), model=a_cent(), max_usd="0.10", **TEAM, **PRICED)).fresh == 0
    assert (await wf.run(items(9), model=a_cent(), max_usd="0.15", **TEAM, **PRICED)).fresh == 5


async def test_pruning_gives_nothing_back():
    await wf.run(items(4), model=cent, **TEAM)
    commands.execute("prune", ["--yes"])
    assert wf.runs() == []
    assert (await wf.run(items(9), model=cent, max_usd="0.05", admission="serial", **TEAM)).fresh == 2


@pytest.mark.torn_journal
@pytest.mark.parametrize("crashed", [False, True])
async def test_an_account_gains_by_no_damaged_line(billed, crashed):  # noqa: F811
    run = await billed(items(2), **TEAM)
    lines = (run.path / "journal.jsonl").read_bytes().splitlines(keepends=True)
    result = json.loads((run.path / "result.json").read_text())
    del result["bill"]  # as an earlier release wrote it
    for number in range(len(lines) - crashed):
        (folder := Path(f"store-{number}", run.id)).mkdir(parents=True)
        damaged = [*lines[:number], b"\0" * 40 + lines[number][40:], *lines[number + 1 : -1 if crashed else None]]
        (folder / "journal.jsonl").write_bytes(b"".join(damaged))
        if not crashed:
            (folder / "result.json").write_text(json.dumps(result))
            assert wf.spend(store=folder.parent)[["usd", "held"]].sum().tolist() == [0.02, 0], number
        later = await wf.run("return 1", model=cent, store=folder.parent, max_usd=1, **TEAM)
        assert later.state.start.carried.usd >= 2 * CENT, number


async def test_an_open_batch_counts_whatever_the_next_model_is(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda request: Say("Fine.", usage=(0, request.max_tokens))
    caps = {"account": "team", "max_usd": "0.30", "admission": "hard", "price": "0/10", "max_output_tokens": 4000}
    await jobs.stopped(server, jobs.OPENAI, args=list("abcdefghijklmn"), **caps)
    other = await wf.run(items(30), **caps | {"model": "m", "base_url": server.url, "max_output_tokens": 1000})
    assert (other.fresh, other.stopped_by, wf.spend()["held"].sum()) == (2, "maxUSD", 0.28)


@pytest.mark.parametrize(("period", "fresh"), [(None, 0), ("day", 4), ("week", 4), ("month", 4)])
async def test_a_period_renews_the_caps(period, fresh):
    old = await wf.run(items(9), model=cent, **TEAM)
    result = json.loads((old.path / "result.json").read_text())
    result["started_at"] = (datetime.now(UTC) - timedelta(days=32)).isoformat()
    (old.path / "result.json").write_text(json.dumps(result))
    forget_the_book()
    caps = {"model": cent, "max_usd": "0.035", "admission": "serial", "period": period, **TEAM}
    assert [(await wf.run(items(9), **caps)).fresh for _ in range(2)] == [fresh, 0]


@pytest.mark.parametrize(
    ("period", "first", "next_first"),
    [("day", "2028-01-31", "2028-02-01"), ("week", "2028-01-31", "2028-02-07"), ("month", "2028-01-01", "2028-02-01")],
)
def test_periods_go_by_the_local_calendar(period, first, next_first):
    now = datetime(2028, 1, 31, 23, 59).astimezone()
    assert periods.began(period, now) == datetime.fromisoformat(first).timestamp()
    assert str(periods.renews(period, now)) == next_first


async def test_a_period_needs_an_account_and_a_known_name():
    with pytest.raises(wf.Refused, match="Add --account NAME"):
        await wf.run("return 1", period="day")
    with pytest.raises(wf.Refused, match=r"day, week or month \(got mnth\). Did you mean month\?$"):
        await wf.run("return 1", period="mnth", account="team")


def test_every_door_takes_the_caps_of_the_defaults(kernel):
    kernel.ok(
        "import workflow_magics as wf\n"
        "cent = wf.Sim(latency=0, input_tokens=0, output_tokens=1000, price=(0, 10))\n"
        "%workflow defaults --model $cent --max-usd 0.015 --account me --period day --admission serial\n"
        "async def script(): return await wf.parallel(wf.agent(str(n)) for n in range(9))\n"
        "first = await wf.run(script, model=cent)\n"
        "second = await wf.start('await agent(\"more\")', model=cent)"
    )
    assert kernel.value("[(run.fresh, run.account) for run in (first, second)]") == [(2, "me"), (0, "me")]
    kernel.ok("%%agent --no-raise\nAnd more")
    assert kernel.value("wf.load().stopped_by") == "maxUSD"


@pytest.fixture
def allowance(monkeypatch):
    for name, value in {"MAX_USD": " $0.10 ", "ACCOUNT": "student", "PERIOD": "Week"}.items():
        monkeypatch.setenv(f"WORKFLOW_{name}", value)


@pytest.mark.parametrize(
    "way_round",
    [{}, {"max_usd": 99}, {"account": "mine", "max_usd": 99}, {"store": "other"}, {"admission": "eager"}],
    ids=str,
)
async def test_no_flag_loosens_an_allowance(server, billed, allowance, way_round):  # noqa: F811
    first = await billed(items(6), fresh=True, **way_round)
    assert "The allowance of student was left with $0.04 of $0.10. It is renewed on" in first._repr_html_()
    shutil.rmtree("other", ignore_errors=True)
    run = await billed(items(30), fresh=True, concurrency=16, **way_round)
    assert (bill(server), run.stopped_by, run.account) == (11 * CENT, "maxUSD", "student")
    assert "No flag raises it" in run.report
    assert wf.spend(by="account", store=["workflow-runs", run.path.parent])["usd"].to_dict() == {"student": 0.11}


async def test_the_balance_on_a_card_holds_the_run_s_own_open_batch(server, allowance, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for _ in ("submits it", "joins it"):
        run = await jobs.stopped(server, jobs.OPENAI, **PRICED)
        assert "was left with $0.04 of $0.10, after $0.06 that is held" in run._repr_html_()
    other = (await wf.run(items(1), model=cent))._repr_html_()
    assert "after $0.06 that is held" in other and "more held" not in other
    run = await jobs.waiting(server, jobs.OPENAI, **PRICED)
    server.paused = False
    assert "that is held" not in (await run)._repr_html_()


async def test_an_allowance_that_sim_has_spent_says_so(allowance):
    run = await wf.run(items(30), model=wf.Sim(input_tokens=20_000))
    assert "the allowance is spent, in simulated money only" in run.state.stop.reason


async def test_a_run_whose_name_has_half_a_character_is_billed_like_any_other(allowance):
    run = await wf.run(items(2), model=cent, name="caf\udce9")
    assert list(wf.spend(by="name").usd) == [0.02] and "caf" in (run.path / "outputs" / "README.md").read_text()
    assert "was left with $0.07" in (await wf.run(items(3), model=cent))._repr_html_()


async def test_a_card_gives_what_earlier_runs_used_of_an_allowance_once(allowance):
    _, run = [await wf.run(items(2), model=cent, fresh=True) for _ in range(2)]
    assert "was left with $0.06 of $0.10" in run._repr_html_() and "carried over" not in run._repr_html_()


async def test_a_spent_allowance_does_not_block_what_replays_nor_say_that_it_would(allowance):
    await wf.run(items(11), model=cent, admission="serial")
    assert (await wf.run(items(11), model=cent)).status == "completed"
    assert "would block" not in (await wf.run(items(11), model=cent, dry_run=True)).report


@pytest.mark.slow
def test_changing_folder_does_not_renew_an_allowance(own_kernel):
    own_kernel.ok(
        "import workflow_magics as wf\n"
        "%env WORKFLOW_MAX_USD=0.10\n"
        "async def dear(prompt) -> wf.Reply: return wf.Reply('Fine.', 1, 1, cost=0.20)\n"
        "first = await wf.run('await agent(\"a\")', model=dear)\n"
        "%mkdir other\n"
        "%cd other\n"
        "second = await wf.run('await agent(\"b\")', model=dear)"
    )
    assert own_kernel.value("first.fresh, second.fresh, second.stopped_by") == (1, 0, "maxUSD")


async def test_an_agent_that_names_another_model_is_billed_at_that_model_s_price_or_refused(server, monkeypatch):
    def naming(model, upstream):
        async def own(prompt, endpoint):
            async with openai.AsyncOpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
                reply = await client.chat.completions.create(
                    model=model, messages=[{"role": "user", "content": prompt}]
                )
            return reply.choices[0].message.content

        return wf.Metered(own, model=upstream)

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda _: Say("Fine.", usage=(0, 1000))
    unknown = await wf.run(items(1), model=naming("dear", wf.Model("m", base_url=server.url, price=(0, 1))), max_usd=1)
    assert (server.requests, "no known price" in unknown.report) == ([], True)
    known = await wf.run(items(1), model=naming("gpt-4o", "openai-chat:gpt-4o-mini"), max_usd=1)
    assert known.cost == CENT


async def test_a_cell_s_own_cap_covers_its_own_run_within_the_allowance(allowance):
    runs = [await wf.run(items(9), model=cent, fresh=True, max_usd="0.035", admission="serial") for _ in range(4)]
    assert [run.fresh for run in runs] == [4, 4, 3, 0]
    assert ["No flag raises it" in run.report for run in runs] == [False, False, True, True]


@pytest.mark.parametrize(("name", "value"), [("WORKFLOW_MAX_USD", "five"), ("WORKFLOW_PERIOD", "term")])
async def test_a_misspelt_allowance_stops_every_run(allowance, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(wf.Refused, match=rf"^{name} must be .* \(got {value}\)\.$"):
        await wf.run(items(1), model=cent)


async def test_an_account_that_cannot_be_kept_stops_the_run_before_it_spends():
    Path("workflow-runs").mkdir()
    Path("workflow-runs/.accounts").touch()
    run = await wf.run(items(4), model=cent, max_usd=1, **TEAM)
    assert (run.status, run.cost, "the account could not be kept" in run.error) == ("error", 0, True)
