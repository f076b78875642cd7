"""Runs that a released version recorded still open and replay. If one fails, so would the records that users hold.

Every test that serves on the stored runs' own port belongs in this file, whose tests run one at a time.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

import workflow_magics as wf
from tests.support import STORED, journals
from tests.support.checkouts import git
from tests.support.pages import card, report
from tests.support.pictures import files_in
from tests.support.record_stored import BATCH_LINES, KEYS, PORT, StoredServer, addresses, conversation_of, turn_of
from workflow_magics import cli

WORKFLOWS = [path.parent.relative_to(STORED).as_posix() for path in sorted(STORED.glob("*/*/workflow.*"))]
UNFINISHED = [name for name in WORKFLOWS if "/batches-" in name]
EXPORTED = [name for name in WORKFLOWS if (STORED / name / "exported").exists()]
PORTS = {"537c0f1": 48151}  # of the releases that were recorded on another
NEED_KEYS = ["7ce34b5/kept-turns-agent", "7ce34b5/own-agents"]  # pydantic-ai makes no Agent without one
MEASURES = "status value partial error stopped_by budget fresh replayed failed skipped peak_concurrency elapsed tokens"
PROTOCOLS = ["/v1/chat/completions", "/v1/messages", "/v1/responses"]

pytestmark = pytest.mark.torn_journal  # some of the runs were killed


def each_of(names):
    """A coding agent's workflow needs git."""
    cases = [pytest.param(name, marks=[pytest.mark.slow] * name.endswith("/coding")) for name in names]
    return pytest.mark.parametrize("name", cases)


@pytest.fixture
def restore(workspace, monkeypatch):
    """Copies a stored workflow and its runs here, and gives the workflow's path."""

    def restore(name):
        shutil.copytree(STORED / name, workspace, dirs_exist_ok=True)
        for variable, address in addresses(PORTS.get(name.partition("/")[0], PORT)).items():
            monkeypatch.setenv(variable, address)
        if name in NEED_KEYS:
            for variable, key in KEYS.items():
                monkeypatch.setenv(variable, key)
        if name.endswith("/coding"):
            git("shop", "init", "--quiet")
        return next(Path().glob("workflow.*"))

    return restore


@pytest.fixture
def server(monkeypatch, workspace):
    """The model that the runs were recorded with, at the same address."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    for variable, value in {"SSL_CERT_DIR": str(workspace), **KEYS}.items():
        monkeypatch.setenv(variable, value)
    with StoredServer().serving() as serving:
        yield serving


def run_folders(store="store"):
    return sorted(journal.parent for journal in Path(store).glob("*/journal.jsonl"))


def keep_first_runs(count):
    for folder in run_folders()[count:]:
        shutil.rmtree(folder)


async def assert_replays(workflow, stored, store="store"):
    model = {"model": "sim"} if workflow.suffix == ".json" else {}
    run = await wf.run(workflow, store=store, replay_only=True, **model)
    assert (run.status, run.error, run.value, run.fresh) == ("completed", None, stored.value, 0)
    assert run.replayed == [call.status for call in stored.calls].count("completed")


# Opening and replaying


@each_of(WORKFLOWS)
def test_every_run_opens_whole(restore, name):
    restore(name)
    runs = wf.runs(store="store")
    assert (len(runs), runs.damaged) == (len(run_folders()), {})
    for run in (wf.load(each.path) for each in runs):
        if run.status != "interrupted":
            result = json.loads((run.path / "result.json").read_text(encoding="utf-8"))
            assert [getattr(run, name) for name in MEASURES.split()] == [result[name] for name in MEASURES.split()]
        prompts = {event["call"]: event["prompt"] for event in journals.events(run, "agent_queued")}
        answers = {event["call"]: event.get("answer") for event in journals.events(run, "agent_end")}
        assert [(call.prompt, call.answer) for call in run.calls] == [(prompts[n], answers.get(n)) for n in prompts]
        assert (run.status in card(run).text, run.status in report(run).text) == (True, True)
        assert cli.main(["show", str(run.path), "--html", "run.html", "--csv", "run.csv"]) == 0
        if "/batches" in name:  # which have no width
            assert run.what_if(total_agents=1, account=None).status == "blocked"
        else:
            assert run.what_if(concurrency=1, account=None).peak_concurrency == 1


@each_of(name for name in WORKFLOWS if name not in UNFINISHED)
async def test_the_workflow_replays_with_no_fresh_call_or_step(restore, name):
    workflow = restore(name)
    if ".read_text)" in workflow.read_text(encoding="utf-8") and sys.version_info[:2] != (3, 11):
        pytest.skip("one of its steps is Python 3.11's own Path.read_text, which is another function here")
    await assert_replays(workflow, wf.load(store="store"))


@each_of(EXPORTED)
async def test_an_export_opens_and_replays_without_the_store_that_it_came_from(restore, name):
    workflow = restore(name)
    stored, export = wf.load(store="store"), wf.load(store="exported")
    assert [(call.prompt, call.answer) for call in export.calls] == [(c.prompt, c.answer) for c in stored.calls]
    shutil.rmtree("store")
    await assert_replays(workflow, stored, store="exported")


def test_a_call_still_lists_its_files(restore):
    restore("7ce34b5/files")
    call = next(call for call in wf.load(store="store").calls if call.prompt == "Compare")
    assert [(file.name, file.media_type) for file in call.files] == [
        ("red.png", "image/png"),
        ("pages.pdf", "application/pdf"),
    ]


def test_a_call_still_tells_which_models_it_fell_back_from(restore):
    restore("7ce34b5/fallbacks")
    call = next(call for call in wf.load(store="store").calls if call.prompt == "After two")
    assert [failed.model for failed in call.fell_back_from] == ["anthropic:locked", "openai:broken"]


@pytest.mark.slow
async def test_a_coding_agents_replayed_patch_applies(restore):
    run = await wf.run(restore("7ce34b5/coding"), store="store", replay_only=True, args={"apply": True})
    assert (run.status, run.fresh) == ("completed", 0)
    assert Path("shop/prices.py").read_bytes() == b"VAT = 0.21\n"
    assert Path("shop/logo.bin").read_bytes() == bytes(range(8))


@pytest.mark.parametrize(("cap", "outcome"), [(0.025, ("blocked", [])), (0.035, ("completed", ["More"]))])
async def test_an_account_still_counts_the_three_cents_that_its_runs_spent(restore, cap, outcome):
    restore("7ce34b5/account")
    asked = []

    async def model(prompt) -> wf.Reply:
        asked.append(prompt)
        return wf.Reply("Some", input_tokens=1, output_tokens=1, cost=0.001)

    run = await wf.run("return await agent('More')", model=model, store="store", account="team", max_usd=cap)
    assert (run.status, asked) == outcome


# Going on from kept turns. Each child takes three. The first stored run kept one, and the second, which crashed, two.


@pytest.mark.parametrize("kept", [1, 2])
@pytest.mark.parametrize("name", ["kept-turns", "kept-turns-agent", "kept-turns-metered"])
async def test_a_rerun_buys_only_the_turns_that_were_not_kept(restore, server, name, kept):
    workflow = restore(f"7ce34b5/{name}")
    whole = wf.load(store="store")
    keep_first_runs(kept)
    run = await wf.run(workflow, store="store")
    children = len(whole.calls)
    assert (run.status, run.value) == ("completed", whole.value)
    assert sorted(map(turn_of, server.requests)) == sorted([2, 3][kept - 1 :] * children)
    assert [call.resumed_turns for call in run.calls] == [kept] * children
    await assert_replays(workflow, whole)


async def test_a_rerun_runs_no_tool_of_a_kept_turn_again(restore, server):
    workflow = restore("7ce34b5/kept-turns")
    keep_first_runs(2)
    run = await wf.run(workflow, store="store")
    assert (run.status, journals.events(run, "tool_call")) == ("completed", [])


def assert_in_order(request, *texts):
    rest = request.content.decode()
    for text in texts:
        assert text in rest, f"{request.path} lacks {text!r}, or has it too early"
        rest = rest[rest.index(text) + len(text) :]


@pytest.mark.parametrize("name", ["kept-turns", "kept-turns-agent"])
async def test_a_rerun_gives_the_model_the_conversation_that_was_kept(restore, server, name):
    workflow = restore(f"7ce34b5/{name}")
    keep_first_runs(2)
    await wf.run(workflow, store="store")
    with_tools = {request.path: request for request in server.requests if conversation_of(request) == "tools"}
    corrected = {request.path: request for request in server.requests if conversation_of(request) == "clarify"}
    assert sorted(with_tools) == sorted(corrected) == PROTOCOLS
    assert len(server.requests) == 2 * len(PROTOCOLS)  # or the earlier turns could be new ones

    for request in with_tools.values():
        assert request.system.startswith("Be brief")  # pydantic-ai adds a note of its own
        assert request.told[:3] == ["Hello", "tools", "5"]
        assert_in_order(request, "Good day", "I will work it out", "no dividing today")
        assert_in_order(request, "call_1_0", "call_1_1", "call_1_0", "call_1_1", "call_2_0", "call_2_0")
        assert [data for *_, data in files_in(request.body)] == [Path(f"{c}.png").read_bytes() for c in ("red", "blue")]
    for request in corrected.values():
        assert_in_order(request, "call_1_0", "call_1_0", "superb")
        assert (request.told[1], "integer" in request.told[2]) == ("5", True)
    for requests in (with_tools, corrected):
        assert_in_order(requests["/v1/chat/completions"], "Thought 1", "Thought 2")
        assert_in_order(requests["/v1/messages"], "signed-1", "signed-2")
        assert_in_order(requests["/v1/responses"], "encrypted-1", "encrypted-2")


# Going on from batches that no run has read

BATCH_ANSWERS = ["Five", {"score": 5}, "On text", "yes", "On a sample", "On a sample"] * 2


@pytest.mark.parametrize("name", ["batches-submitted", "batches-unconfirmed"])
async def test_a_rerun_joins_the_batches_that_the_vendors_have_and_submits_nothing(restore, server, name):
    workflow = restore(f"7ce34b5/{name}")
    server.load_batches(Path("vendors.json"))
    run = await wf.run(workflow, store="store")
    assert (run.status, run.error, run.value) == ("completed", None, BATCH_ANSWERS)
    assert (sum(server.sizes), server.files.keys() - {job.file for job in server.jobs}) == (BATCH_LINES, set())
    assert (len(server.requests), server.direct, run.resumed_turns) == (BATCH_LINES, [], 4)
    await assert_replays(workflow, run)


@pytest.mark.parametrize("batch", [True, False])
async def test_a_rerun_reads_collected_results_and_asks_the_vendors_nothing(restore, server, batch):
    workflow = restore("7ce34b5/batches-collected")
    run = await wf.run(workflow, store="store", batch=batch)
    assert (run.status, run.error, run.value) == ("completed", None, BATCH_ANSWERS)
    assert (server.requests, server.jobs, server.files, run.resumed_turns) == ([], [], {}, 4)
    await assert_replays(workflow, run)


def test_cancelling_still_reaches_a_stored_batch(restore, server):
    restore("7ce34b5/batches-submitted")
    server.load_batches(Path("vendors.json"))
    server.paused = True
    assert cli.main(["cancel", "last", "--store", "store"]) == 0
    assert {job.cancelling for job in server.jobs} == {True}
