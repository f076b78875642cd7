"""What each type of phase does, and how phases follow one another."""

import asyncio
import json
import sys

import pytest

import workflow_magics as wf
from tests.support.flows import Table, ask, branches, flow_of, phase, phases, statuses
from workflow_magics.flows.answers import HoldsJson


async def test_a_reference_to_a_step_implies_the_dependency():
    run = await Table().run(
        ask("late", "Use {steps.early.output}", final=True), ask("early", "Say {args.x}"), args={"x": 1}
    )
    assert (run.status, run.value) == ("completed", "On Use On Say 1")


async def test_a_phase_starts_when_its_own_dependencies_end():
    run = await Table(seconds={"slow": 10}).run(ask("slow"), ask("quick"), ask("next", None, "quick"))
    assert {call.prompt: call.ended for call in run.calls} == {"quick": 1, "next": 2, "slow": 10}


async def test_previous_is_the_last_listed_dependency_that_finished():
    run = await Table(seconds={"a": 5}).run(
        ask("a"), ask("b"), ask("c", when="false"), ask("d", "{previous.output}", "a", "b", "c", join="any")
    )
    assert run.value == "On On b"


async def test_skips_cascade_and_the_output_is_that_of_the_last_phase_that_is_done():
    run = await Table().run(ask("a"), ask("b", when="{steps.a.output} == no"), ask("c", None, "b"))
    assert (run.status, run.value) == ("completed", "On a")
    assert phases(run)["b"]["error"].startswith("Condition not met")
    assert phases(run)["c"]["error"] == "Upstream dependency not satisfied"


async def test_a_failed_phase_fails_the_run_once_the_others_have_finished():
    run = await Table({"a": None}, {"c": 9}).run(ask("a"), ask("b", None, "a"), ask("c"))
    assert statuses(run) == {"a": "failed", "b": "skipped", "c": "done"}
    assert (run.status, run.error, run.partial) == ("error", "phase a failed: empty: the answer was blank", "On c")


async def test_an_optional_phase_may_fail_and_then_reads_as_empty():
    run = await Table({"a": None}).run(ask("a", optional=True), ask("b", "[{steps.a.output}|{steps.a.json.x}]"))
    assert (run.status, run.value) == ("completed", "On [|]")


@pytest.mark.parametrize(
    "answer", ['{"n": [7]}', 'So:\n```json\n{"n": [7]}\n```\nDone {x}.', 'It is {"n": [7]}, I think.']
)
async def test_json_is_found_in_the_answer_and_becomes_the_value(answer):
    run = await Table({"a": answer}).run(
        ask("a", output="json", final=True), ask("b", "{steps.a.json.n.0} of {steps.a.json}")
    )
    assert run.value == {"n": [7]}
    assert phases(run)["b"]["output"] == 'On 7 of {"n": [7]}'


async def test_an_answer_with_two_values_is_asked_again_but_one_that_an_older_version_took_still_replays(monkeypatch):
    two = '{"n": 1}, or\n```json\n{"n": 2}\n```'
    table, wanted = Table({"a": [two, two, '{"n": 3}']}), ask("a", output="json")
    with monkeypatch.context() as older:
        older.delattr(HoldsJson, "read")
        await table.run(wanted)
    replayed, fresh = await table.run(wanted), await table.run(wanted, fresh=True)
    assert (replayed.value, replayed.fresh, fresh.value, fresh.calls[0].turns) == ({"n": 2}, 0, {"n": 3}, 2)


async def test_an_answer_that_misses_its_expect_is_corrected_once_and_never_replayed():
    table, wanted = Table({"a": ["{}", "{}", '{"n": 1}']}), ask("a", expect={"type": "object", "required": ["n"]})
    failed, second = await table.run(wanted), await table.run(wanted)
    assert "invalid-output" in failed.error
    assert (failed.calls[0].turns, second.value) == (2, {"n": 1})


async def test_a_retry_backs_off_by_its_factor():
    run = await Table({"a": [None, None, "ok"]}).run(ask("a", retry={"max": 2, "backoffMs": 1000, "factor": 3}))
    assert (run.value, run.elapsed) == ("ok", 3 + 1 + 3)


async def test_a_timeout_is_in_milliseconds():
    run = await Table(seconds={"a": 9}).run(ask("a", timeout=2000))
    assert (run.calls[0].cause, run.elapsed) == ("timeout", 2)


@pytest.mark.parametrize("listed", [["x", "y"], *({key: ["x", "y"]} for key in ("items", "results", "findings"))])
async def test_a_map_joins_its_answers_under_numbered_headings(listed):
    run = await Table({"find": json.dumps(listed)}).run(
        ask("find"), phase("each", "map", over="{steps.find.json}", task="Do {thing}", **{"as": "thing"})
    )
    assert run.value == "### [1/2] each\n\nOn Do x\n\n---\n\n### [2/2] each\n\nOn Do y"


async def test_a_failed_item_fails_its_map_after_all_have_run():
    table = Table({"a": None, "b": "2", "c": "3"})
    run = await table.run(phase("each", "map", over=["a", "b", "c"], task="{item}", output="json", concurrency=1))
    each = phases(run)["each"]
    assert (each["status"], each["json"], table.prompts) == ("failed", [2, 3], ["a", "b", "c"])
    assert each["error"].startswith("1 of 3 item(s) failed, first item 1: empty")


async def test_a_map_over_something_else_fails_and_an_empty_one_is_done():
    table, each = Table({"find": ['{"a": 1}', "[]"]}), phase("each", "map", over="{steps.find.json}", task="{item}")
    assert "over must give an array" in (await table.run(ask("find"), each)).error
    assert statuses(await table.run(ask("find"), each, fresh=True))["each"] == "done"


@pytest.mark.parametrize(
    ("flow", "own", "flags", "width"),
    [
        ({}, 8, {}, 4),
        ({"concurrency": 6}, 8, {}, 6),
        ({"concurrency": 6}, 2, {}, 2),
        ({"concurrency": 6}, 8, {"concurrency": 3}, 3),
    ],
)
async def test_a_phase_only_narrows_the_width_of_its_flow(flow, own, flags, width):
    each = phase("each", "map", over=list(range(12)), task="{item}", concurrency=own)
    assert (await Table().run(each, flow=flow, **flags)).peak_concurrency == width


async def test_a_reduce_reads_all_of_from():
    table = Table()
    both = phase("both", "parallel", branches=branches("x", "y"))
    await table.run(ask("a"), both, phase("sum", "reduce", task="Sum {previous.output}", **{"from": ["a", "both"]}))
    assert all(answer in table.prompts[-1] for answer in ("On a", "On x", "On y"))


async def test_a_tree_reduces_in_batches():
    table = Table({"Sum": "part"})
    tree = phase("sum", "reduce", task="Sum", reduceStrategy="tree", batchSize=3, **{"from": ["each"]})
    await table.run(phase("each", "map", over=list(range(7)), task="n{item}"), tree)
    assert [(prompt.count("On n"), prompt.count("part")) for prompt in table.prompts[7:]] == [(3, 0), (3, 0), (1, 2)]


@pytest.mark.parametrize(
    ("answers", "fields", "rounds"),
    [
        (["1", "2", "3", "4"], {"until": "{steps.go.output} >= 3"}, 3),
        (["1", "2", "2", "3"], {}, 3),
        (["1"], {"convergence": False}, 10),
        (["1", "2", "3"], {"until": "false", "maxIterations": 2}, 2),
    ],
)
async def test_a_loop_succeeds_at_its_condition_its_fixed_point_or_its_limit(answers, fields, rounds):
    table = Table({"Go": answers})
    run = await table.run(phase("go", "loop", task="Go {loop.iteration} from [{loop.lastOutput}]", **fields))
    assert (run.status, len(table.prompts)) == ("completed", rounds)
    assert table.prompts[:2] == ["Go 1 from []", "Go 2 from [1]"]


async def test_in_a_loop_previous_is_the_last_round_unless_it_has_a_dependency():
    table, fields = Table({"Go": ["1", "2"]}), {"task": "Go [{previous.output}]", "maxIterations": 2}
    await table.run(phase("go", "loop", **fields))
    await table.run(ask("a"), phase("go", "loop", "a", **fields))
    assert table.prompts == ["Go []", "Go [1]", "a", "Go [On a]", "Go [On a]"]


async def test_a_condition_that_reads_a_missing_value_says_so():
    run = await Table({"Go": '{"done": true}'}).run(
        phase("go", "loop", task="Go", until="{steps.go.json.dnoe}"), ask("b", when="{steps.go.json.dnoe}")
    )
    go, b = phases(run).values()
    assert go["warnings"] == ["{steps.go.json.dnoe} has no value: there is no 'dnoe' there"]
    assert b["error"].endswith(go["warnings"][0])


async def test_only_a_reflexion_loop_is_told_of_its_failure_and_goes_on():
    go = phase("go", "loop", task="Go {reflexion}", until="true")
    assert (await Table({"Go": [None, "ok"]}).run(go)).status == "error"
    table = Table({"Go": [None, "ok"]})
    assert (await table.run(go | {"reflexion": True})).value == "ok"
    assert "the answer was blank" in table.prompts[1]


@pytest.mark.parametrize(("mode", "judged", "winner"), [("best", "2", "second"), ("aggregate", "a blend", "a blend")])
async def test_a_tournament_is_judged_by_its_rubric(mode, judged, winner):
    table = Table({"Name": ["first", "second", "third"], "<task>": judged})
    run = await table.run(
        phase("best", "tournament", task="Name it", judge="Shortest wins.", judgeAgent="critic", mode=mode)
    )
    assert (run.value, run.calls[-1].label) == (winner, "critic")
    assert all(part in table.prompts[-1] for part in ("first", "third", "Shortest wins."))


async def test_one_survivor_needs_no_judge():
    run = await Table({"x": None}).run(phase("best", "tournament", branches=branches("x", "y")))
    assert (run.value, run.fresh, phases(run)["best"]["warnings"]) == ("On y", 2, ["1 of 2 variants failed."])


@pytest.mark.parametrize(("cancel", "loser"), [(True, "cancelled"), (False, "completed")])
async def test_the_first_success_wins_a_race_and_its_replay(cancel, loser):
    table = Table({"broken": None}, {"slow": 9, "quick": 2})
    race = phase("first", "race", branches=branches("slow", "broken", "quick"), cancelLosers=cancel)
    run = await table.run(race)
    assert (run.value, run.calls[0].status) == ("On quick", loser)
    assert (await table.run(race)).value == "On quick"


@pytest.mark.parametrize("kind", ["race", "tournament"])
async def test_a_contest_with_no_survivor_fails(kind):
    run = await Table({"": None}).run(phase("a", kind, branches=branches("x", "y")))
    assert "all 2 branches failed" in run.error


async def test_an_unchanged_flow_replays_whole_and_an_edit_costs_only_what_it_changed():
    table = Table({"find": '["x", "y"]', "<task>": "1", "check": ["VERDICT: BLOCK", "VERDICT: PASS"]})
    flow = [
        ask("find"),
        phase("each", "map", over="{steps.find.json}", task="{item}"),
        phase("best", "tournament", task="Name it"),
        phase("first", "race", branches=branches("p", "q")),
        phase("go", "loop", task="Go {loop.iteration}", maxIterations=2),
        phase("check", "gate", "go", task="check", onBlock="retry"),
    ]
    first, again = await table.run(*flow, ask("last")), await table.run(*flow, ask("last"), concurrency=1)
    assert (first.status, again.status, again.fresh) == ("completed", "completed", 0)
    assert (await table.run(*flow, ask("last", "edited"))).fresh == 1


@pytest.mark.parametrize(
    "fields", [{"cache": {"scope": "off"}}, {"cache": {"scope": "run-only"}}, {"idempotent": False}]
)
async def test_a_phase_can_ask_to_be_fresh(fields):
    table = Table()
    await table.run(ask("a", **fields), ask("b"))
    run = await table.run(ask("a", **fields), ask("b"))
    assert [call.prompt for call in run.calls if not call.replayed] == ["a"]


async def test_a_ttl_ignores_older_answers():
    table = Table()
    await table.run(ask("a"))
    assert (await table.run(ask("a", cache={"ttl": "7d"}))).fresh == 0
    assert (await table.run(ask("a", cache={"ttl": "1ms"}))).calls[0].fresh_because == "expired"


async def test_a_fingerprint_joins_the_key_and_is_not_recorded(workspace, monkeypatch):
    table, watching = Table(), ask("a", cache={"fingerprint": ["file:a.txt", "glob:src/**/*.py", "env:STAGE"]})
    (workspace / "src").mkdir()
    changes = [
        lambda: None,
        lambda: (workspace / "a.txt").write_text("new"),
        lambda: (workspace / "src" / "b.py").write_text("new"),
        lambda: monkeypatch.setenv("STAGE", "hush-hush"),
    ]
    for change in changes:
        change()
        run = await table.run(watching)
        assert (run.fresh, (await table.run(watching)).fresh) == (1, 0)
    assert "hush-hush" not in (run.path / "journal.jsonl").read_text()


async def test_context_takes_files_and_inline_values_up_to_its_limit(workspace):
    (workspace / "notes.md").write_text("\ufeff0123456789abc")
    table = Table({"a": "[1]"})
    run = await table.run(ask("a"), ask("b", context=["notes.md", "{steps.a.json}"], contextLimit=10))
    assert table.prompts[1] == "## File notes.md\n\n0123456789\n[cut at 10 characters]\n\n## Context\n\n[1]\n\nb"
    assert "Raise contextLimit" in phases(run)["b"]["warnings"][0]


async def test_a_role_is_the_label_and_a_line_of_the_system_prompt(server):
    run = await wf.run(flow_of(ask("a", agent="scout")), model="loopback", base_url=server.url)
    assert (run.calls[0].label, server.requests[0].system) == ("scout", "Your role is: scout.")


async def test_a_tool_is_a_function_of_the_notebook_and_what_only_a_coding_host_has_gets_one_warning(
    server, monkeypatch
):
    def look_up(word: str) -> str:
        return word

    monkeypatch.setattr(sys.modules["__main__"], "look_up", look_up, raising=False)
    flow = flow_of(
        ask("a", tools=["look_up", "bash"], cwd="x"), ask("b", None, "a", thinking="high", cwd="y"), agentScope="user"
    )
    run = await wf.run(flow, model="loopback", base_url=server.url)
    assert [request.tools for request in server.requests] == [["look_up"], []]
    [warning] = run.state.logs
    assert warning.message.endswith("agentScope, cwd, thinking, the tool bash.")


async def test_sim_answers_in_the_shape_that_the_flow_goes_on_to_read():
    run = await wf.run(
        flow_of(
            ask("find", output="json"),
            phase(
                "each", "map", over="{steps.find.json.files}", task="Read {item.path}", when="{steps.find.json.n} >= 0"
            ),
            ask("plan", output="json"),
            phase("do", "flow", **{"def": "{steps.plan.json}"}),
            phase("check", "gate", "each", task="Good?"),
        ),
        model="sim",
    )
    assert set(statuses(run).values()) == {"done"}
    assert (run.status, [each["warnings"] for each in phases(run).values() if each["warnings"]]) == ("completed", [])


async def test_a_cancelled_flow_says_which_phases_it_was_in():
    table = Table(seconds={"b": 99})
    run = wf.start(flow_of(ask("a"), ask("b", None, "a"), ask("c", None, "b")), model=table.sim)
    await asyncio.sleep(5)
    assert statuses(run) == {"a": "done", "b": "running", "c": "pending"}
    run.cancel()
    assert statuses(await run) == {"a": "done", "b": "cancelled", "c": "skipped"}
    assert run.partial == "On a"
