"""`script` phases. They ask for the server so as to run on the real clock, which a process needs."""

import sys

import pytest

import workflow_magics as wf
from tests.support.flows import ask, flow_of, phase

PRINT = [sys.executable, "-S", "-c", "import sys; print(sys.argv[1:], sys.stdin.read())"]


async def test_a_script_takes_arguments_and_input_that_stay_text(server, workspace):
    server.respond = lambda _: "$(touch made); `touch made` || {args.x}"
    echo = phase("echo", "script", run=[*PRINT, "{steps.a.output}"], input="in: {steps.a.output}")
    run = await wf.run(flow_of(ask("a"), echo), model="loopback", base_url=server.url, args={"x": "expanded"})
    assert run.value == "['$(touch made); `touch made` || {args.x}'] in: $(touch made); `touch made` || {args.x}"
    assert not (workspace / "made").exists()


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"run": "echo oops >&2; exit 3"}, "the command exited with status 3: oops"),
        ({"run": "sleep 60", "timeout": 50}, "the command took more than 50 ms"),
        ({"run": ["./absent"]}, "cannot be run"),
        ({"run": "echo prose", "output": "json"}, "holds no valid JSON"),
    ],
)
async def test_a_script_fails_with_its_reason(server, fields, error):
    assert error in (await wf.run(flow_of(phase("a", "script", **fields)))).error


async def test_a_script_runs_every_time_unless_it_has_a_cache(server):
    count = phase("a", "script", run="echo x >> count; wc -l < count")
    cached = count | {"cache": {"scope": "cross-run"}}
    flows = [count, count, cached, cached, count | {"cache": {"scope": "off"}}]
    assert [int((await wf.run(flow_of(each))).value) for each in flows] == [1, 2, 3, 3, 4]


async def test_a_dry_run_leaves_out_a_script_that_is_not_idempotent(server, workspace):
    run = await wf.run(flow_of(phase("a", "script", run="touch made", idempotent=False)), dry_run=True)
    assert (run.status, (workspace / "made").exists()) == ("completed", False)


async def test_a_script_is_not_tried_again_once_the_run_has_stopped(server, workspace):
    flaky = phase("a", "script", run="echo x >> tries; exit 1", retry={"max": 3, "backoffMs": 100})
    run = await wf.run(flow_of(flaky, phase("check", "gate", eval=["false"])))
    assert (run.status, (workspace / "tries").read_text()) == ("blocked", "x\n")


async def test_a_script_is_retried(server):
    flaky = phase("a", "script", run="test -e tried || { touch tried; exit 1; }; echo ok", retry={"max": 1})
    assert (await wf.run(flow_of(flaky))).value == "ok"
