"""`export`: a small store that replays a run in a new folder, with no key."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import workflow_magics as wf
from tests.support.billing import named, refusal, rows, step
from tests.support.server import KEY, Say
from workflow_magics.api import commands
from workflow_magics.cli import main


def export(*words):
    return commands.execute("export", words).text


def moved(folder, monkeypatch):
    """Goes to a new folder that has a copy of the export and nothing else."""
    monkeypatch.chdir(shutil.copytree(folder, Path("ci", folder)).parent)


async def test_it_replays_in_a_new_folder_with_no_key(server, client, monkeypatch, capsys):
    def respond(request):
        if request.prompt == "row 3":
            return Say(status=400)
        return Say(tools=[("step", {"name": "private" * 500})]) if len(request.told) == 1 else f"On {request.prompt}"

    server.respond, counted = respond, []

    def count(answers):
        counted.append(answers)
        return len(answers)

    async def script():
        answers = await rows(wf.args["rows"], tools=[step], details=True)()
        return answers, await wf.step(count, [call.answer for call in answers])

    await wf.run(script, model=client, price="1/1", args={"rows": 2})
    run = await wf.run(script, model=client, price="1/1", args={"rows": 4})
    assert (run.replayed, main(["export", run.id, "answers"])) == (2, 0)
    assert "3 answers, 1 failure, 1 step" in capsys.readouterr().out
    kept = "".join(path.read_text() for path in Path("answers").rglob("*") if path.is_file())
    assert ("private" in kept, KEY in kept, len(kept) < 8000) == (False, False, True)
    moved("answers", monkeypatch)
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    sent = len(server.requests)
    again = await wf.run(script, model=client, args={"rows": 4}, store="answers", replay_only=True)
    assert (again.status, again.replayed, len(server.requests), len(counted)) == ("completed", 4, sent, 2)
    assert again.value == [[call | {"replayed": True} for call in run.value[0]], 4]
    assert again.usage().equals(run.usage())


async def test_samples_races_retries_fallbacks_and_subflows_replay_as_they_were(model, monkeypatch):
    model.latency = lambda prompt: 5 if prompt == "slow" else 1
    down = named("down", refuse=lambda _: refusal(500))

    async def script():
        async with wf.subflow("part", concurrency=1):
            samples = await wf.parallel(wf.agent("same") for _ in range(3))
        won = await wf.race([lambda: wf.agent("slow"), lambda: wf.agent("quick")])
        retried = await rows(6, model=wf.Sim(failure_rate=0.5), attempts=9)()
        return samples, won, retried, await wf.agent("other", model=down, fallback=model)

    run = await wf.run(script, model=model)
    export(run, "answers")
    moved("answers", monkeypatch)
    again = await wf.run(script, model=model, store="answers", replay_only=True)
    assert (again.status, again.fresh, again.value) == ("completed", 0, run.value)
    assert [(each.status, each.fresh, each.cost) for each in wf.runs(store="answers")] == [("completed", 0, 0)] * 2


async def test_chats_and_calls_with_files_replay_from_the_users_own_files(server, monkeypatch):
    Image.new("RGB", (8, 8), "red").save("red.png")

    async def script():
        chat = wf.chat()
        return await wf.agent("What is this?", files=["red.png"]), await chat.ask("One"), await chat.ask("Two")

    options = {"model": "small", "base_url": server.url}
    run = await wf.run(script, **options)
    export(run, "answers")
    moved("answers", monkeypatch)
    shutil.copy("../red.png", ".")
    again = await wf.run(script, store="answers", replay_only=True, **options)
    assert (again.replayed, again.value) == (3, run.value)
    commands.execute("show", [run.id, "--store", "answers", "--html", "exported.html"])
    assert "What is this?" in Path("exported.html").read_text()


async def test_a_folder_takes_several_runs_and_each_only_once(model):
    first, second = [await wf.run(rows(2, key=key), model=model) for key in (1, 2)]
    export(first, "answers")
    await wf.run(rows(2, key=1), model=model, store="answers", replay_only=True)
    assert ["also holds 1 other export" in export(*words) for words in ([second.id, "answers"], ["last", "b"])] == [
        True,
        False,
    ]
    assert "also holds 1 other export" in export(second, "answers")
    assert [(await wf.run(rows(2, key=key), model=model, store="answers")).replayed for key in (1, 2)] == [2, 2]


@pytest.mark.slow
async def test_git_takes_the_export_and_nothing_that_replaying_it_leaves(model):
    run = await wf.run(rows(2), model=model)
    export(run, "answers")
    await wf.run(rows(2), model=model, store="answers", replay_only=True)
    listed = subprocess.getoutput("git init -q && git ls-files --others --exclude-standard")  # noqa: ASYNC221
    assert listed.split() == ["answers/.gitignore", f"answers/{run.id}/journal.jsonl"]


@pytest.mark.slow
async def test_a_patch_replays_and_applies_in_a_clone(server, monkeypatch):
    async def script():
        coder = wf.Sim(latency=0, edits={"notes.txt": "new\n"})
        return await wf.apply(await wf.agent("Edit", model=coder, worktree=True, permissions="edit", details=True))

    git = "git -c user.name=test -c user.email=test@example.invalid"
    commit = f"{git} add . && {git} commit -qm x"
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("notes.txt").write_text("old\n")
    subprocess.getoutput(f"git init -q && {commit}")  # noqa: ASYNC221
    export(await wf.run(script), "answers")
    subprocess.getoutput(f"git checkout notes.txt && {commit} && git clone -q . ../clone")  # noqa: ASYNC221
    monkeypatch.chdir("../clone")
    again = await wf.run(script, store="answers", replay_only=True)
    assert (again.error, again.replayed, Path("notes.txt").read_text()) == (None, 1, "new\n")


async def test_it_warns_of_what_will_not_replay(model):
    run = await wf.run(rows(3, fresh=True), model=model, total_agents=2)
    said = export(run, "answers")
    assert ("ended as blocked" in said, "2 calls cannot replay" in said) == (True, True)
    assert "Warning" not in export(await wf.run(rows(3), model=model, fresh=True), "answers")


async def test_what_cannot_be_exported_is_refused_and_nothing_is_written(model):
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    ended, dry = [await wf.run(rows(1), model=model, dry_run=dry_run) for dry_run in (False, True)]
    live = wf.start(rows(2), model=model)
    await asyncio.sleep(0.5)
    for words, said in [
        ((live, "new"), "still running"),
        ((dry, "new"), "is a dry run"),
        ((ended, "notes"), "holds other files"),
        ((ended, "workflow-runs"), "holds other files"),
        ((ended, "notes/mine.txt"), "Cannot export to notes"),
        ((ended.id,), "too few"),
        (("new", ended), "There is no run new"),
    ]:
        with pytest.raises(wf.Refused, match=said):
            export(*words)
    await live
    assert (Path("new").exists(), [path.name for path in Path("notes").iterdir()]) == (False, ["mine.txt"])
