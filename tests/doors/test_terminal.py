"""`%%workflow` in terminal IPython, and `wf.run` in plain Python."""

import subprocess
import sys

import pexpect


def test_a_terminal_shows_a_progress_line_then_a_summary_and_survives_an_interrupt():
    arguments = ["-m", "IPython", "--simple-prompt", "--no-banner", "--colors=nocolor", "--ext=workflow_magics"]
    with pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=60, dimensions=(40, 160)) as terminal:
        terminal.expect_exact("In [1]:")
        terminal.send("%%workflow --model sim\nnotes = await parallel(agent(str(n)) for n in range(8))\n\n\n")
        terminal.expect_exact("4 running")
        terminal.expect_exact("completed (SIMULATED): 8 fresh, 0 replayed")
        terminal.expect_exact("In [2]:")
        terminal.send("%%workflow\nimport asyncio; await asyncio.sleep(600)\n\n\n")
        for _ in range(2):  # the second comes from the loop, once the cell is waiting
            terminal.expect_exact("running: 0 fresh")
        terminal.sendintr()
        terminal.expect_exact("WorkflowCancelled")
        terminal.sendline("print(len(notes), 'notes')")
        assert terminal.expect_exact(["8 notes", "NameError"]) == 0


def test_plain_python_needs_no_notebook_and_no_sdk():
    program = """
import asyncio, sys, workflow_magics as wf
run = asyncio.run(wf.run('return await agent("a")', model=wf.Sim(latency=0, reply=str.upper)))
print(run.value, [name for name in ("IPython", "ipywidgets", "pydantic_ai", "pandas") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("A []\n", "")
