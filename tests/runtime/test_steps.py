"""`wf.step` and `wf.publish`: ordinary code that is recorded, and documents that are kept with a run."""

import asyncio
import itertools
import threading
from pathlib import Path

import pandas
import pytest

import workflow_magics as wf
from tests.support import journals


@pytest.fixture
def tick():
    """Gives a new number each time that it really runs."""
    numbers = itertools.count(1)

    async def tick(*_, **__):
        return next(numbers)

    return tick


async def value_of(fn, *args, run=None, **keywords):
    ended = await wf.run(lambda: wf.step(fn, *args, **keywords), **run or {})
    assert ended.status == "completed", ended.error
    return ended.value


async def test_a_step_runs_once_spends_nothing_and_is_in_the_report(tick, workspace):
    first, second = [await wf.run(lambda: wf.step(tick), total_agents=1) for _ in range(2)]
    assert (first.value, second.value, first.fresh, second.replayed) == (1, 1, 0, 0)
    assert [event["replayed"] for event in journals.events(second, "step")] == [first.id]
    assert "1 step, of which 1 replayed" in wf.load(second.id).report
    for file in (workspace / "workflow-runs").glob(".index.sqlite*"):
        file.unlink()
    assert await value_of(tick) == 1


async def test_a_step_is_matched_on_its_source_arguments_and_key(tick):
    frame = pandas.DataFrame({"a": [1, 2]})
    changed = [1, 1.0, "1", True, [1], {"a": 1}, {2}, Path("a"), range(3), frame, frame.set_axis([5, 6]), frame.index]
    for _ in range(2):
        assert [await value_of(tick, each) for each in changed] == list(range(1, 13))
        assert [await value_of(tick, 1, key="v2"), await value_of(tick, 1, n=2)] == [13, 14]
    frame.loc[0, "a"] = 9
    assert await value_of(tick, frame) == 15
    scripts = ["lambda: 1", "lambda: 2", "int, '3'", "str, '3'"]
    assert [(await wf.run(f"return await wf.step({each})")).value for each in scripts] == [1, 2, 3, "3"]


async def test_a_method_is_matched_on_its_object_too(workspace):
    for name in "ab":
        (workspace / name).write_text(name)
        assert await value_of(Path(name).read_text) == name


async def test_equal_steps_are_separate_and_stay_with_their_branch_whatever_the_timing(tick):
    async def late(item):
        await asyncio.sleep(delays[item])
        return [await wf.step(tick), await wf.step(tick)]

    for delays in ({"a": 1, "b": 2}, {"a": 2, "b": 1}):  # noqa: B007
        assert (await wf.run(lambda: wf.pipeline(["a", "b"], late))).value == [[1, 2], [3, 4]]


async def test_fresh_runs_it_again_and_replay_only_runs_nothing(tick):
    assert "no record to replay for the step tick" in (await wf.run(lambda: wf.step(tick), replay_only=True)).error
    flags = [{}, {"fresh": True}, {}, {"replay_only": True}]
    assert [await value_of(tick, run=each) for each in flags] == [1, 2, 2, 2]


async def test_the_script_gets_the_same_json_fresh_or_replayed_and_may_change_it():
    script = "rows = await wf.step(lambda: {'a': (1, 2)})\nrows['a'].append(3)\nreturn rows"
    assert [(await wf.run(script)).value for _ in range(2)] == [{"a": [1, 2, 3]}] * 2


async def test_a_step_that_raises_is_the_scripts_to_catch_and_is_not_recorded(workspace):
    async def script():
        try:
            return await wf.step(Path("a").read_text)
        except FileNotFoundError:
            return "missing"

    assert (await wf.run(script)).value == "missing"
    (workspace / "a").write_text("there")
    assert (await wf.run(script)).value == "there"


async def test_a_slow_synchronous_step_holds_up_nothing(model):
    answered = threading.Event()

    async def ask():
        await wf.agent("meanwhile")
        answered.set()

    def slow():
        return answered.wait(30)

    run = await wf.run(lambda: wf.parallel([wf.step(slow), ask]), model=model, concurrency=1)
    assert run.value == [True, None]


async def test_a_run_is_cancelled_without_waiting_for_its_step():
    began, release = asyncio.Event(), threading.Event()
    loop = asyncio.get_running_loop()

    def slow():
        loop.call_soon_threadsafe(began.set)
        release.wait(30)

    run = wf.start(lambda: wf.step(slow))
    await began.wait()
    run.cancel()
    assert ((await run).status, journals.events(run, "step")) == ("cancelled", [])
    release.set()


async def test_what_was_paid_for_can_be_worked_on_and_published_after_a_stop(model):
    script = (
        "notes = await parallel(agent(each) for each in 'ab')\n"
        "wf.publish('notes.md', await wf.step(lambda notes: notes[0].upper(), notes))"
    )
    run = await wf.run(script, model=model, total_agents=1)
    assert (run.status, (run.path / "outputs/notes.md").read_text()) == ("blocked", "A #1")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("await wf.step(len('a'))", "takes a function and then its arguments"),
        ("await wf.step(agent('a'))", "takes a function and then its arguments"),
        ("await wf.step(len, iter([]))", "cannot tell whether an argument of type list_iterator has changed"),
        ("a = []\na.append(a)\nawait wf.step(len, a)", "was given a list that holds itself"),
        ("await wf.step(len, 'a', key={1})", "needs JSON as its key"),
        ("await wf.step(lambda: {'a': {1}})", "cannot record what <lambda> returned: values of type set"),
        ("await wf.step(lambda: agent('a'))", "agent() was called inside a tool, a step"),
    ],
)
async def test_a_misused_step_ends_the_run_and_says_why(script, message, model):
    run = await wf.run(script, model=model)
    assert (message in run.error, model.requests) == (True, 0), run.error


async def test_documents_are_written_as_given_and_linked_from_the_report():
    async def script():
        wf.publish("a b.md", "old")
        wf.publish("a b.md", "<b>é\n")
        await wf.step(lambda: wf.publish(Path("x/y.csv"), "1").name)

    run = await wf.run(script)
    assert (run.path / "outputs/a b.md").read_bytes() == "<b>é\n".encode()
    assert (run.path / "outputs/x/y.csv").read_text() == "1"
    assert "- [a b.md](./a%20b.md)\n- [x/y.csv](./x/y.csv)\n" in (run.path / "outputs/README.md").read_text()


async def test_a_document_cannot_leave_outputs_or_take_the_reports_place(workspace):
    outside = ["../result.json", "a/../../journal.jsonl", str(workspace / "a"), "..\\a", "C:a", "", "a/", None]
    odd = ["README.md", "./readme.MD", "README.md/a", "README.md.", ".README.md.draft", "a\0", "a\n", "é" * 101]
    for name in [*outside, *odd]:
        run = await wf.run("wf.publish(args['name'], 'text')", args={"name": name})
        assert "wf.publish() " in run.error, name
        assert [path.name for path in (run.path / "outputs").iterdir()] == ["README.md"]
    assert [path for path in workspace.rglob("*") if path.is_file() and path.read_bytes() == b"text"] == []


async def test_only_text_is_published():
    assert "A call that failed gives None" in (await wf.run("wf.publish('a.md', None)")).error


async def test_no_key_reaches_a_step_or_a_document(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-" + "made-up" * 4)
    script = (
        "import os\nwf.publish('a', os.getenv('OPENAI_API_KEY'))\nreturn await wf.step(os.getenv, 'OPENAI_API_KEY')"
    )
    run = await wf.run(script)
    assert run.status == "completed"
    assert [path for path in run.path.rglob("*") if path.is_file() and key in path.read_text()] == []
