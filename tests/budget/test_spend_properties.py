"""Over random workflows and budgets, each policy keeps its bound, and the run always ends."""

import asyncio
import itertools
import tempfile
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workflow_magics as wf
from tests.support import journals
from tests.support.clock import run_virtually

WORST = 4  # cents a request


@dataclass
class Call:
    cents: int
    seconds: int
    turns: int
    timeout: int | None
    failure_rate: float


@dataclass
class Group:
    kind: str
    parts: list
    limit: int | None


CALLS = st.builds(
    Call,
    st.integers(1, WORST),
    st.integers(0, 3),
    st.integers(1, 3),
    st.sampled_from([None, None, None, 1500, 4500]),
    st.sampled_from([0, 0, 0.5]),
)
KINDS = ["parallel", "parallel", "gather", "sequence", "capped", "narrow", "impatient"]


def trees(kinds):
    def groups(parts):
        some = st.lists(parts, min_size=2, max_size=5)
        return st.builds(Group, st.sampled_from(kinds), some, st.none() | st.integers(1, 9))

    return groups(groups(CALLS) | groups(groups(CALLS) | CALLS) | CALLS)


async def first():
    """A tool."""


async def second():
    """Another."""


async def play(node, names):
    if isinstance(node, Call):
        model = wf.Sim(
            latency=node.seconds,
            input_tokens=0,
            price=(0, 10_000),
            failure_rate=node.failure_rate,
            reply=lambda _, text="word" * node.cents: text,
        )
        tools = [first, second][: node.turns - 1]
        return await wf.agent(str(next(names)), model=model, tools=tools, timeout_ms=node.timeout, attempts=2)
    branches = [lambda part=part: play(part, names) for part in node.parts]
    match node.kind:
        case "parallel":
            await wf.parallel(branches, concurrency=node.limit)
        case "race":
            await wf.race(branches)
        case "gather":
            await asyncio.gather(*(branch() for branch in branches))
        case "sequence":
            for branch in branches:
                await branch()
        case "capped" | "narrow":
            limit = {"concurrency": node.limit} if node.kind == "narrow" else {"max_usd": (node.limit or 20) / 100}
            async with wf.subflow(node.kind, **limit):
                await wf.parallel(branches)
        case "impatient":
            try:
                await asyncio.wait_for(wf.parallel(branches), (node.limit or 1) / 2)
            except TimeoutError:
                return None
    return "done"


def run_of(tree, cancel_at=None, **options):
    async def script():
        await play(tree, itertools.count())

    async def main():
        run = wf.start(script, store=tempfile.mkdtemp(dir="."), max_output_tokens=WORST, max_failures=999, **options)
        if cancel_at is not None:
            asyncio.get_running_loop().call_later(cancel_at, run.cancel)
        return await run

    run = run_virtually(main())  # which fails on a deadlock
    assert run.status != "error", run.error
    return run


def billed(run, subflow=None):
    """In cents, from the journal alone."""
    outer = {event["subflow"]: event.get("outer") for event in journals.events(run, "subflow_start")}

    def within(number):
        return number == subflow or (number is not None and within(outer[number]))

    calls = {event["call"] for event in journals.events(run, "agent_queued") if within(event.get("subflow"))}
    ended = [event for event in journals.events(run, "request_end") if event["call"] in calls]
    return sum(Decimal(event["usage"]["cost"]) * 100 for event in ended if event.get("usage"))


@pytest.mark.slow
@pytest.mark.parametrize("admission", ["reserve", "hard", "serial", "eager"])
@given(data=st.data(), cap=st.integers(1, 60), width=st.integers(1, 8), cancel_at=st.none() | st.integers(0, 12))
def test_each_policy_keeps_its_bound_in_the_run_and_in_every_subflow(admission, data, cap, width, cancel_at):
    tree = data.draw(trees(KINDS if admission == "serial" else [*KINDS, "race"]))
    run = run_of(tree, cancel_at, admission=admission, max_usd=cap / 100, concurrency=width)
    allowed = {"reserve": WORST, "hard": 0, "serial": WORST, "eager": width * WORST}[admission]
    assert billed(run) == (run.cost or 0) * 100 <= cap + allowed
    for event in journals.events(run, "subflow_start"):
        if own := event.get("budget", {}).get("maxUSD"):
            assert billed(run, event["subflow"]) <= round(own * 100) + allowed
    if billed(run) > cap and cancel_at is None:
        assert (run.status, run.stopped_by) == ("blocked", "maxUSD")


@pytest.mark.slow
@given(trees([*KINDS, "race"]), st.integers(1, 12), st.sampled_from(["reserve", "hard", "serial", "eager"]))
def test_the_agent_cap_is_exact(tree, cap, admission):
    run = run_of(tree, total_agents=cap, admission=admission, max_usd=99)
    assert run.fresh == cap if run.stopped_by == "totalAgents" else run.fresh <= cap


@pytest.mark.slow
@given(trees([*KINDS, "race"]), st.sampled_from(["reserve", "hard", "serial", "eager"]))
def test_nothing_stays_reserved(tree, admission):
    """Afterwards, all the money that should be left can be spent, and every slot is free."""

    async def script():
        await play(tree, itertools.count())
        await asyncio.sleep(60)
        left = 99 - wf.load().state.charged.usd
        free = wf.Sim(latency=1, price=(0, 0))
        await wf.agent("all", model=wf.Sim(input_tokens=int(left * 100), output_tokens=0, price=(10_000, 0)))
        began = asyncio.get_running_loop().time()
        await wf.parallel(wf.agent(f"free {n}", model=free) for n in range(3))
        return round(asyncio.get_running_loop().time() - began)

    options = {"max_output_tokens": WORST, "max_failures": 999, "concurrency": 3, "fresh": True}
    run = run_virtually(wf.run(script, admission=admission, max_usd=99, **options))
    assert (run.status, run.value) == ("completed", 3 if admission == "serial" else 1)
