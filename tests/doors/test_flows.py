"""A flow from a cell, a saved file and the command line."""

import json

import pytest

import workflow_magics as wf
from tests.support.flows import ask, flow_of
from workflow_magics import cli

FLOW = flow_of(ask("a", "tides of {args.sea}"), ask("b", "{steps.a.output}!"), budget={"maxUSD": 2}, concurrency=3)
TEXT = json.dumps(FLOW, indent=2)
ARGS = '--args {"sea": "x"}'


def test_a_cell_runs_a_flow_and_its_saved_copy_replays(kernel):
    cell = kernel.ok(f"%%taskflow {ARGS} --save tides -o run\n{TEXT}")
    assert "after a" in cell.report["text/html"]
    assert kernel.value("run.value, run.record['finalOutput'], run.fresh") == ("TIDES OF X!", "TIDES OF X!", 2)
    kernel.ok("%workflow run tides -o run")
    assert kernel.value("run.replayed, run.budget['maxUSD']") == (2, 2)
    kernel.ok('%%workflow -o run\nreturn await wf.invoke("tides", {"sea": "y"})')
    assert kernel.value("run.value") == "TIDES OF Y!"


@pytest.mark.parametrize(
    ("defaults", "flags", "cap", "width"),
    [
        ("--max-usd 1 --concurrency 8", "", 1, 3),
        ("--max-usd 5", "", 2, 3),
        ("--max-usd 1", "--max-usd 5 --concurrency 8", 5, 8),
    ],
)
def test_flags_replace_the_values_of_a_flow_and_a_default_only_lowers_its_cap(kernel, defaults, flags, cap, width):
    kernel.ok(f"%workflow defaults {defaults}")
    kernel.ok(f"%%taskflow {ARGS} {flags} -o run\n{TEXT}")
    assert kernel.value("run.budget['maxUSD'], run.budget['concurrency']") == (cap, width)


def test_a_syntax_error_is_placed_as_the_cell_shows_it(kernel):
    cell = kernel.run('%%taskflow\n{"name": "test",\n "phases" []}')
    assert "on line 3, column 11" in cell.stderr + cell.traceback


async def test_a_flow_given_as_a_script_is_refused():
    with pytest.raises(wf.Refused, match="This is a JSON flow"):
        await wf.run(TEXT)


@pytest.mark.parametrize(
    ("flags", "code", "printed"),
    [
        (["--args", '{"sea": "x"}'], 0, "On On tides of x!\n"),
        (["--args", '{"sea": "x"}', "--total-agents", "1"], 3, ""),
        ([], 2, ""),
    ],
)
def test_the_command_line_runs_a_flow(server, workspace, capfd, flags, code, printed):
    (workspace / "flow.json").write_text(TEXT)
    model = ["--model", "loopback", "--base-url", server.url, "--price", "1/1"]
    assert (cli.main(["run", "flow.json", *model, *flags]), capfd.readouterr().out) == (code, printed)
