"""`wf.race`."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workflow_magics as wf
from tests.support.clock import run_virtually
from tests.support.journals import events
from tests.support.models import Fake

TWO = 'return await wf.race([agent("slow"), agent("quick")])'


@pytest.fixture
def model():
    return Fake(lambda prompt: 9 if prompt.startswith("slow") else 1)


async def test_the_first_success_wins_and_the_losers_are_cancelled(model):
    run = await wf.run(TWO, model=model)
    assert (run.status, run.value, run.elapsed, run.fresh, model.cancelled) == ("completed", "quick #2", 1, 2, 1)
    assert [call.status for call in run.calls] == ["cancelled", "completed"]
    assert [event["kind"] for event in events(run, "group_start")] == ["race"]
    assert [event["winner"] for event in events(run, "race_won")] == [1]


async def test_a_failure_or_an_exception_does_not_win_but_a_false_result_does(model):
    model.failing.add("quick")
    run = await wf.run('return await wf.race([agent("quick"), lambda: 1 / 0, agent("slow")])', model=model)
    assert run.value == "slow #2"
    assert (await wf.run('return await wf.race([lambda: 0, agent("slow again")])', model=model)).value == 0


async def test_with_no_success_it_gives_none_and_if_all_raise_it_raises(model):
    model.failing |= {"slow", "quick"}
    assert [(run := await wf.run(TWO, model=model)).status, run.value] == ["completed", None]
    assert (await wf.run("await wf.race([lambda: {}['gone'], lambda: 1 / 0])")).error == "KeyError: 'gone'"


async def test_it_cancels_its_own_losers_and_nothing_else(model):
    run = await wf.run(
        'return await parallel([wf.race([agent("slow"), agent("quick")]), agent("slow bystander")])', model=model
    )
    assert [answer.split(" #")[0] for answer in run.value] == ["quick", "slow bystander"]
    assert model.cancelled == 1


async def test_what_a_loser_used_counts():
    async def two_calls():
        return await wf.agent(await wf.agent("first"), model=wf.Sim(latency=9))

    async def script():
        return await wf.race([two_calls, wf.agent("other", model=wf.Sim(latency=2, input_tokens=7, output_tokens=0))])

    run = await wf.run(script, model=wf.Sim(latency=1, input_tokens=100, output_tokens=0))
    assert (run.fresh, run.tokens) == (3, 107)
    assert "at least 107" in run.report


@pytest.mark.parametrize("options", [{}, {"replay_only": True}, {"concurrency": 1}, {"total_agents": 1}])
async def test_a_rerun_replays_the_winner_with_no_fresh_call(model, options):
    first = await wf.run(TWO, model=model)
    again = await wf.run(TWO, model=model, **options)
    assert (again.status, again.value, again.fresh, model.requests) == ("completed", first.value, 0, 2)


delays = st.lists(st.integers(0, 3), min_size=12, max_size=12)


@pytest.mark.slow
@given(first=delays, second=delays, equal_prompts=st.booleans(), width=st.integers(1, 4))
def test_the_winner_replays_whatever_the_timing(tmp_path_factory, first, second, equal_prompts, width):
    store, timing = tmp_path_factory.mktemp("store"), {}
    model = Fake(lambda prompt: timing["delays"][len(prompt) % 12])

    async def branch(number):
        await asyncio.sleep(timing["delays"][number])
        draft = await wf.agent("draft" if equal_prompts else "draft" + "!" * number)
        await asyncio.sleep(timing["delays"][number + 6])
        return await wf.agent(f"polish {draft} {'.' * number}")

    async def script():
        return await wf.parallel(wf.race([branch(3 * race + each) for each in range(3)]) for race in range(2))

    async def twice():
        timing["delays"] = first
        before = await wf.run(script, model=model, store=store, concurrency=6)
        timing["delays"] = second
        return before, await wf.run(script, model=model, store=store, concurrency=width)

    before, after = run_virtually(twice())
    assert None not in before.value
    assert (after.value, after.fresh) == (before.value, 0)


async def test_a_deadline_that_won_must_win_again(model):
    script = 'import asyncio\nreturn await wf.race([agent("slow"), asyncio.sleep(5, "too late")])'
    assert (await wf.run(script, model=model)).value == "too late"
    model.latency = 1
    assert (await wf.run(script, model=model)).value == "slow #2"


async def test_an_answer_on_record_wins_a_new_race_before_anything_is_spent(model):
    await wf.run('await agent(await agent("slow"))', model=model)
    script = """
        async def known():
            return await agent(await agent("slow"))
        return await wf.race([agent("quick"), known])
    """
    run = await wf.run(script, model=model)
    assert (run.value, run.fresh) == ("slow #1 #2", 0)


async def test_a_past_winner_that_cannot_replay_races_the_others_again(model):
    prompts = {"second": "quick"}

    async def script():
        return await wf.race([lambda: wf.agent("slow"), lambda: wf.agent(prompts["second"])])

    await wf.run(script, model=model)
    prompts["second"], model.latency = "edited", lambda prompt: 1 if prompt == "slow" else 9
    run = await wf.run(script, model=model)
    assert (run.value.split()[0], run.fresh, run.elapsed) == ("slow", 2, 1)


async def test_a_fresh_run_may_have_another_winner_who_replays_from_then_on(model):
    await wf.run(TWO, model=model)
    model.latency = lambda prompt: 1 if prompt == "slow" else 9
    assert (await wf.run(TWO, model=model, fresh=True)).value == "slow #3"
    assert (await wf.run(TWO, model=model)).value == "slow #3"


async def test_a_loser_that_ignores_its_cancellation_starts_no_other_child(model):
    script = """
        async def stubborn():
            try:
                await agent("slow")
            except BaseException:
                await agent("one more")
        return await wf.race([stubborn, agent("quick")])
    """
    assert (await wf.run(script, model=model)).value == "quick #2"
    assert model.prompts == ["slow", "quick"]


async def test_a_race_that_a_stop_cuts_short_still_has_a_winner(model):
    run = await wf.run(TWO, model=model, total_agents=1)
    assert (run.status, run.partial) == ("blocked", "slow #1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("agent('a'), agent('b')", "one list of branches"),
        ("[agent('a'), 'b']", "branch 1 is 'b'"),
        ("agent('a') for _ in __import__('itertools').count()", "--max-items"),
    ],
)
async def test_a_bad_race_is_a_fault_before_any_spend(model, call, message):
    run = await wf.run(f"await wf.race({call})", model=model)
    assert (run.status, model.requests) == ("error", 0)
    assert message in run.error


@pytest.mark.slow
@pytest.mark.parametrize("races", [1, 300])
async def test_a_winner_replays_for_free_among_many_branches_and_many_races(model, races):
    async def twice(prompt):
        return await wf.agent(f"quick {await wf.agent(prompt)}")

    def race(n):
        return wf.race([*(wf.agent(f"slow {n} {m}") for m in range(300 // races)), twice(f"quick {n}")])

    def script():
        return wf.parallel(race(n) for n in range(races))

    first, again = [await wf.run(script, model=model, concurrency=600, total_agents=2000) for _ in range(2)]
    assert (again.value, again.fresh, again.replayed) == (first.value, 0, 2 * races)
