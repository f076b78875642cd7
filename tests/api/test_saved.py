"""`--save`, `%workflow run` and `wf.invoke`."""

from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import workflow_magics as wf
from workflow_magics.api import flags, saving

FAN_OUT = "return await parallel(agent(f'{args} {n}') for n in range(6))"


def shelve(**texts):
    Path("workflows").mkdir(exist_ok=True)
    for name, text in texts.items():
        Path("workflows", f"{name}.ipy").write_text(text, encoding="utf-8")


def saved_text(name):
    return Path("workflows", f"{name}.ipy").read_text(encoding="utf-8")


def test_a_cell_is_saved_with_its_resolved_flags_and_replays_from_its_file(kernel):
    kernel.ok("%workflow defaults --turns 3\nwords, width = ['a', 'b'], 2")
    body = "marked = [word + args['mark'] for word in words]\nreturn await parallel(map(agent, marked))\n"
    cell = kernel.ok('%%workflow --save shout --concurrency $width --args {"mark": "!"} --fresh -o first\n' + body)
    assert cell.stdout == "Saved workflows/shout.ipy. It needs these notebook variables: _sim, words.\n"
    line = '%%workflow --model $_sim --turns 3 --concurrency 2 --args {"mark": "!"}  # needs: _sim, words'
    assert saved_text("shout") == f"{line}\n{body}"
    kernel.ok("del marked\n%workflow run shout -o again\nvalue = again.value")
    assert kernel.value("value, again.fresh, again.replayed, 'marked' in globals()") == (["A!", "B!"], 0, 2, False)
    kernel.ok('%workflow run shout --args {"mark": "?"} --concurrency 1 -o other')
    assert kernel.value("other.value, other.budget['concurrency']") == (["A?", "B?"], 1)
    assert kernel.value("[run.report[:8] for run in (first, again)]") == ["# shout:"] * 2
    assert "shout" in kernel.complete("%workflow run sh")
    assert not kernel.value("'nest_asyncio2' in __import__('sys').modules")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "takes a saved workflow's name, and then flags. Saved here: review."),
        ("run reveiw", "Did you mean review?"),
        ("run ../review", "cannot name a saved workflow"),
        ("run review", "review.ipy needs diffs, which is not defined"),
        ("defalts", "Did you mean defaults?"),
    ],
)
def test_a_saved_workflow_that_cannot_run_is_refused_before_there_is_a_run(kernel, line, message):
    shelve(review="await agent('first')\nreturn diffs")
    assert message in kernel.run(f"%workflow {line}").stderr
    assert not Path("workflow-runs").exists()


async def test_a_refused_cell_leaves_the_earlier_file_as_it_was(monkeypatch):
    shelve(kept="return 1")
    monkeypatch.setenv("WORKFLOW_AGENT_CEILING", "5")
    for script, options in (("return (", {}), ("return 2", {"total_agents": 6}), ("return 2", {"model": wf.Sim()})):
        with pytest.raises(wf.Refused):
            await wf.run(script, save="kept", **options)
    assert [(path.name, path.read_text()) for path in Path("workflows").iterdir()] == [("kept.ipy", "return 1")]


async def test_args_that_json_would_change_are_saved_by_name(monkeypatch):
    import pandas as pd

    monkeypatch.setattr("__main__.table", table := pd.DataFrame({"n": [1, 2]}), raising=False)
    await wf.run("return int(args.n.sum())", args=table, save="total", quiet=True)
    assert saved_text("total").startswith("%%workflow --args $table")
    assert (await wf.run("return await wf.invoke('total'), await wf.invoke('total', table * 2)")).value == [3, 6]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("a '\"\\$#{}\n\u2028é-"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a'\"} ", max_size=3), inner, max_size=3),
    max_leaves=5,
)


@given(args=JSON.filter(lambda value: value is not None), name=st.text("a '\"\\$#{}-", min_size=1).filter(str.strip))
@example(args={"": None}, name="'\\")
def test_a_saved_flag_reads_back_as_its_value(args, name):
    line = " ".join(saving.spelled(flag, value, {}) for flag, value in (("--name", name), ("--args", args)))
    assert flags.parse(line, {}) == {"name": name, "args": args}


@pytest.mark.parametrize("name", ["../outside", "sub/inner", "..", "a\\b", "", ".hidden", "x" * 300, "a\0b", 7])
async def test_a_name_cannot_leave_its_folder(name, workspace):
    Path("outside.ipy").write_text("return 'outside'")
    run = await wf.run("return await wf.invoke(args['name'])", args={"name": name})
    assert "cannot name a saved workflow" in run.error
    with pytest.raises(wf.Refused, match="name"):
        await wf.run("return 1", save=name)
    assert sorted(path.name for path in workspace.iterdir()) == ["outside.ipy", "workflow-runs"]


async def test_children_share_the_roots_gate(model):
    shelve(child=f"%%workflow --concurrency 8\n{FAN_OUT}")
    run = await wf.run("return await parallel(wf.invoke('child', word) for word in 'ab')", model=model, concurrency=3)
    assert [[answer.split(" #")[0] for answer in answers] for answers in run.value] == [
        [f"{word} {n}" for n in range(6)] for word in "ab"
    ]
    assert (model.peak, run.fresh, len(wf.runs())) == (3, 12, 1)


@pytest.mark.parametrize(
    ("limit", "generous", "axis", "fresh"),
    [
        ({"total_agents": 8}, "--total-agents 100", "totalAgents", 8),
        ({"runtime": "8500ms"}, "--runtime 1h", "runtimeMs", 9),
        ({"max_usd": "0.75"}, "--max-usd 100", "maxUSD", 8),
    ],
)
async def test_children_share_the_roots_counter_deadline_and_ledger(limit, generous, axis, fresh):
    shelve(child=f"%%workflow {generous}\n{FAN_OUT}")
    dime = wf.Sim(latency=1, input_tokens=1000, output_tokens=1, price=(100, 0))
    run = await wf.run("for word in 'abc': await wf.invoke('child', word)", model=dime, concurrency=1, **limit)
    assert (run.status, run.stopped_by, run.fresh, run.cost) == ("blocked", axis, fresh, Decimal("0.1") * fresh)


async def test_a_childs_own_caps_end_the_child_and_the_run_goes_on(model):
    shelve(child=f"%%workflow --total-agents 2 --concurrency 1\n{FAN_OUT}")
    run = await wf.run("return await wf.invoke('child', 'a'), await agent('after')", model=model)
    assert (run.status, model.peak) == ("completed", 1)
    assert run.value == [["a 0 #1", "a 1 #2", None, None, None, None], "after #3"]


async def test_a_child_has_its_own_args_names_and_phase(model):
    shelve(child='%%workflow --args {"word": "saved"}\nphase("inner")\nmine = args["word"]\nreturn await agent(mine)')
    script = """
    phase("outer"); mine = "root"
    await wf.invoke("child"); await wf.invoke("child", {"word": "given"})
    return await agent(mine + args)
    """
    run = await wf.run(script, model=model, args="!")
    assert [(call.phase, call.prompt) for call in run.calls] == [
        ("inner", "saved"),
        ("inner", "given"),
        ("outer", "root!"),
    ]


async def test_what_a_child_recorded_alone_replays_when_it_is_invoked(model):
    shelve(child=FAN_OUT)
    alone = await wf.run(Path("workflows/child.ipy"), model=model, args="a")
    invoked = await wf.run("return await wf.invoke('child', 'a')", model=model)
    assert (invoked.value, invoked.fresh) == (alone.value, 0)


async def test_a_childs_server_is_never_sent_the_callers_key(server, monkeypatch):
    monkeypatch.setenv("CALLERS_KEY", "the-callers-secret")
    ask = "return await agent(args)"
    shelve(plain=ask, own=f"%%workflow --base-url {server.url}\n{ask}")
    script = "for name in ('plain', 'own'): await wf.invoke(name, name)"
    await wf.run(script, model="loopback", base_url=server.url, api_key_env="CALLERS_KEY")
    sent = {request.prompt: "the-callers-secret" in str(request.headers) for request in server.requests}
    assert sent == {"plain": True, "own": False}


@pytest.mark.parametrize(
    ("depth", "name", "error"),
    [
        ("", "outer", "saved workflow inner is nested too deeply (outer -> inner)"),
        ("0", "inner", "saved workflow inner is nested too deeply (inner)"),
        ("2", "outer", None),
        ("9", "ping", "recursion is refused (ping -> pong -> ping)"),
        ("two", "inner", "WORKFLOW_SAVED_DEPTH must be"),
        ("", "needy", "needs rows, which is not defined"),
        ("", "accounted", "accounted is saved with --account, which only a whole run can have"),
    ],
)
async def test_what_may_not_be_invoked_is_refused_by_name_before_it_spends(model, monkeypatch, depth, name, error):
    monkeypatch.setenv("WORKFLOW_SAVED_DEPTH", depth)
    shelve(
        outer="return await wf.invoke('inner')",
        inner="return await agent('a')",
        ping="return await wf.invoke('pong')",
        pong="return await wf.invoke('ping')",
        needy="await agent('a')\nreturn rows",
        accounted="%%workflow --account thesis --max-usd 1\nreturn await agent('a')",
    )
    run = await wf.run(f"return await wf.invoke({name!r})", model=model)
    assert (run.status, model.requests) == (("error", 0) if error else ("completed", 1))
    assert (error or "") in (run.error or "")


async def test_a_saved_workflow_may_not_invoke_itself_from_the_root(model):
    shelve(again="await agent('a')\nawait wf.invoke('again')")
    run = await wf.run(Path("workflows/again.ipy"), model=model)
    assert ("recursion is refused (again -> again)" in run.error, model.requests) == (True, 1)


async def test_a_saved_flag_that_only_a_run_can_have_is_not_dropped_in_silence():
    shelve(child="%%workflow --rpm 10\nreturn 1")
    script = "await wf.invoke('child'); await wf.invoke('child')"
    assert (await wf.run(script)).report.count("applies in place of the saved one") == 1
    assert "saved one" not in (await wf.run(script, rpm=10)).report


async def test_a_saved_workflow_finds_its_neighbours_from_any_folder(monkeypatch, workspace):
    shelve(root="import os\nos.chdir('..')\nreturn await wf.invoke('child')", child="return 'found'")
    (workspace / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert (await wf.run(workspace / "workflows" / "root.ipy")).value == "found"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_a_file_reads_the_same_however_it_was_saved(model, encoding, newline):
    text = '# A remark\n\n%%workflow --turns 2 \\\n  --tool-calls 3 \nreturn await agent("""é\nb""")\n'
    Path("cell.ipy").write_text(text, encoding=encoding, newline=newline)
    run = await wf.run(Path("cell.ipy"), model=model)
    assert (model.prompts, run.budget["turns"], run.budget["toolCalls"]) == (["é\nb"], 2, 3)
