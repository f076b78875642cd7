"""Real clients: their settings, and what tools can do."""

import json
import socket

import numpy
import pandas

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import Say

ASK = 'return await agent("a question")'


async def test_a_server_that_is_not_up_is_a_transport_failure_that_names_it(server):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and does not listen
        url = f"http://127.0.0.1:{ours.getsockname()[1]}/v1"
        run = await wf.run(ASK, model="m", base_url=url)
    assert (run.calls[0].cause, url in run.calls[0].detail) == ("transport", True)


async def test_a_misspelt_setting_is_refused_and_not_ignored(server):
    run = await wf.run('await agent("a", settings={"temprature": 0})', model="m", base_url=server.url)
    assert ("Did you mean temperature?" in run.error, server.requests) == (True, [])


async def with_tool(server, tool, calls):
    server.respond = lambda request: Say(tools=calls) if len(request.told) == 1 else "done"
    return await wf.run(lambda: wf.agent("Use it", tools=[tool]), model="m", base_url=server.url)


async def test_the_model_is_told_of_a_tool_error_and_the_report_counts_it(server):
    async def divide(by: int) -> float:
        wf.log("dividing")
        return 1 / by

    run = await with_tool(server, divide, [("divide", {"by": 0}), ("divide", {"by": "x"}), ("absent", {})])
    raised, invalid, absent = server.requests[1].told[1:]
    assert ("ZeroDivisionError" in raised, "valid integer" in invalid, "no tool named" in absent) == (True,) * 3
    assert (run.value, len(events(run, "tool_call")), "3 tool calls raised" in run.report) == ("done", 3, True)


async def test_a_tool_that_calls_agent_is_refused(server):
    async def delegate() -> str:
        return await wf.agent("more")

    run = await with_tool(server, delegate, [("delegate", {})])
    assert (run.status, "Children are leaves" in run.error, len(server.requests)) == ("error", True, 1)


async def test_nothing_limits_turns_by_default(server):
    def again() -> str:
        wf.log("from a thread")
        return "ok"

    server.respond = lambda request: Say(tools=[("again", {})]) if len(request.told) < 60 else "done"
    run = await wf.run(lambda: wf.agent("Go", tools=[again]), model="m", base_url=server.url)
    assert (run.value, run.calls[0].turns, len(events(run, "log"))) == ("done", 60, 59)


async def test_a_table_reaches_the_model_whole(server):
    def look():
        return {
            "rows": pandas.DataFrame({"n": range(100)}),
            "sums": pandas.Series({"a": 1}, name="n"),
            "ids": numpy.arange(2000),
        }

    await with_tool(server, look, [("look", {})])
    rows = [{"n": n} for n in range(100)]
    assert json.loads(server.requests[1].told[1]) == {
        "rows": rows,
        "sums": [{"index": "a", "n": 1}],
        "ids": list(range(2000)),
    }
