"""Throttling and --rpm: the real clients on loopback, then long waits on the virtual clock."""

import asyncio
import email.utils
import itertools
import time
from decimal import Decimal

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import Say

ASK = 'return await agent("a question")'
BRIEFLY = {"retry-after-ms": 1}


def in_turn(*replies):
    remaining = iter(replies)
    return lambda _: next(remaining)


@pytest.mark.parametrize("status", [429, 503, 529])
async def test_a_throttled_request_is_sent_again_in_the_same_turn_and_is_not_charged(server, client, status):
    server.respond = in_turn(*[Say(status=status, headers=BRIEFLY)] * 2, Say("an answer", usage=(700, 300)))
    run = await wf.run(ASK, model=client, price="1/1", max_usd="0.001", turns=1, total_agents=1)
    assert (run.status, run.value, run.calls[0].turns, len(server.requests)) == ("completed", "an answer", 1, 3)
    assert (run.cost, len(events(run, "throttle")), "at least" in run.report) == (Decimal("0.001"), 2, False)
    assert "2 throttled requests had to be sent again" in run.report


@pytest.mark.parametrize("form", ["seconds", "date"])
async def test_retry_after_is_read_in_both_its_forms(server, client, form):
    def respond(_):
        later = 300 if form == "seconds" else email.utils.formatdate(time.time() + 300, usegmt=True)
        return Say(status=429, headers={"retry-after": later})

    server.respond = respond
    run = wf.start(ASK, model=client)
    while not (throttles := events(run, "throttle")):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    run.cancel()
    await run
    assert (throttles[0]["seconds"], len(server.requests)) == (pytest.approx(300, abs=30), 1)


@pytest.mark.parametrize(("options", "sent"), [("attempts=3", 6), ("idempotent=False", 1)])
async def test_resends_come_to_an_end(server, client, options, sent):
    server.respond = lambda _: Say("Slow down", status=429, headers=BRIEFLY)
    run = await wf.run(f'await agent("a", {options})', model=client, patience=0)
    call = run.calls[0]
    assert (call.cause, call.detail, len(server.requests)) == ("provider-error", "HTTP 429: Slow down", sent)


async def test_rpm_holds_on_the_wire_for_every_turn(server, client):
    server.respond = lambda request: '{"choice": "%s"}' % ("yes" if len(request.told) > 1 else "maybe")
    run = await wf.run('await parallel(agent("a", choice=["yes", "no"]) for _ in range(2))', model=client, rpm=1200)
    sent = [event["t"] for event in events(run, "request_start")]
    assert (len(server.requests), len(sent)) == (4, 4)
    assert all(later - earlier > 0.04 for earlier, later in itertools.pairwise(sent))


class Busy:
    """A model that throttles its first requests, with these values of Retry-After."""

    def __init__(self, *retry_afters):
        self.times, remaining = [], list(retry_afters)

        async def respond(messages, info):
            self.times.append(round(asyncio.get_running_loop().time(), 3))
            await asyncio.sleep(1)
            if remaining:
                asked = remaining.pop(0)
                raise ModelHTTPError(429, "busy", headers={} if asked is None else {"retry-after": str(asked)})
            return ModelResponse([TextPart("an answer")])

        self.model = FunctionModel(respond)


def fan_out(count):
    return f'return await parallel(agent(f"item {{n}}") for n in range({count}))'


@pytest.mark.parametrize("asked", [None, 0, "Thu, 01 Jan 2015 00:00:00 GMT", "soon"])
async def test_without_a_usable_retry_after_the_pause_doubles_from_half_a_second(asked):
    busy = Busy(*[asked] * 5)
    run = await wf.run(ASK, model=busy.model)
    assert [event["seconds"] for event in events(run, "throttle")] == [0.5, 1, 2, 4, 8]
    assert (run.value, busy.times) == ("an answer", [0, 1.5, 3.5, 6.5, 11.5, 20.5])


async def test_a_pause_holds_back_every_child_of_that_provider_and_no_other(model):
    busy = Busy(30)

    async def second_wave(on):
        await asyncio.sleep(2)
        await wf.agent("later", model=on)
        return asyncio.get_running_loop().time()

    run = await wf.run(
        lambda: wf.parallel([wf.agent("first"), second_wave(None), second_wave(model)]), model=busy.model
    )
    assert (busy.times, run.value) == ([0, 31, 31], ["an answer", 32, 3])


async def test_a_childs_own_pause_counts_toward_its_timeout_and_anothers_does_not():
    busy = Busy(30)
    run = await wf.run(fan_out(2), model=busy.model, timeout_ms="10s", concurrency=1)
    assert (run.value, run.calls[0].cause, busy.times) == ([None, "an answer"], "timeout", [0, 31])


async def test_rpm_spaces_requests_evenly_and_no_wait_for_it_is_timed():
    busy = Busy(2)
    run = await wf.run(fan_out(3), model=busy.model, rpm=3, timeout_ms="5s")
    assert (run.value, busy.times) == (["an answer"] * 3, [0, 20, 40, 60])


async def test_rpm_is_for_each_provider_and_replays_do_not_wait(model):
    busy = Busy()

    async def script():
        return await wf.parallel(wf.agent(f"item {n}", model=each) for n in range(2) for each in (busy.model, model))

    assert [(await wf.run(script, rpm=1)).elapsed for _ in range(2)] == [61, 0]


async def test_a_request_that_waited_is_not_sent_once_the_cap_is_passed():
    sim = wf.Sim(latency=1, input_tokens=60, output_tokens=60)
    run = await wf.run(fan_out(3), model=sim, rpm=1, max_tokens=100, admission="eager")
    assert (run.status, run.tokens, len(events(run, "request_start"))) == ("blocked", 120, 1)
