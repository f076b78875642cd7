"""Real clients: where a key goes, and what tools can do."""

import json
import socket

import numpy
import pandas
import pytest

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import Say

KEY = "sk-secret-0123456789abcdef"
ASK = 'return await agent("a question")'


@pytest.mark.parametrize(("named", "variable"), [(None, "ANTHROPIC_API_KEY"), ("OWN_KEY", "OWN_KEY")])
async def test_a_missing_key_names_its_variable_and_charges_nothing(server, named, variable):
    run = await wf.run(ASK, model="anthropic:loopback", api_key_env=named)
    assert (run.error.startswith("agent() could not start a child"), variable in run.error) == (True, True)
    assert (run.fresh, server.requests) == (0, [])


@pytest.mark.parametrize("model", ["loopback", "openai:loopback", "anthropic:loopback"])
async def test_your_own_server_gets_a_key_only_through_api_key_env(server, monkeypatch, model):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OWN_KEY", "own-0123456789\n")
    await wf.run(ASK, model=model, base_url=server.url)
    await wf.run(ASK, model=model, base_url=server.url, api_key_env="OWN_KEY", fresh=True)
    without, given = (str(request.headers) for request in server.requests)
    assert (KEY in without, KEY in given, "own-0123456789'" in given) == (False, False, True)


async def test_a_call_to_another_vendor_is_not_sent_the_runs_key(server, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-other-key")
    await wf.run('await agent("a", model="anthropic:loopback")', model="openai:loopback", api_key_env="OWN_KEY")
    headers = str(server.requests[0].headers)
    assert ("the-other-key" in headers, KEY in headers) == (True, False)


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_a_key_that_the_server_echoes_reaches_no_record_or_view(server, monkeypatch, workspace, status):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.respond = lambda request: Say(f"You sent {request.headers['authorization']}", status=status)
    run = await wf.run(ASK, model="openai:loopback")
    written = b"".join(path.read_bytes() for path in workspace.rglob("*") if path.is_file())
    assert b"You sent Bearer [key removed]" in written
    assert KEY.encode() not in written + run._repr_html_().encode()


async def test_a_replay_needs_no_key_but_another_server_is_another_model(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await wf.run(ASK, model="openai:loopback")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await wf.run(ASK, model="openai:loopback")).replayed == 1
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.root}/other")
    assert (await wf.run(ASK, model="openai:loopback", replay_only=True)).status == "error"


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
