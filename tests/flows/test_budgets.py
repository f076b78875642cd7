"""What a flow does at its cap, what counts toward it, and what its record says."""

import json
from decimal import Decimal

import pytest

import workflow_magics as wf
from tests.support.flows import CENT, Table, ask, branches, flow_of, phase, phases, statuses
from tests.support.server import Say


def capped(cents, **fields):
    return {"budget": {"maxUSD": cents / 100}, **fields}


async def test_a_scout_that_returns_500_files_costs_151_requests(server):
    files = json.dumps([{"path": f"src/{number}.py"} for number in range(500)])
    server.respond = lambda request: Say(files if request.prompt == "List" else "Harmless.", usage=(900, 100))
    review = phase(
        "review", "map", over="{steps.scout.json}", task="Review {file.path}", concurrency=8, **{"as": "file"}
    )
    flow = flow_of(ask("scout", "List", output="json"), review, **capped(150, concurrency=4))
    run = await wf.run(flow, model="loopback", base_url=server.url, price="10/10")
    found = run.record
    reviewed = found["phases"]["review"]
    assert (len(server.requests), run.cost) == (151, Decimal("1.51"))
    assert (run.status, found["status"], reviewed["budgetTruncated"]) == ("blocked", "blocked", True)
    assert [item["stopReason"] for item in reviewed["items"]] == ["completed"] * 150 + ["budget-skipped"] * 350
    assert (reviewed["usage"]["cost"], reviewed["items"][-1]["usage"]["cost"]) == (1.5, 0)
    assert reviewed["error"] == "350 item(s) skipped: budget exceeded"
    assert reviewed["output"].count("Harmless.") == 150
    assert found["finalOutput"] == (
        f"Budget exceeded — run halted.\nReason: cost $1.510 exceeded cap $1.500\n\n{reviewed['output']}"
    )
    assert run.partial == reviewed["output"]


async def test_remaining_phases_are_skipped_and_finished_ones_keep_everything():
    run = await Table({"b": '{"n": 1}'}).run(
        ask("a"), ask("b", None, "a", output="json"), ask("c", None, "b"), flow=capped(1.5)
    )
    _, b, c = phases(run).values()
    assert (c["status"], c["error"]) == ("skipped", "Budget exceeded: cost $0.020 exceeded cap $0.015")
    assert (b["output"], b["json"], b["usage"]["cost"]) == ('{"n": 1}', {"n": 1}, CENT)
    assert run.record["finalOutput"].endswith('cap $0.015\n\n{"n": 1}')


async def test_landing_exactly_on_the_cap_is_not_a_stop_and_an_empty_budget_is_no_cap():
    assert (await Table().run(ask("a"), ask("b"), flow=capped(2))).status == "completed"
    assert (await Table().run(ask("a"), flow={"budget": {}})).budget["maxUSD"] == "unbounded"


async def test_a_token_cap_gives_its_own_reason():
    run = await Table().run(ask("a"), ask("b", None, "a"), flow={"budget": {"maxTokens": 999}})
    assert run.record["finalOutput"] == "Budget exceeded — run halted.\nReason: tokens 1000 exceeded cap 999\n\nOn a"


async def test_any_other_axis_halts_a_flow_in_the_same_way():
    run = await Table().run(ask("a"), ask("b", None, "a"), total_agents=1)
    assert phases(run)["b"]["error"] == "Budget exceeded: stopped by budget totalAgents"


async def test_a_parallel_stops_spawning_and_its_unstarted_branches_use_nothing():
    run = await Table().run(phase("all", "parallel", branches=branches(*"abcde")), flow=capped(2))
    fanned = phases(run)["all"]
    assert (fanned["status"], fanned["budgetTruncated"]) == ("done", True)
    assert fanned["error"] == "2 item(s) skipped: budget exceeded"
    assert [(item["stopReason"], item["usage"]["cost"]) for item in fanned["items"]] == [
        *[("completed", CENT)] * 3,
        *[("budget-skipped", 0)] * 2,
    ]


async def test_successful_iterations_stop_at_the_cap():
    run = await Table().run(phase("go", "loop", task="Go {loop.iteration}"), flow=capped(2))
    assert (run.status, run.fresh, run.partial) == ("blocked", 3, "On Go 3")
    assert phases(run)["go"]["budgetTruncated"]


@pytest.mark.parametrize("answers", [["draft"], ["draft", None]])
async def test_the_cap_is_not_fed_to_a_reflexion_loop(answers):
    table = Table({"Go": answers})
    run = await table.run(phase("go", "loop", task="Go", reflexion=True, convergence=False), flow=capped(1))
    assert (run.status, len(table.prompts), run.partial) == ("blocked", 2, "draft")
    assert not any("udget" in call.prompt for call in run.calls)


@pytest.mark.parametrize("mode", ["best", "aggregate"])
async def test_the_judge_is_skipped_and_the_first_survivor_wins(mode):
    run = await Table({"x": None}).run(
        phase("best", "tournament", branches=branches(*"xyz"), mode=mode), flow=capped(2)
    )
    assert (run.status, run.fresh, run.partial) == ("blocked", 3, "On y")
    assert phases(run)["best"]["warnings"][-1].startswith("judge skipped: run aborted or budget exceeded")


async def test_serial_admission_starts_the_branches_of_a_race_together_and_nothing_else():
    both = {"branches": branches("x", "y")}
    runs = [
        await Table().run(phase("a", kind, **both), flow=capped(9), admission="serial", fresh=True)
        for kind in ("race", "parallel")
    ]
    assert [run.elapsed for run in runs] == [1, 2]


async def test_retries_stop_at_the_cap():
    run = await Table({"a": None}).run(ask("a", retry={"max": 9}), flow=capped(2))
    assert (run.status, phases(run)["a"]["attempts"], run.cost) == ("blocked", 3, Decimal("0.03"))


async def test_a_later_phase_can_block_a_run_whose_final_output_is_complete():
    run = await Table().run(ask("report", final=True), ask("extra", None, "report"), flow=capped(1))
    assert (run.status, set(statuses(run).values())) == ("blocked", {"done"})
    assert run.record["finalOutput"].endswith("\n\nOn report")


@pytest.mark.parametrize(
    ("counted", "requests"),
    [
        (ask("it", "flaky", retry={"max": 5}), 3),
        (ask("it", "flaky", retry={"max": 5}, idempotent=False), 3),
        (phase("it", "parallel", branches=branches("x", "y")), 2),
        (phase("it", "map", over=[1, 2, 3], task="{item}"), 3),
        (phase("it", "loop", task="{loop.iteration}", maxIterations=4), 4),
        (phase("it", "tournament", task="x", variants=4), 5),
        (phase("it", "race", branches=branches("x", "y"), cancelLosers=False), 2),
        (phase("it", "flow", **{"def": [ask("x"), ask("y")]}), 2),
        (phase("it", "expand", **{"def": [ask("x"), ask("y")]}), 2),
        (phase("it", "gate", task="check"), 1),
        (phase("it", "reduce", task="Sum", **{"from": ["first"]}), 1),
        (phase("it", "approval", "first"), 0),
    ],
    ids=lambda each: each.get("type", "agent") if isinstance(each, dict) else None,
)
async def test_a_phase_counts_every_request_that_it_made(counted, requests):
    table = Table({"flaky": [None, None, "ok"], "<task>": "1", "check": "VERDICT: PASS"})
    found = (await table.run(ask("first"), counted)).record
    usage = found["phases"]["it"]["usage"]
    assert (usage["cost"], usage["input"], usage["output"]) == (requests / 100, 900 * requests, 100 * requests)
    assert found["phases"]["it"]["attempts"] == usage["turns"] == len(table.prompts) - 1 == requests
    assert found["totalUsage"]["cost"] == (requests + 1) / 100


async def test_a_script_phase_counts_nothing(server):
    usage = phases(await wf.run(flow_of(phase("it", "script", run="echo hello"), **capped(1))))["it"]["usage"]
    assert set(usage.values()) == {0}


async def test_the_retries_of_a_gate_keep_their_earlier_spend():
    gate = phase("check", "gate", "draft", task="check", onBlock="retry", retry={"max": 9})
    run = await Table({"check": "VERDICT: BLOCK"}).run(ask("draft"), gate, flow=capped(4))
    assert (run.stopped_by, run.cost) == ("maxUSD", Decimal("0.05"))
    assert [each["usage"]["cost"] for each in phases(run).values()] == [0.03, 0.02]


async def test_cached_tokens_are_reported_apart_and_do_not_count_toward_the_cap(server):
    server.respond = lambda _: Say("ok", usage=(1000, 50), cached=900)
    run = await wf.run(flow_of(ask("a"), budget={"maxTokens": 150}), model="loopback", base_url=server.url)
    assert run.status == "completed"
    assert phases(run)["a"]["usage"] == {
        "input": 100,
        "output": 50,
        "cacheRead": 900,
        "cacheWrite": 0,
        "cost": None,
        "contextTokens": 1050,
        "turns": 1,
    }


async def test_a_cache_hit_spends_nothing_and_says_what_it_cost_before():
    table = Table()
    first, again = await table.run(ask("a")), await table.run(ask("a"), flow=capped(0.1))
    hit = phases(again)["a"]
    assert (phases(first)["a"]["cacheHit"], hit["cacheHit"], again.status) == (None, "cross-run", "completed")
    assert (hit["usage"]["cost"], hit["cachedUsage"]) == (0, phases(first)["a"]["usage"])


async def test_the_record_has_the_budget_that_was_in_effect_and_reads_the_same_from_disk():
    run = await Table({"a": None}).run(ask("a"), flow={"budget": {"maxUSD": 1, "maxTokens": 9000}}, max_usd=0.5)
    found = run.record
    assert (found["def"]["budget"], found["status"]) == ({"maxUSD": 0.5, "maxTokens": 9000}, "failed")
    assert json.loads(json.dumps(found)) == wf.load(run.id, store="workflow-runs").record


async def test_a_script_has_no_record():
    assert (await wf.run("return 1")).record is None
