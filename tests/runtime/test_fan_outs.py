"""`parallel`, `pipeline` and `phase`."""

import pytest

import workflow_magics as wf
from tests.support.journals import events


async def test_parallel_takes_awaitables_and_functions_and_keeps_their_order(model):
    model.latency = lambda prompt: {"slow": 9, "quick": 1}[prompt]
    run = await wf.run('return await parallel([agent("slow"), lambda: agent("quick"), lambda: 3])', model=model)
    assert run.value == ["slow #1", "quick #2", 3]


async def test_an_empty_fan_out_gives_an_empty_list():
    assert (await wf.run("return await parallel([]), await pipeline([], str)")).value == [[], []]


async def test_a_branch_that_raises_gives_none_and_is_journaled_and_counted(model):
    run = await wf.run('return await parallel([lambda: {}["gone"], agent("fine")])', model=model)
    assert (run.status, run.value) == ("completed", [None, "fine #1"])
    assert '{}["gone"]' in events(run, "branch_error")[0]["traceback"]
    assert "1 branch raised" in repr(run)


async def test_if_every_branch_raises_the_first_exception_is_raised():
    run = await wf.run('await parallel([lambda: {}["gone"], lambda: 1 / 0])')
    assert run.error == "KeyError: 'gone'"


async def test_a_pipeline_has_no_barrier_between_stages(model):
    model.latency = lambda prompt: 10 if prompt == "slow" else 1
    await wf.run('await pipeline(["slow", "quick"], agent, lambda text: agent(f"check {text}"))', model=model)
    assert model.prompts == ["slow", "quick", "check quick #2", "check slow #1"]


async def test_a_stage_takes_one_two_or_three_arguments_and_none_ends_an_item():
    script = """
        return await pipeline(
            ["a", "b", "c"],
            lambda previous, mark="!": None if previous == "b" else previous + mark,
            lambda previous, item: previous + item,
            lambda previous, item, index: f"{previous}{index}",
        )
    """
    assert (await wf.run(script)).value == ["a!a0", None, "c!c2"]


async def test_early_items_finish_first_so_that_a_cap_buys_whole_results(model):
    script = "return await pipeline([str(n) for n in range(20)], agent, agent)"
    run = await wf.run(script, model=model, total_agents=8, concurrency=2)
    assert sum(result is not None for result in run.partial) >= 3


async def test_a_phase_set_in_a_branch_is_local_to_it(model):
    script = """
        async def inner():
            phase("inner")
            await agent("a")
        phase("outer")
        await parallel([inner, lambda: agent("b")], concurrency=1)
        await agent("c")
    """
    assert [call.phase for call in (await wf.run(script, model=model)).calls] == ["inner", "outer", "outer"]


async def test_a_fan_out_takes_4096_items_unless_that_is_raised():
    assert len((await wf.run("return await pipeline(range(4096), str)")).value) == 4096
    assert "more than 4,096 items" in (await wf.run("await pipeline(range(4097), str)")).error
    assert len((await wf.run("return await pipeline(range(4097), str)", max_items=5000)).value) == 4097


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("parallel(agent('a') for _ in __import__('itertools').count())", "--max-items"),
        ("parallel(agent('a'), agent('b'))", "one list of branches"),
        ("parallel(agent('a'))", "Put it in a list"),
        ("parallel(await agent('a') for _ in 'ab')", "Leave out the `await`"),
        ("parallel([agent('a'), 'b'])", "branch 1 is 'b'"),
        ("parallel([agent('a')], concurrency=0)", "concurrency must be a whole number"),
        ("parallel([agent('a')] * 3)", "one call more than once"),
        ("parallel({'a': agent('a')})", "only the keys of a dict"),
        ("pipeline('abc', agent)", "needs a list"),
        ("pipeline(['a'])", "at least one stage"),
        ("pipeline(['a'], agent('a'))", "stages must be functions"),
        ("pipeline(['a'], lambda: 1)", "must take (previous)"),
        ("pipeline(__import__('pandas').DataFrame({'a': [1]}), agent)", "to_dict"),
    ],
)
async def test_a_bad_fan_out_is_a_fault_before_any_spend(model, call, message):
    run = await wf.run(f"await {call}", model=model, slice=0)
    assert (run.status, model.requests) == ("error", 0)
    assert message in run.error
