"""Fan-outs that hold back their later branches behave as any other."""

import asyncio
import functools
import gc
import itertools

import pytest
from pydantic import BaseModel, field_validator

import workflow_magics as wf
from tests.support.journals import events
from tests.support.pages import card

pytestmark = pytest.mark.slow

HUGE = {"max_items": 4200, "total_agents": 4200, "concurrency": 100}


def fan_out(*prompts):
    return f"return await parallel(agent(prompt) for prompt in {list(prompts)})"


async def test_replayed_and_fresh_calls_are_recorded_in_the_order_given(model):
    prompts = [str(n) for n in range(300)]
    first = await wf.run(fan_out(*prompts), model=model, concurrency=300)
    prompts[140] = prompts[299] = "edited"
    run = await wf.run(fan_out(*prompts), model=model)
    assert [call.prompt for call in run.calls] == prompts
    assert [n for n, answer in enumerate(run.value) if answer != first.value[n]] == [140, 299]
    assert (run.fresh, run.replayed) == (2, 298)


async def test_a_long_replay_lets_other_work_run_and_can_be_cancelled(model):
    script = fan_out(*map(str, range(600)))
    await wf.run(script, model=model, concurrency=600)
    run = wf.start(script, model=model)
    for _ in range(4):
        await asyncio.sleep(0)
    run.cancel()
    assert (await run).status == "cancelled"
    assert 0 < run.replayed < 600


async def test_a_bad_call_after_replayed_ones_is_a_fault_that_names_its_branch(model):
    await wf.run(fan_out("a", "b"), model=model)
    run = await wf.run(fan_out("a", "b", "", "c"), model=model)
    assert (run.status, run.replayed, model.requests) == ("error", 2, 2)
    assert "That was in branch 2" in run.error


async def test_a_validator_that_raises_on_a_replayed_answer_ends_that_branch_alone():
    broken = []

    class Named(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def checked(cls, name):
            if name in broken:
                raise KeyError(name)
            return name

    async def script():
        return await wf.parallel(wf.agent(prompt, schema=Named) for prompt in "abc")

    model = wf.Sim(reply=lambda prompt: {"name": prompt})
    await wf.run(script, model=model)
    broken.append("b")
    run = await wf.run(script, model=model)
    assert (run.value, run.replayed) == ([{"name": "a"}, None, {"name": "c"}], 3)
    assert [error["place"] for error in events(run, "branch_error")] == [[0, 1]]


async def test_a_tool_that_is_read_again_may_wait_like_any_other_code():
    contents = ["old"]

    @wf.reads
    async def read():
        async with asyncio.timeout(60):
            return await asyncio.sleep(1, contents[0])

    async def script():
        return await wf.parallel([wf.agent("plain"), wf.agent("reading", tools=[read])])

    replays = []
    for contents[0] in ("old", "old", "new"):
        run = await wf.run(script, model="sim")
        replays.append([call.replayed for call in run.calls])
    assert replays == [[False, False], [True, True], [True, False]]


async def test_a_large_fan_out_is_whole_in_order_and_leaves_the_collector_as_it_was(model):
    thresholds, script = gc.get_threshold(), "return await parallel(agent(str(n)) for n in range(1500))"
    started = wf.start(script, model=model, concurrency=50, total_agents=1200)
    await asyncio.sleep(0.5)
    assert "1,450 queued for a free slot" in card(started).text
    blocked = await started
    assert [answer is not None for answer in blocked.partial] == [True] * 1200 + [False] * 300
    assert (blocked.skipped, gc.get_threshold()) == (300, thresholds)
    run = await wf.run(script, model=model, concurrency=50)
    assert (run.replayed, run.value[:1200]) == (1200, blocked.partial[:1200])
    assert (run.what_if(concurrency=750).elapsed, run.what_if(total_agents=7).skipped) == (2, 1493)


@pytest.mark.parametrize("size", [1500, 4199])
async def test_branches_that_wait_for_the_last_one_do_not_keep_it_from_beginning(model, size):
    last = asyncio.Event()

    async def ask_and_wait():
        await wf.agent("a")
        return await last.wait()

    async def script():
        return len(await wf.parallel([*[ask_and_wait] * 1400, *[last.wait] * (size - 1400), last.set]))

    assert (await wf.run(script, model=model, **HUGE)).value == size + 1


async def test_a_model_that_waits_for_the_last_branch_does_not_keep_it_from_beginning():
    last = asyncio.Event()

    async def model(prompt):
        await last.wait()
        return "ok"

    async def script():
        return await wf.parallel([*[lambda: wf.agent("a")] * 2000, *[int] * 2199, last.set])

    run = await wf.run(script, model=model, **HUGE)
    assert (run.value.count("ok"), run.elapsed) == (2000, 10)


async def test_a_huge_pipeline_queues_a_part_at_a_time_at_full_width_and_a_stop_skips_the_rest(model):
    script = "return await pipeline(range(4200), lambda n: agent(str(n)))"
    run = wf.start(script, model=model, **HUGE | {"total_agents": 2000})
    await asyncio.sleep(0.5)
    assert 1024 <= len(run.calls) < 1600
    assert "4,100 queued for a free slot" in card(run).text
    await run
    assert [answer is not None for answer in run.partial] == [True] * 2000 + [False] * 2200
    assert (run.status, run.skipped, run.elapsed) == ("blocked", 2200, 20)


async def test_cancelling_a_huge_pipeline_begins_no_more_of_it(model):
    begun = []

    async def script():
        await wf.pipeline(range(4200), lambda n: begun.append(n) or wf.agent(str(n)))

    run = wf.start(script, model=model, **HUGE)
    await asyncio.sleep(0.5)
    so_far = len(begun)
    run.cancel()
    assert ((await run).status, len(begun), model.requests) == ("cancelled", so_far, 100)


async def test_what_if_does_not_take_a_late_beginning_for_the_scripts_own_time(model):
    script = "return await pipeline(range(4200), lambda n: agent(str(n)))"
    run = await wf.run(script, model=model, **HUGE)
    assert (run.elapsed, wf.load(run.id).what_if(concurrency=420).elapsed) == (42, 10)


def most_calls_open(run):
    steps = [{"agent_queued": 1, "agent_end": -1}.get(event["type"], 0) for event in events(run)]
    return max(itertools.accumulate(steps))


@pytest.mark.parametrize(
    "fan_out",
    [
        "parallel(agent(str(n)) for n in range(4200))",
        "parallel(lambda n=n: agent(str(n)) for n in range(4200))",
        "pipeline(range(4200), str, agent)",
    ],
)
async def test_every_kind_of_fan_out_has_the_same_window_and_keeps_its_slots_full(model, fan_out):
    run = await wf.run(f"await {fan_out}", model=model, **HUGE)
    assert (most_calls_open(run), run.elapsed, model.prompts) == (1024, 42, list(map(str, range(4200))))


async def test_the_calls_of_inner_fan_outs_count_toward_the_window(model):
    script = "await parallel(parallel(agent(f'{n} {m}') for m in range(4 * (n < 600))) for n in range(4200))"
    run = await wf.run(script, model=model, **HUGE)
    assert (most_calls_open(run) < 2048, run.fresh, run.elapsed) == (True, 2400, 24)


async def test_slow_calls_do_not_widen_the_window_for_good(model):
    model.latency = 15
    run = await wf.run("await parallel(agent(str(n)) for n in range(4200))", model=model, **HUGE | {"concurrency": 500})
    assert (most_calls_open(run), run.elapsed) == (2048, 135)


async def test_a_concurrency_of_its_size_begins_every_branch_at_once(model):
    run = await wf.run("await pipeline(range(4200), str, agent, concurrency=4200)", model=model, **HUGE)
    assert most_calls_open(run) == 4200


async def test_an_early_item_does_not_borrow_the_sample_of_one_that_has_not_begun(model):
    script = "return await pipeline(args, lambda item: agent('the same prompt'))"
    first = await wf.run(script, model=model, args=list(range(4100)), **HUGE)
    run = await wf.run(script, model=model, args=["new", *range(4100)], **HUGE)
    assert (run.value[1:], run.fresh) == (first.value, 1)


async def test_a_quick_branch_does_not_borrow_the_sample_of_a_later_function(model):
    async def review(topic):
        await wf.agent(topic)
        return await wf.agent(f"Review {await wf.agent('the same prompt')} for {topic}")

    def script(topics):
        return lambda: wf.parallel(functools.partial(review, topic) for topic in topics)

    topics = list(map(str, range(600)))
    first = await wf.run(script(topics), model=model, concurrency=600, total_agents=2000)
    run = await wf.run(script(["new", *topics]), model=model, concurrency=600)
    assert (run.value[1:], run.fresh) == (first.value, 3)


async def test_a_mistake_in_the_last_branch_is_found_before_anything_is_spent(model):
    run = await wf.run(fan_out(*map(str, range(600)), ""), model=model)
    assert (run.status, model.requests) == ("error", 0)


async def test_a_branch_that_polls_for_the_last_one_does_not_keep_it_from_beginning(model):
    last = asyncio.Event()

    async def wait():
        return await last.wait()

    async def poll():
        for _ in range(60):
            if last.is_set():
                break
            await wf.agent("Is it ready?")
        return last.is_set()

    async def script():
        return (await wf.parallel([poll, *[lambda: wf.step(wait)] * 1100, *[int] * 3098, last.set]))[0]

    assert (await wf.run(script, model=model, **HUGE)).value is True


async def test_a_large_fan_out_collects_nothing_if_the_user_has_turned_the_collector_off(model):
    gc.disable()
    try:
        before = gc.get_stats()
        run = await wf.run("await parallel(agent(str(n)) for n in range(200))", model=model)
        assert (run.fresh, gc.get_stats()) == (200, before)
    finally:
        gc.enable()
