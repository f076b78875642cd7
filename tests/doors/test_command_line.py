"""The `workflow-magics` command."""

import io
import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import workflow_magics as wf
from workflow_magics import cli

COMMAND = [sys.executable, "-m", "workflow_magics"]
SPINNING = "while not os.path.exists('sent'): await asyncio.sleep(0.001)\nwhile True: pass"
FAN_OUT = "phase('ask'); log('three questions')\nreturn await parallel(agent(f'item {n}') for n in range(3))"


@pytest.fixture
def command(capfd, server):
    """Gives the exit code, stdout and stderr. `run` is given the test's server."""

    def call(*words, script=None):
        if script is not None:
            Path("job.py").write_text(script, encoding="utf-8")
            words = ("run", "job.py", *words)
        model = ["--model", "loopback", "--base-url", server.url] if words[:1] == ("run",) else []
        return cli.main([*words, *model]), *capfd.readouterr()

    return call


def test_the_result_goes_to_stdout_and_all_else_to_stderr(command):
    chatter = "import subprocess; print('printed'); subprocess.run(['echo', 'echoed'])\n"
    code, out, err = command(script=chatter + FAN_OUT)
    assert (code, json.loads(out)) == (0, ["On item 0", "On item 1", "On item 2"])
    assert all(line in err for line in ("printed\n", "echoed\n", "phase: ask\n", "three questions\n", "3 fresh"))
    assert command("--quiet", script="return await agent('é')") == (0, "On é\n", "")


def test_even_a_quiet_run_warns_that_no_call_was_answered(command):
    code, _, err = command("--quiet", script="await agent('a', choice=['yes', 'no'])")
    assert (code, err.startswith("Warning: no call was answered.")) == (0, True)


def test_output_in_an_encoding_that_lacks_a_character_loses_nothing(command, monkeypatch):
    def printed(*words, **more):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
            assert command(*words, **more)[0] == 0
        return stdout.buffer.getvalue()

    assert json.loads(printed("--json", "--name", "東", script="return await agent('東')"))["value"] == "On 東"
    assert b"\\u6771" in printed("runs")
    assert b"\\u6771" in printed("show")


def test_a_planned_phase_is_announced_only_once_it_has_begun(command):
    meta = '{"name": "n", "description": "d", "phases": [{"title": "ask"}, {"title": "never"}]}'
    err = command("--meta", meta, script=FAN_OUT)[2]
    assert ("phase: ask" in err, "phase: never" in err) == (True, False)


@pytest.mark.parametrize(
    ("script", "flags", "status", "code", "said"),
    [
        ("await agent('a')\n1 / 0", [], "error", 1, "line 2, in <module>\n    1 / 0"),
        (FAN_OUT, ["--replay-only"], "error", 1, "found no record to replay"),
        (FAN_OUT, ["--total-agents=2"], "blocked", 3, "stopped by budget totalAgents"),
        ("wf.load().cancel('enough')\nawait agent('a')", [], "cancelled", 130, "workflow run cancelled: enough"),
    ],
)
def test_a_run_that_does_not_complete_has_its_exit_code_and_no_result(command, script, flags, status, code, said):
    exited, out, err = command("--quiet", *flags, script=script)
    assert (exited, out, said in err) == (code, "", True)
    exited, out, _ = command("--json", "--store", "other", *flags, script=script)
    assert (exited, json.loads(out)["status"]) == (code, status)


@pytest.mark.parametrize(
    ("words", "script", "message"),
    [
        (["--max-ud", "1"], FAN_OUT, "--max-ud is not an option. Did you mean --max-usd?"),
        (["--background"], FAN_OUT, "--background is for notebook cells"),
        (["--confirm"], FAN_OUT, "--confirm needs somebody to answer, but the run is headless"),
        (["extra.py"], FAN_OUT, "run takes one file (got job.py, extra.py)"),
        ([], "await agent('a')\nreturn pd.DataFrame(rows)", "job.py needs pd, rows, which are not defined"),
        ([], "%%workflow --turns $turns\nreturn 1", "In job.py: --turns names the variable turns"),
        ([], "await agent('a')\n!ls", "Magics and shell escapes work only in IPython"),
        (["run", "missing.py"], None, "cannot read missing.py: No such file"),
        (["run", "x" * 5000], None, "File name too long"),
        (["run", "."], None, "cannot read .: Is a directory"),
        (["run", "review"], None, "There is no saved workflow review"),
        (["job.py"], None, "Did you mean run job.py?"),
        (["shwo"], None, "Did you mean show?"),
        (["show", "nothing"], None, "There is no run nothing"),
        ([], None, "give a command"),
    ],
)
def test_a_refusal_exits_with_2_before_any_spend(command, server, words, script, message):
    code, out, err = command(*words, script=script)
    assert (code, out, server.requests, Path("workflow-runs").exists()) == (2, "", [], False)
    assert message in err


def test_an_invocation_gives_the_script_its_input_and_its_budget(command):
    budget = {
        "concurrency": 2,
        "totalAgents": 9,
        "runtimeMs": 600_000,
        "timeoutMs": 180_000,
        "toolCalls": 100,
        "turns": 10,
    }
    Path("jobs").mkdir()
    Path("jobs/refine.py").write_text("%%workflow --turns 1\nreturn await agent(args)")
    Path("jobs/call.json").write_text(json.dumps({"scriptPath": "refine.py", "input": "the goal", "budget": budget}))
    assert command("run", "jobs/call.json")[:2] == (0, "On the goal\n")
    assert wf.load().budget == budget | {"maxUSD": "unbounded", "maxTokens": "unbounded"}
    assert command("run", "--total-agents", "3", "jobs/call.json", "--args", "another")[:2] == (0, "On another\n")
    assert wf.load().budget["totalAgents"] == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"budget": {"answerChars": 10}}, "budget.answerChars was removed"),
        ({"budget": {"turns": 0}}, "budget.turns must be"),
        ({"budget": {"turns": None}}, "budget.turns may not be null"),
        ({"budget": None}, "budget must be an object"),
        ({"budgets": {}}, "Did you mean budget?"),
        ({"scriptPath": 7}, "scriptPath must be the path"),
        ({"scriptPath": "a\0b"}, "cannot read"),
    ],
)
def test_a_bad_invocation_is_refused_by_name(command, fields, message):
    Path("job.py").write_text("return 1")
    Path("call.json").write_text(json.dumps({"scriptPath": "job.py"} | fields))
    code, _, err = command("run", "call.json")
    assert code == 2
    assert message in err


def test_it_is_headless_and_never_waits_for_an_approval(command):
    code, out, err = command(script="return [await wf.approve('Go?'), wf.load().budget['totalAgents']]")
    assert (code, json.loads(out)) == (0, [False, 10_000])
    assert "Every approval is answered no: the run is headless." in err


def test_a_script_imports_what_lies_beside_it(command):
    Path("jobs").mkdir()
    Path("jobs/beside_the_job.py").write_text("WORD = 'found'")
    Path("jobs/job.py").write_text("from beside_the_job import WORD\nreturn WORD")
    assert command("run", "jobs/job.py")[:2] == (0, "found\n")


def test_the_other_commands_read_what_it_recorded(command):
    command(script=FAN_OUT)
    code, out, _ = command("runs")
    assert (code, wf.load().id in out) == (0, True)
    assert "item 2" in command("show", "last")[1]
    assert all(word in command("--help")[1] for word in ("run FILE", "diff A", "prune", "cancel"))
    assert "--max-usd X" in command("run", "--help")[1]


@pytest.mark.slow
def test_a_cell_saved_in_a_notebook_replays_on_the_command_line(kernel, server):
    server.respond = lambda _: '{"fine": true}'
    kernel.ok(
        f"%%workflow --model loopback --base-url {server.url} --save check\n"
        "from pydantic import BaseModel\n"
        "class Verdict(BaseModel):\n    fine: bool\n"
        "def read(path: str) -> str:\n    return path\n"
        "return await agent('Is it fine?', schema=Verdict, tools=[wf.reads(read)])"
    )
    done = subprocess.run([*COMMAND, "run", "check", "--replay-only"], capture_output=True, text=True)
    assert (done.returncode, len(server.requests)) == (0, 1), done.stderr
    assert json.loads(done.stdout) == {"fine": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sent", "stuck", "reason"),
    [(signal.SIGINT, "while True: pass", "interrupt"), (signal.SIGTERM, "await asyncio.sleep(600)", "SIGTERM")],
)
def test_a_signal_cancels_the_run_and_keeps_its_answers(sent, stuck, reason):
    Path("job.py").write_text(f"import asyncio\nawait agent('a')\nprint('stuck', flush=True)\n{stuck}")
    with subprocess.Popen([*COMMAND, "run", "job.py", "--model", "sim"], stderr=subprocess.PIPE, text=True) as process:
        assert "stuck\n" in process.stderr
        process.send_signal(sent)
        assert (reason in process.stderr.read(), process.wait()) == (True, 130)
    run = wf.load(store="workflow-runs")
    assert (run.status, run.calls[0].status) == ("cancelled", "completed")


@pytest.mark.parametrize(
    ("sent", "meanwhile"),
    [
        (signal.SIGTERM, "await asking"),
        pytest.param(signal.SIGTERM, SPINNING, marks=pytest.mark.slow),
        (signal.SIGHUP, "await asking"),
    ],
)
def test_being_told_to_end_keeps_the_answers_in_flight_and_sends_no_more(command, server, sent, meanwhile):
    def respond(request):
        server.wait_until(lambda: len(server.requests) == 2)
        if request.prompt == "item 0":
            Path("sent").touch()
            time.sleep(0.05)
            for _ in range(2):  # as `timeout` does
                signal.pthread_kill(threading.main_thread().ident, sent)
        while "agent_end" not in (wf.load().path / "journal.jsonl").read_text():  # the third call's, which never began
            time.sleep(0.01)
        return f"On {request.prompt}"

    server.respond, before = respond, signal.signal(sent, signal.SIG_DFL)
    script = "import asyncio, os\n"
    script += f"asking = asyncio.ensure_future(parallel(agent(f'item {{n}}') for n in range(3)))\n{meanwhile}"
    code, _, err = command("--concurrency", "2", script=script)
    assert signal.signal(sent, before) == signal.SIG_DFL
    assert (code, sent.name in err, "already paid for" in err, len(server.requests)) == (130, True, True, 2)
    assert [call.answer for call in wf.load().calls] == ["On item 0", "On item 1", None]


@pytest.mark.filterwarnings("ignore:The report could not be written")
def test_a_run_whose_store_is_deleted_still_gives_its_result_as_json(command, server):
    script = "import shutil\nawait agent('a')\nshutil.rmtree('workflow-runs')\nawait agent('b')"
    code, out, err = command("--json", script=script)
    assert (code, json.loads(out)["partial"], "was deleted" in err, len(server.requests)) == (1, "On a", True, 1)


def test_an_invocation_may_have_comments_and_a_trailing_comma(command):
    Path("job.py").write_text("return args")
    Path("job.json").write_text('{"scriptPath": "job.py", // beside it\n "input": [1, 2],}')
    code, out, _ = command("run", "job.json")
    assert (code, json.loads(out)) == (0, [1, 2])
