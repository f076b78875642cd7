"""Users' synchronous code keeps to the run's width, wherever it is called from and however long it runs."""

import asyncio
import sys
import threading
import time
from pathlib import Path

import pytest
from pydantic_ai.toolsets import CombinedToolset, FunctionToolset

import workflow_magics as wf
from tests.support.journals import events
from tests.support.pages import card, report
from tests.support.server import Say

PATIENCE_SECONDS = 30


class Turnstile:
    """Counts the threads that enter, and keeps them until they are let out in the order that they came."""

    def __init__(self):
        self._inside = self._peak = self._entered = self._let_out = 0
        self._changed = threading.Condition()

    def enter(self):
        with self._changed:
            self._inside += 1
            self._entered += 1
            self._peak, mine = max(self._peak, self._inside), self._entered
            self._changed.notify_all()
            assert self._changed.wait_for(lambda: self._let_out >= mine, PATIENCE_SECONDS)
            self._inside -= 1
        return "done"

    def let_out(self, threads=100):
        with self._changed:
            self._let_out += threads
            self._changed.notify_all()

    def counts(self, entered):
        """Waits for that many to have entered. Gives how many have, and the most that were inside at once."""
        with self._changed:
            assert self._changed.wait_for(lambda: self._entered >= entered, PATIENCE_SECONDS)
            return self._entered, self._peak


@pytest.fixture
def turnstile():
    yield (made := Turnstile())
    made.let_out()


async def turns(number=200):
    """Lets the loop do all that it can without its clock moving."""
    for _ in range(number):
        await asyncio.sleep(0)


async def until(condition):
    """For what another thread brings about. The virtual clock stands still meanwhile."""
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < give_up
        await asyncio.sleep(0)


def calls_of(turnstile, number, **options):
    def slow(prompt):
        return turnstile.enter()

    return lambda: wf.parallel(wf.agent(str(n), model=slow, **options) for n in range(number))


async def test_a_function_that_outlives_its_timeout_holds_its_slot_until_it_ends(turnstile):
    run = wf.start(calls_of(turnstile, 12), concurrency=2, timeout="1s")
    for begun in range(2, 13, 2):
        await until(lambda begun=begun: len(events(run, "request_start")) == begun)
        turnstile.counts(begun)
        await asyncio.sleep(5)
        assert (run.fresh, run.failed, turnstile.counts(begun)) == (begun, begun, (begun, 2))
        assert begun == 12 or "2 slots held by a function that is still running" in card(run).text
        turnstile.let_out(2)
    assert [call.cause for call in (await run).calls] == ["timeout"] * 12


async def test_thirty_seconds_later_it_is_left_running_and_the_views_say_so(turnstile, model):
    async def script():
        await calls_of(turnstile, 1, timeout_ms=1000)()
        answer = await wf.agent("next", timeout_ms=2000)
        assert "1 thread left running (slow)" in card(wf.load()).text
        return answer

    run = wf.start(script, model=model, concurrency=1)
    await turns()
    turnstile.counts(1)
    assert ((await run).value, run.elapsed) == ("next #1", 32)
    assert "1 thread left running (slow)" in report(wf.load(run.id)).text


async def test_a_thread_that_ends_in_time_frees_its_slot_and_is_not_mentioned(turnstile, model):
    async def script():
        await calls_of(turnstile, 1, timeout_ms=1000)()
        turnstile.let_out()
        await until(lambda: events(wf.load(), "thread_released"))
        return await wf.agent("next")

    run = wf.start(script, model=model, concurrency=1)
    await turns()
    turnstile.counts(1)
    assert ((await run).value, run.elapsed, "left running" in run.report) == ("next #1", 2, False)


async def test_a_run_does_not_wait_for_a_thread_and_says_that_it_left_it(turnstile):
    run = wf.start(calls_of(turnstile, 6), concurrency=2)
    await turns()
    turnstile.counts(2)
    run.cancel()
    assert ((await run).elapsed, "2 threads left running (slow)" in report(run).text) == (0, True)


async def test_steps_keep_to_the_width(turnstile):
    def work(n):
        return turnstile.enter()

    run = wf.start(lambda: wf.parallel(wf.step(work, n) for n in range(12)), concurrency=3)
    await turns()
    assert turnstile.counts(3) == (3, 3)
    turnstile.let_out()
    assert ((await run).value, turnstile.counts(12)) == (["done"] * 12, (12, 3))


async def test_a_wait_for_a_thread_does_not_count_toward_a_timeout(turnstile):
    def work():
        return turnstile.enter()

    async def script():
        return await wf.parallel([wf.step(work), wf.agent("a", model=lambda prompt: "quick", timeout_ms=1000)])

    run = wf.start(script, concurrency=1)
    await asyncio.sleep(60)
    assert run.calls[0].status == "running"
    turnstile.let_out()
    await until(lambda: run.status != "running")
    assert (await run).value == ["done", "quick"]


async def test_a_function_that_waits_for_a_thread_is_not_called_after_a_fault(turnstile):
    def work():
        return turnstile.enter()

    def paid(prompt):
        Path("called").touch()

    async def mistake():
        await asyncio.sleep(1)
        await wf.agent("")

    run = wf.start(lambda: wf.parallel([wf.step(work), wf.agent("a", model=paid), mistake]), concurrency=1)
    await asyncio.sleep(2)
    turnstile.let_out()
    await until(lambda: run.status != "running")
    assert ((await run).status, Path("called").exists()) == ("error", False)
    assert [event["billed"] for event in events(run, "request_end")] == [False]


@pytest.mark.parametrize("wrap", [lambda tools: tools, lambda tools: CombinedToolset([tools])])
async def test_an_async_tool_of_a_toolset_does_not_wait_for_a_thread(server, turnstile, wrap):
    def work():
        return turnstile.enter()

    async def release():
        turnstile.let_out()

    def script():
        return wf.parallel([wf.step(work), wf.agent("a", tools=[wrap(FunctionToolset([release]))])])

    server.respond = lambda request: "ok" if request.told[1:] else Say(tools=[("release", {})])
    assert (await wf.run(script, model="loopback", base_url=server.url, concurrency=1)).value == ["done", "ok"]


@pytest.mark.parametrize("kind", ["function", "toolset", "async"])
async def test_the_checks_of_a_replay_keep_to_the_width(server, turnstile, kind):
    def read():
        return turnstile.enter()

    async def read_async():
        return await asyncio.to_thread(read)

    tool = wf.reads({"function": read, "toolset": FunctionToolset([read]), "async": read_async}[kind])
    server.respond = lambda request: "ok" if request.told[1:] else Say(tools=[(request.tools[0], {})])

    def start():
        script = lambda: wf.parallel(wf.agent(str(n), tools=[tool]) for n in range(6))  # noqa: E731
        return wf.start(script, model="loopback", base_url=server.url, concurrency=2)

    turnstile.let_out(6)
    await start()
    run = start()
    await asyncio.to_thread(turnstile.counts, 8)
    await turns()
    assert turnstile.counts(8) == (8, 2)
    turnstile.let_out()
    assert (await run).replayed == 6


@pytest.mark.parametrize("as_toolset", [False, True])
async def test_a_tool_shares_the_threads_with_steps_and_holds_its_slot(server, turnstile, as_toolset):
    def look():
        return turnstile.enter()

    async def script():
        call = asyncio.ensure_future(wf.agent("a", tools=[FunctionToolset([look]) if as_toolset else look]))
        await asyncio.to_thread(turnstile.counts, 1)
        call.cancel()
        step = asyncio.ensure_future(wf.step(look))
        await turns()
        held = turnstile.counts(1)
        turnstile.let_out()
        return held, await step

    server.respond = lambda _: Say(tools=[("look", {})])
    run = await wf.run(script, model="loopback", base_url=server.url, concurrency=1)
    assert (run.value, [event["name"] for event in events(run, "thread_released")]) == ([[1, 1], "done"], ["look"])


async def test_a_run_wider_than_the_loops_own_pool_gets_a_thread_for_each_slot(turnstile):
    run = wf.start(calls_of(turnstile, 64), concurrency=64)
    await turns()
    assert turnstile.counts(64) == (64, 64)
    turnstile.let_out()
    assert (await run).value == ["done"] * 64


async def test_stop_iteration_and_sys_exit_in_a_thread_reach_the_run():
    run = await wf.run(lambda: wf.agent("a", model=lambda prompt: next(iter([]))))
    assert (run.calls[0].cause, "StopIteration" in run.calls[0].detail) == ("provider-error", True)
    assert "sys.exit()" in (await wf.run(lambda: wf.step(sys.exit))).error
