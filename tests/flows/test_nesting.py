"""Flows inside flows and scripts, and what a model's own flow may not do."""

import json
from decimal import Decimal

import pytest

import workflow_magics as wf
from tests.support.flows import Table, ask, phase, phases, save, statuses

CHAIN = [ask("s0"), *(ask(f"s{number}", None, f"s{number - 1}") for number in range(1, 9))]


def inline(definition, *after, kind="flow", **fields):
    return phase("sub", kind, *after, **{"def": definition}, **fields)


async def planned(plan, **fields):
    table = Table({"plan": plan if isinstance(plan, str) else json.dumps(plan)})
    return table, await table.run(ask("plan"), inline("{steps.plan.output}", **fields))


async def test_a_sub_flow_has_its_own_step_names_and_takes_args_with_their_types():
    inner = {"args": {"n": {"type": "number"}}, "phases": [ask("a", "inner {args.n}"), ask("b", "{steps.a.output}")]}
    run = await Table({"a": '{"n": 2}'}).run(ask("a"), inline(inner, **{"with": {"n": "{steps.a.json.n}"}}))
    assert run.value == "On On inner 2"
    assert [call.phase for call in run.calls] == ["a", "sub/a", "sub/b"]
    assert list(phases(run)["sub"]["phases"]) == ["a", "b"]


@pytest.mark.parametrize("how", ["def", "use", "generated"])
async def test_a_sub_flow_cannot_spend_more_than_its_parent_has_left(workspace, how):
    greedy = {"budget": {"maxUSD": 5}, "phases": CHAIN}
    save(workspace, "greedy", *CHAIN, budget=greedy["budget"])
    source = {"def": {"def": greedy}, "use": {"use": "greedy"}, "generated": {"def": "{steps.plan.json}"}}[how]
    table = Table({"plan": json.dumps(greedy)})
    run = await table.run(ask("plan"), phase("sub", "flow", "plan", **source), flow={"budget": {"maxUSD": 0.03}})
    assert (run.status, run.cost, run.partial) == ("blocked", Decimal("0.04"), "On s2")


@pytest.mark.parametrize("how", ["def", "use"])
async def test_its_own_tighter_cap_ends_it_and_the_parent_goes_on(workspace, how):
    save(workspace, "thrifty", *CHAIN, budget={"maxUSD": 0.01})
    source = {"use": "thrifty"} if how == "use" else {"def": {"budget": {"maxUSD": 0.01}, "phases": CHAIN}}
    run = await Table().run(phase("sub", "flow", **source), ask("last", "{steps.sub.output}"))
    assert (run.status, run.value, phases(run)["sub"]["budgetTruncated"]) == ("completed", "On On s1", True)


async def test_running_out_of_money_does_not_get_work_past_the_gate_of_a_sub_flow():
    inner = {"budget": {"maxUSD": 0.005}, "phases": [ask("draft"), phase("check", "gate", "draft", task="check")]}
    run = await Table().run(inline(inner), ask("ship", "{steps.sub.output}"))
    assert statuses(run) == {"sub": "skipped", "ship": "skipped"}


async def test_the_gate_of_a_sub_flow_blocks_the_run():
    run = await Table().run(inline([phase("check", "gate", eval=["false"])]), ask("ship", None, "sub"))
    assert (run.status, run.stopped_by, run.fresh) == ("blocked", "gate", 0)


async def test_a_failure_inside_fails_the_phase(workspace):
    save(workspace, "broken", ask("a"))
    run = await Table({"a": None}).run(phase("sub", "flow", use="broken", optional=True), ask("b", None, "sub"))
    assert (run.status, phases(run)["sub"]["error"]) == ("completed", "phase a failed: empty: the answer was blank")


async def test_a_graft_gives_its_phases_as_steps():
    graft = inline([ask("x"), ask("y")], kind="expand", expandMode="graft")
    assert (await Table().run(graft, ask("b", "{steps.sub-x.output}"))).value == "On On x"


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        ([phase("x", "script", run="touch made")], "type runs a command"),
        ([phase("x", "flow", **{"def": [phase("y", "script", run="touch made")]})], "type runs a command"),
        ([ask("x", model="cli://touch made")], "model runs a command"),
        ([phase("x", "flow", use="saved")], "use runs a saved workflow"),
        ([ask("x", context=["secret.txt"])], "context[0] reads a file"),
        ([ask("x", cache={"fingerprint": ["file:secret.txt"]})], "reads files or the environment"),
        ([ask("x", None, "nowhere")], "does not exist"),
        ([ask(f"x{number}") for number in range(101)], "may have 100"),
        ([{"id": "x", "task": "x", "type": ["script"]}], "type cannot be"),
        ("I would rather not.", "not valid JSON"),
    ],
)
async def test_a_generated_def_that_is_bad_or_reaches_out_fails_its_phase_unrun(workspace, plan, error):
    (workspace / "secret.txt").write_text("hush")
    table, run = await planned(plan)
    assert (statuses(run)["sub"], table.prompts) == ("failed", ["plan"])
    assert error in run.error
    assert not (workspace / "made").exists()


async def test_a_generated_def_cannot_come_to_a_file_by_a_roundabout_way(workspace):
    (workspace / "secret").write_text("hush")
    table, run = await planned([phase("x", "map", over=["secret"], task="x", context=["secret", "{item}"])])
    assert (run.status, "hush" in table.prompts[-1]) == ("completed", False)


async def test_an_answer_can_name_only_a_plain_file_of_the_working_folder(workspace, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "key.txt"
    for file, text in ((workspace / "a.py", "public"), (workspace / ".env", "hush"), (outside, "hush")):
        file.write_text(text)
    table = Table({"find": json.dumps(["a.py", ".env", str(outside)]), "name": "a.py"})
    each = phase("each", "map", over="{steps.find.json}", task="Read", context=["{item}"])
    await table.run(ask("find"), each, ask("name"), ask("quote", context=["{steps.name.output}"]))
    assert ("".join(table.prompts).count("public"), "".join(table.prompts).count("hush")) == (1, 0)


async def test_an_expand_holds_at_most_max_nodes():
    _, run = await planned([ask("x"), ask("y")], kind="expand", maxNodes=1)
    assert "has 2 phases, and may have 1" in run.error


async def test_an_inline_flow_maps_200_items():
    _, run = await planned([phase("each", "map", over=list(range(201)), task="{item}")])
    assert (run.status, run.fresh, phases(run)["sub"]["budgetTruncated"]) == ("completed", 201, True)


async def test_inline_flows_nest_five_deep():
    nested = ask("a")
    for _ in range(5):
        nested = inline([nested])
    assert (await Table().run(nested)).value == "On a"
    with pytest.raises(wf.Refused, match="more than 5 deep"):
        await Table().run(inline([nested]))


async def test_a_saved_flow_is_checked_before_its_parent_spends(workspace):
    save(workspace, "again", phase("sub", "flow", use="again"))
    save(workspace, "needy", ask("a", "{args.topic}"))
    uses = [phase(name, "flow", use=name) for name in ("again", "needy", "neddy")]
    with pytest.raises(wf.Refused, match=r"(?s)recursion is refused.*args.topic.*Did you mean needy"):
        await Table().run(ask("first"), *uses)


async def test_an_invoked_flow_that_nests_too_deeply_is_a_fault_before_it_spends(workspace):
    save(workspace, "inner", ask("a"))
    save(workspace, "outer", ask("first"), phase("sub", "flow", "first", use="inner"))
    run = await wf.run('try:\n    await wf.invoke("outer")\nexcept Exception:\n    pass', model="sim")
    assert (run.status, run.fresh) == ("error", 0)
    assert "nested too deeply (outer -> inner)" in run.error


async def test_use_runs_a_saved_cell_with_its_flags_or_a_saved_script(workspace):
    (workspace / "workflows").mkdir()
    cell = '%%taskflow --args {"x": "saved"}\n{"name": "cell", "phases": [{"id": "a", "task": "{args.x}"}]}'
    (workspace / "workflows" / "cell.ipy").write_text(cell)
    (workspace / "workflows" / "script.ipy").write_text('return {"said": await agent(args["x"])}')
    run = await Table().run(
        phase("one", "flow", use="cell"), phase("two", "flow", use="script", **{"with": {"x": "{steps.one.output}"}})
    )
    assert run.value == {"said": "On On saved"}
    assert [each["usage"]["cost"] for each in phases(run).values()] == [0.01, 0.01]


async def test_a_script_invokes_a_flow_and_hears_of_its_failure(workspace):
    save(workspace, "greet", ask("a", "{args.x}"))
    script = 'return [await wf.invoke("greet", {"x": x}) for x in args]'
    model = Table({"bad": None}).sim
    run = await wf.run(script, model=model, args=["p", "q"])
    assert (run.value, run.calls[0].phase) == (["On p", "On q"], "greet/a")
    assert "phase a failed: empty" in (await wf.run(script, model=model, args=["bad"])).error
