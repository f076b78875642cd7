"""Worktrees, patches, `wf.apply` and replay on a folder's content, with a simulated agent and real git."""

import shutil

import pytest

import workflow_magics as wf
from tests.support.checkouts import everything_in, git, repository, write

pytestmark = pytest.mark.slow

CRANE = {"notes.txt": "the word is crane\n"}


async def call_in(cwd, edits=None, store=None, **options):
    options = {"cwd": str(cwd), "permissions": "edit", "worktree": True} | options
    model = wf.Sim(latency=0, edits=edits)
    run = await wf.run("return await agent('Work.', **args)", args=options, model=model, store=store)
    assert run.status == "completed", run.error
    return run.calls[0]


async def test_a_patch_holds_only_the_agents_changes_and_applies_over_uncommitted_ones(repo, scratch):
    write(repo, {"notes.txt": "staged\n", "draft.txt": "untracked\n", "gone.txt": "x"})
    git(repo, "add", "notes.txt", "gone.txt")
    (repo / "gone.txt").unlink()
    write(repo, {"notes.txt": "unstaged\n"})
    before, staged = everything_in(repo), git(repo, "diff", "--cached")
    edits = CRANE | {
        "draft.txt": "untracked\nand more\n",
        "new/é x.txt": "new",
        "run.log": "ignored",
        "node_modules/a": "",
        "__pycache__/a": "",
    }
    call = await call_in(repo, edits)
    assert "-unstaged\n+the word is crane\n" in call.patch and " untracked\n+and more\n" in call.patch
    assert everything_in(repo) == before and scratch() == []
    assert await wf.apply(call) == ["draft.txt", "new/é x.txt", "notes.txt"]
    assert (repo / "new/é x.txt").read_text() == "new" and git(repo, "diff", "--cached") == staged
    assert await wf.apply(call) == []


async def test_a_patch_that_partly_fits_changes_nothing(repo):
    call = await call_in(repo, CRANE | {"a.txt": "new\n"})
    write(repo, {"notes.txt": "the word is egret\n"})
    before = everything_in(repo)
    with pytest.raises(wf.Refused, match=r"changed nothing(.|\n)*notes.txt"):
        await wf.apply(call)
    assert everything_in(repo) == before


@pytest.mark.parametrize("old", [b"a\r\nb\r\n", b"caf\xe9\n", b"\0\1\2", b"no line end", b"$Id$ \n"])
async def test_files_are_patched_byte_for_byte_whatever_git_is_set_to_do(old, tmp_path):
    repo = repository(tmp_path / "repo", {".gitattributes": "* text=auto ident\n", "file": old})
    for setting in ("core.autocrlf true", "diff.noprefix true", "apply.whitespace error", "color.ui always"):
        git(repo, "config", *setting.split())
    await call_in(repo, {"file": "a\r\nc \r\n"})
    (folder,) = tmp_path.glob("workflow-runs/2*")
    await wf.apply(wf.load(shutil.copytree(folder, tmp_path / "moved" / folder.name)).calls[0])
    assert (repo / "file").read_bytes() == b"a\r\nc \r\n"


async def test_a_folder_inside_a_repository_is_patched_from_the_top(repo):
    write(repo, {"src/main.py": "1\n"})
    call = await call_in(repo / "src", {"main.py": "2\n"})
    assert await wf.apply(call) == ["src/main.py"] and (repo / "src/main.py").read_text() == "2\n"


async def test_it_works_before_the_first_commit_and_from_a_linked_worktree(repo, tmp_path):
    write(tmp_path / "new", {"notes.txt": "first\n"})
    git(tmp_path / "new", "init", "--quiet")
    git(repo, "worktree", "add", "--quiet", "--detach", tmp_path / "linked")
    for folder in (tmp_path / "new", tmp_path / "linked"):
        assert await wf.apply(await call_in(folder, CRANE)) == ["notes.txt"]
    assert (repo / "notes.txt").read_text() == "the word is heron\n"


async def test_a_repository_inside_another_is_part_of_its_content(repo):
    inner = repository(repo / "vendor", {"lib.py": "1\n"})
    git(repo, "add", "vendor")
    await call_in(repo, {"vendor/lib.py": "3\n"})
    write(inner, {"lib.py": "2\n"})
    call = await call_in(repo, {"vendor/lib.py": "3\n"})
    assert "-2\n+3\n" in call.patch and await wf.apply(call) == ["vendor/lib.py"]


@pytest.mark.parametrize(
    ("change", "replays"),
    [
        (lambda repo: write(repo, {"notes.txt": "the word is egret\n"}), False),
        (lambda repo: write(repo, {"new.txt": ""}), False),
        (lambda repo: (repo / "notes.txt").rename(repo / "other.txt"), False),
        (lambda repo: (repo / "notes.txt").chmod(0o755), False),
        (lambda repo: write(repo, {"data.ipynb": "{}"}), False),
        (lambda repo: (repo / "notes.txt").touch(), True),
        (lambda repo: git(repo, "commit", "--allow-empty", "--message", "Nothing"), True),
        (lambda repo: write(repo, {"run.log": "ignored", "__pycache__/a.pyc": ""}), True),
        (lambda repo: write(repo, {"work.ipynb": '{"cells": [{"source": "%%workflow"}]}'}), True),
    ],
)
async def test_replay_matches_on_what_the_folder_holds(change, replays, repo):
    first = await call_in(repo, CRANE, store=repo)
    change(repo)
    second = await call_in(repo, CRANE, store=repo)
    assert (second.replayed, second.fresh_because) == (replays, None if replays else "cwd")
    assert second.patch == first.patch or not replays


async def test_a_copy_elsewhere_replays_and_is_the_one_that_is_patched(repo, tmp_path):
    await call_in(repo, CRANE)
    call = await call_in(copy := shutil.copytree(repo, tmp_path / "copy"), CRANE)
    await wf.apply(call)
    assert call.replayed and [(each / "notes.txt").read_text()[-6:] for each in (repo, copy)] == ["heron\n", "crane\n"]


async def test_reading_replays_outside_git_though_the_store_is_in_the_folder(workspace):
    write(workspace, {"notes.txt": "heron"})
    calls = [await call_in(".", CRANE, permissions="read", worktree=False) for _ in range(2)]
    assert (workspace / "notes.txt").read_text() == "heron"
    write(workspace, {"deep/notes.txt": "egret"})
    calls.append(await call_in(".", CRANE, permissions="read", worktree=False))
    assert [call.replayed for call in calls] == [False, True, False]


async def test_one_that_edits_in_place_never_replays(repo):
    calls = [await call_in(repo, CRANE, worktree=False) for _ in range(2)]
    assert (calls[1].fresh_because, (repo / "notes.txt").read_text()) == ("not idempotent", CRANE["notes.txt"])
    with pytest.raises(wf.Refused, match="without worktree=True"):
        await wf.apply(calls[1])


@pytest.mark.parametrize(("dry_run", "word"), [(True, "heron"), (False, "crane")])
async def test_a_script_applies_a_patch_unless_it_is_a_dry_run(dry_run, word, repo):
    source = "await wf.apply(await agent('Work.', cwd='repo', permissions='edit', worktree=True, details=True))"
    run = await wf.run(f"import workflow_magics as wf\n{source}", model=wf.Sim(edits=CRANE), dry_run=dry_run)
    assert (run.status, (repo / "notes.txt").read_text()) == ("completed", f"the word is {word}\n")


async def test_an_agent_that_changes_nothing_has_an_empty_patch(repo):
    call = await call_in(repo)
    assert (call.patch, await wf.apply(call)) == ("", [])


async def test_a_folder_past_the_limit_is_refused(repo):
    with (repo / "huge.csv").open("wb") as file:
        file.truncate(3 * 10**9)
    run = await wf.run("await agent('Work.', cwd='repo')", model="sim")
    assert (run.status, run.fresh) == ("error", 0) and "have git ignore the bulk" in run.error
