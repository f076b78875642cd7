"""Whose requests are captured, from which threads, and for how long."""

import asyncio
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from multiprocessing.pool import ThreadPool

import openai
import pytest

import workflow_magics as wf
from tests.capture.asking import captured, chat, chat_awaited
from tests.support.agents import PRICE, bill
from tests.support.server import KEY, Say
from workflow_magics.runtime.branches import stalls


def together(server, count):
    """Has the server answer only once it has had this many requests at once."""

    def respond(request):
        server.wait_until(lambda: server.peak >= count)
        return Say("fine", usage=(500, 100))

    server.respond = respond


async def test_a_pool_from_earlier_runs_at_its_own_width_and_is_left_as_it_was(server, gpt):
    together(server, 8)
    methods = threading.Thread.start, ThreadPoolExecutor.submit
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(threading.Barrier(8).wait, [None] * 8))
        run = await captured(lambda: list(pool.map(lambda text: chat(gpt, text), "abcdefghij")), max_usd=5)
        assert (run.fresh, run.peak_concurrency, run.cost) == (10, 8, bill(server))
        assert pool.submit(chat, gpt, "later").result() == "fine"
    assert (threading.Thread.start, ThreadPoolExecutor.submit) == methods


async def test_the_run_waits_for_a_thread_that_the_script_started(server, gpt):
    run = await captured(lambda: threading.Thread(target=lambda: [chat(gpt, text) for text in "abc"]).start())
    assert (run.status, run.fresh, run.cost) == ("completed", 3, bill(server))


async def test_it_does_not_wait_for_a_librarys_thread(server, gpt):
    over = threading.Event()
    library = compile("threading.Thread(target=over.wait).start()", openai.__file__, "exec")
    run = await captured(lambda: exec(library, {"threading": threading, "over": over}))
    over.set()
    assert run.status == "completed"


async def test_a_multiprocessing_thread_pool_ends_at_the_cap(server, gpt):
    ended = []

    def script():
        try:
            with ThreadPool(2) as pool:
                pool.map(lambda text: chat(gpt, text), "abcdef")
        finally:
            ended.append(True)

    run = await captured(script, max_usd="0.015")
    assert (run.status, run.cost, ended) == ("blocked", bill(server), [True])


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize(("cap", "status", "sent"), [({"max_usd": 1}, "error", 0), ({}, "completed", 1)])
async def test_a_forked_process_is_refused_under_a_cap_and_otherwise_noted(server, gpt, cap, status, sent):
    def script():
        worker = multiprocessing.get_context("fork").Process(target=chat, args=(gpt.with_options(max_retries=0), "q"))
        worker.start()
        worker.join()

    run = await captured(script, **cap)
    assert (run.status, len(server.requests), "another process made it" in run.report) == (status, sent, True)


async def test_threads_that_fill_the_loops_own_pool_hold_up_no_request_and_no_tool(server, gpt):
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
    tool_runs, pool_is_full = asyncio.Event(), asyncio.Event()

    async def look_up(word: str) -> str:
        tool_runs.set()
        await pool_is_full.wait()
        return await asyncio.to_thread(word.upper)

    async def script():
        first = asyncio.create_task(wf.agent("q", tools=[look_up]))
        await tool_runs.wait()
        others = [asyncio.get_running_loop().run_in_executor(None, chat, gpt, text) for text in "abcd"]
        pool_is_full.set()
        return [await first, await asyncio.gather(*others)]

    with_a_tool(server, look_up)
    run = await wf.run(script, model="m", base_url=server.url, price=PRICE, concurrency=1)
    assert (run.value, run.cost) == (["On Q", ["On a", "On b", "On c", "On d"]], bill(server))


async def test_a_reading_in_a_thread_that_holds_up_the_loop_is_an_error_and_no_deadlock():
    async def script():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(wf.remaining).result()

    assert "Add --capture" in (await wf.run(script)).error
    assert (await captured(lambda: wf.remaining().usd, max_usd=2)).value == 2


async def test_a_primitive_on_another_loop_says_what_to_do():
    run = await captured(lambda: asyncio.run(wf.agent("q")), model="sim")
    assert "with no asyncio.run" in run.error


async def test_work_that_a_stopped_run_leaves_in_a_pool_sends_nothing(server, gpt):
    run_is_over, jobs = threading.Event(), []

    def script():
        jobs.extend([pool.submit(run_is_over.wait), pool.submit(chat, gpt, "left")])
        chat(gpt, "a"), chat(gpt, "b")

    with ThreadPoolExecutor(1) as pool:
        run = await captured(script, total_agents=1)
        run_is_over.set()
        assert isinstance(jobs[1].exception(), asyncio.CancelledError)
        assert pool.submit(chat, gpt, "later").result() == "On later"
    assert (run.status, [request.prompt for request in server.requests]) == ("blocked", ["a", "later"])


async def test_tasks_that_a_stopped_run_leaves_behind_send_nothing(server):
    run_is_over, tasks = asyncio.Event(), []

    async def left():
        await run_is_over.wait()
        await chat_awaited(client, "left")

    async def script():
        tasks.append(asyncio.create_task(left()))
        await chat_awaited(client, "a"), await chat_awaited(client, "b")

    async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
        await captured(script, total_agents=1)
        run_is_over.set()
        await asyncio.wait(tasks)
        await chat_awaited(client, "later")
    assert [request.prompt for request in server.requests] == ["a", "later"]


async def test_stop_ends_a_script_that_waits_for_a_reply_or_spins(server, gpt):
    server.respond, ended = lambda request: server.hold(), []

    def waits():
        try:
            chat(gpt, "q")
        finally:
            ended.append("waits")

    def spins():
        try:
            while True:
                pass
        finally:
            ended.append("spins")

    for script in (waits, spins):
        run = wf.start(script, capture=True)
        await asyncio.to_thread(server.wait_until, lambda: server.requests)
        await asyncio.sleep(0.02)
        run.cancel()
        assert ((await run).status, ended.pop()) == ("cancelled", script.__name__)


async def test_code_beside_a_background_run_and_a_model_function_are_left_alone(server, gpt):
    go_on = asyncio.Event()

    async def script():
        await go_on.wait()
        return await wf.agent("mine", model=lambda prompt: chat(gpt, prompt))

    run = wf.start(script, total_agents=1)
    await asyncio.sleep(0.01)
    assert [chat(gpt, "a"), await asyncio.to_thread(chat, gpt, "b")] == ["On a", "On b"]
    go_on.set()
    assert ((await run).value, len(run.calls), run.state.logs) == ("On mine", 1, [])


def on_the_loop(gpt, *, in_a_pool):
    async def script():
        if not in_a_pool:
            return [chat(gpt, text) for text in "ab"]
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda text: chat(gpt, text), "ab"))

    return script


@pytest.mark.parametrize("promise", [{"max_usd": 1}, {"dry_run": True}, {"replay_only": True}, {"model": "sim"}])
async def test_a_blocking_request_on_the_loop_is_refused_if_spending_is_limited(server, gpt, promise):
    run = await wf.run(on_the_loop(gpt, in_a_pool="max_usd" in promise), price=PRICE, **promise)
    assert (run.status, "--capture" in run.error, server.requests) == ("error", True, [])


@pytest.mark.parametrize("in_a_pool", [False, True])
async def test_otherwise_it_goes_through_and_totals_say_at_least(server, gpt, in_a_pool):
    run = await wf.run(on_the_loop(gpt, in_a_pool=in_a_pool))
    assert (run.value, len(server.requests), len(run.state.logs)) == (["On a", "On b"], 2, 1)
    assert "at least $0" in run.report


async def test_a_blocking_request_that_holds_up_async_ones_is_an_error_and_no_deadlock(server, gpt, monkeypatch):
    monkeypatch.setattr(stalls, "BLOCKED_SECONDS", 0.05)
    server.respond = lambda request: server.hold()

    async def mixed():
        async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
            first = asyncio.create_task(chat_awaited(client, "a"))
            await asyncio.to_thread(server.wait_until, lambda: server.requests)
            try:
                chat(gpt, "b")
            finally:
                first.cancel()

    run = await captured(lambda: asyncio.run(mixed()), concurrency=1)
    assert "Use the async client" in run.error


# Tools and steps


def with_a_tool(server, tool, rows=1, **options):
    def respond(request):
        if request.tools and len(request.told) == 1:
            return Say(tools=[("look_up", {"word": request.prompt})], usage=(500, 100))
        return Say(f"On {request.told[-1]}", usage=(500, 100))

    async def script():
        return await wf.parallel([wf.agent(f"q{number}", tools=[tool], **options) for number in range(rows)])

    server.respond = respond
    return lambda **flags: wf.run(script, model="m", base_url=server.url, price=PRICE, **flags)


async def test_tools_and_steps_with_threads_of_their_own_finish_at_width_one(server, gpt):
    def look_up(word: str) -> str:
        with ThreadPoolExecutor(2) as pool:
            return " and ".join(pool.map(lambda text: chat(gpt, text), [word, word.upper()]))

    async def script():
        return await wf.parallel([wf.step(look_up, "s"), wf.agent("q", tools=[look_up]), wf.step(look_up, "t")])

    with_a_tool(server, look_up)
    run = await wf.run(script, model="m", base_url=server.url, price=PRICE, concurrency=1, max_usd=5)
    assert run.value == ["On s and On S", "On On q and On Q", "On t and On T"]
    assert (run.cost, len(server.requests)) == (bill(server), 8)


@pytest.mark.parametrize(("mark", "bought_again"), [(lambda tool: tool, 0), (wf.reads, 1)])
async def test_an_edited_tool_has_not_acted_and_its_request_replays_unless_it_reads(server, gpt, mark, bought_again):
    def look_up(word: str) -> str:
        return chat(gpt, word)

    await with_a_tool(server, mark(look_up))()

    def look_up(word: str) -> str:
        return chat(gpt, word).strip()

    run = await with_a_tool(server, mark(look_up))()
    assert (run.value, len(server.requests)) == (["On On q0"], 3 + bought_again)


async def test_a_tool_that_swallows_the_refusal_leaves_no_result(server, gpt):
    def look_up(word: str) -> str:
        try:
            return chat(gpt, word) + chat(gpt, word)
        except BaseException:
            return "nothing found"

    start = with_a_tool(server, look_up)
    run = await start(max_usd="0.015")
    assert (run.status, run.cost, run.calls[0].cause) == ("blocked", Decimal("0.02"), "budget")
    assert ((await start()).value, len(server.requests)) == (["On On q0On q0"], 4)


async def test_a_steps_result_from_sim_never_replays_for_a_real_model(server, gpt):
    async def script():
        return await wf.step(lambda: chat(gpt, "q"))

    assert (await wf.run(script, model=wf.Sim(latency=0, reply=lambda _: "placeholder"))).value == "placeholder"
    assert (await wf.run(script)).value == "On q"


@pytest.mark.parametrize("before", ["", "import httpx2"])
def test_httpx_is_whole_before_a_thread_of_the_script_can_have_an_sdk_look_it_up(before):
    script = "import httpx2, sys\nreturn hasattr(sys.modules.get('httpx'), 'Timeout')"
    program = (
        f"{before}\nimport asyncio, workflow_magics as wf\nprint(asyncio.run(wf.run({script!r}, model='sim')).value)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
