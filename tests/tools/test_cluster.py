"""`--cluster`, from a real kernel, on two Dask worker processes at the loopback address."""

import socket
from pathlib import Path

import pytest

from tests.support import kernel as kernels
from tests.support.programs import has_ended

pytestmark = pytest.mark.slow

CLUSTER = """
import distributed, logging
unseen = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
cluster = distributed.LocalCluster(
    n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=unseen,
    worker_dashboard_address="127.0.0.1:0", silence_logs=logging.CRITICAL,
)
"""
CLIENT = """
import asyncio, os, pathlib, signal, time
import distributed, workflow_magics as wf
client = distributed.Client(address)

def model(prompt) -> wf.Reply:
    folder, _, order = prompt.partition("|")
    with open(f"{folder}/began", "a") as began:
        print(os.getpid(), distributed.get_worker().address, file=began)
    first = len(pathlib.Path(folder, "began").read_text().splitlines()) == 1
    if order == "die" and first:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        while order == "spin" and first:
            time.sleep(0.01)
    finally:
        pathlib.Path(folder, "ended").touch()
    return wf.Reply("done")

async def until(name):
    while not (os.path.exists(name) and (name == "ended" or os.path.getsize(name))):
        await asyncio.sleep(0.01)

async def priced(prompt) -> wf.Reply:
    return wf.Reply(prompt.upper(), 5, 5, cost=0.01)
"""


@pytest.fixture(scope="module")
def with_cluster(tmp_path_factory):
    """The cluster has a kernel of its own, since an interrupt goes to every process that a kernel has started."""
    folder = tmp_path_factory.mktemp("cluster")
    with kernels.started(folder) as host, kernels.started(folder) as user:
        assert host.run(CLUSTER).status == "ok"
        assert user.run(f"address = {host.value('cluster.scheduler_address')!r}{CLIENT}").status == "ok"
        yield user


@pytest.fixture
def kernel(with_cluster, workspace):
    with_cluster.run(f"%cd -q {workspace}\nhere = os.getcwd()\nclient.wait_for_workers(2, timeout=30)")
    return with_cluster


def cell(kernel, flags, script):
    ran = kernel.run(f"%%workflow --cluster $client --no-raise --quiet -o run {flags}\n{script}")
    assert ran.status == "ok", ran.traceback or ran.stderr


def began():
    return [line.split() for line in Path("began").read_text().splitlines()]


def test_results_budgets_and_replay_are_as_without_it_and_the_report_names_the_worker(kernel):
    script = """
answers = await parallel(agent(f"item {n}") for n in range(8))
return [answers, await wf.step(sum, [1, 2])]"""
    figures = "run.status, run.partial, run.fresh, run.skipped, run.tokens, str(run.cost)"
    kernel.ok(f"%%workflow --model $priced --max-usd 0.05 --no-raise --store local -o run\n{script}")
    local = kernel.value(figures)
    cell(kernel, "--model $priced --max-usd 0.05", script)
    assert (kernel.value(figures), local[2]) == (local, 6)
    assert "Ran on" in kernel.value("run.report")
    assert kernel.value("all(worker in run.report.replace(chr(92), '') for worker in run.state.workers)")
    kernel.ok(f"%%workflow --model $priced -o run\n{script}")
    assert kernel.value("run.replayed, run.fresh, run.state.replayed_steps") == (6, 2, 1)


def test_commands_and_steps_run_in_the_workers(kernel):
    cell(kernel, "", """return [int(await agent("x", model="cli://sh -c 'echo $PPID'")), await wf.step(os.getpid)]""")
    assert set(kernel.value("run.value")) <= set(kernel.value("list(client.run(os.getpid).values())"))


def test_a_timeout_ends_the_work_on_the_worker(kernel):
    cell(kernel, "--model $model --timeout 1s", "await agent(f'{here}|spin')\nawait until('ended')")
    assert kernel.value("run.status, run.calls[0].cause") == ("completed", "timeout")


def test_stop_ends_a_function_and_a_command_on_their_workers(kernel):
    kernel.submit(
        "%%workflow --cluster $client --model $model --quiet -o run\n"
        "async def both():\n    await until('began'); await until('pid'); print('running', flush=True)\n"
        "sleeper = f\"cli://sh -c 'echo $$ > {here}/pid; exec sleep 600'\"\n"
        "await parallel([agent(f'{here}|spin'), agent('x', model=sleeper), both])"
    )
    kernel.wait_for_print("running")
    kernel.interrupt()
    assert "workflow run cancelled" in kernel.finish().traceback
    kernel.ok("await until('ended')")
    assert has_ended(Path("pid").read_text())


@pytest.mark.parametrize(("attempts", "value"), [(1, None), (2, "done")])
def test_a_killed_worker_fails_the_attempt_and_attempts_decides(kernel, attempts, value):
    cell(kernel, "--model $model", f"return await agent(f'{{here}}|die', attempts={attempts})")
    assert kernel.value("run.value, run.calls[0].spans[0].cause, run.fresh") == (value, "transport", attempts)
    assert len(began()) == attempts


def test_what_cannot_be_sent_or_reached_gets_a_clear_error(kernel):
    kernel.ok("import threading\nlock = threading.Lock()\ndef locked(prompt):\n    with lock: return prompt")
    cell(kernel, "--model $locked", "await agent('x')")
    assert "locked cannot be sent to the cluster" in kernel.value("run.error")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*deaf.getsockname())
        kernel.run(f"%%workflow --cluster {address} --model $priced -o run\nawait agent('y')")
    assert kernel.value(f"run.fresh, 'the cluster at {address} cannot be reached' in run.error") == (0, True)


def test_a_retired_worker_s_call_is_not_run_again(kernel):
    """Last, since it leaves one worker."""
    script = """
async def retire():
    await until("began")
    address = pathlib.Path("began").read_text().split()[1]
    await asyncio.to_thread(client.retire_workers, [address], close_workers=True)
await parallel([agent(f"{here}|spin"), retire])"""
    cell(kernel, "--model $model", script)
    assert (kernel.value("run.calls[0].cause"), len(began())) == ("transport", 1)
