"""Runs that a released version recorded still open and replay. If one fails, so would the records that users hold."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import workflow_magics as wf
from tests.support import STORED, journals
from tests.support.pages import card, report
from tests.support.record_stored import ADDRESSES
from workflow_magics import cli

WORKFLOWS = {f"{path.parts[-3]}/{path.parts[-2]}": path for path in sorted(STORED.glob("*/*/workflow.*"))}
MEASURES = "status value partial error stopped_by budget fresh replayed failed skipped peak_concurrency elapsed tokens"

pytestmark = pytest.mark.torn_journal  # one of the runs was killed


@pytest.fixture(params=WORKFLOWS.values(), ids=WORKFLOWS)
def workflow(request, workspace):
    shutil.copytree(request.param.parent, workspace, dirs_exist_ok=True)
    return Path(request.param.name)


def test_every_run_opens_whole(workflow):
    runs = wf.runs(store="store")
    assert (len(runs), runs.damaged) == (len(list(Path("store").iterdir())), {})
    for run in (wf.load(each.path) for each in runs):
        if run.status != "interrupted":
            result = json.loads((run.path / "result.json").read_text(encoding="utf-8"))
            assert [getattr(run, name) for name in MEASURES.split()] == [result[name] for name in MEASURES.split()]
        prompts = {event["call"]: event["prompt"] for event in journals.events(run, "agent_queued")}
        answers = {event["call"]: event.get("answer") for event in journals.events(run, "agent_end")}
        assert [(call.prompt, call.answer) for call in run.calls] == [(prompts[n], answers.get(n)) for n in prompts]
        assert (run.status in card(run).text, run.status in report(run).text) == (True, True)
        assert cli.main(["show", str(run.path), "--html", "run.html", "--csv", "run.csv"]) == 0
        assert run.what_if(concurrency=1, account=None).peak_concurrency == 1


async def test_the_workflow_replays_with_no_fresh_call_or_step(workflow, monkeypatch):
    if ".read_text)" in workflow.read_text(encoding="utf-8") and sys.version_info[:2] != (3, 11):
        pytest.skip("one of its steps is Python 3.11's own Path.read_text, which is another function here")
    for variable, address in ADDRESSES.items():
        monkeypatch.setenv(variable, address)
    stored = wf.load(store="store")
    model = {"model": "sim"} if workflow.suffix == ".json" else {}
    run = await wf.run(workflow, store="store", replay_only=True, **model)
    assert (run.status, run.error, run.value, run.fresh) == ("completed", None, stored.value, 0)
    assert run.replayed == [call.status for call in stored.calls].count("completed")
