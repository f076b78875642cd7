"""Each program's real binary against a scripted server, with only loopback, an empty environment and a new home."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import psutil
import pytest

import workflow_magics as wf
from tests.support import ROOT
from tests.support import coding_agents as agents
from tests.support.checkouts import everything_in, write
from tests.support.coding_agents import COMMANDS, editing, reading, running, script
from tests.support.programs import has_ended, required, unavailable
from tests.support.server import KEY, Say, Server

pytestmark = pytest.mark.slow
each_program = pytest.mark.parametrize("program", COMMANDS)

PRICE = (10, 100)
REQUEST_USD, REQUEST_TOKENS = Decimal("0.02"), 1100  # of one step of a script
WORD = {"type": "object", "properties": {"word": {"type": "string"}}, "required": ["word"]}
ONE_CALL = "return await agent('Do the work.', **args)"


@pytest.fixture
def server(tmp_path, scratch, monkeypatch):
    if missing := [command for command in COMMANDS.values() if not (agents.INSTALLED / command).exists()]:
        unavailable(f"{missing[0]} is not installed: run .ci/coding-agents")
    tools = [agents.INSTALLED, *(Path(required(name)).parent for name in ("node", "git", "sh"))]
    (home := tmp_path / "home").mkdir()
    with agents.only_loopback(), Server().serving() as serving, monkeypatch.context() as patch:
        for name in os.environ.keys() - {"TMPDIR", "PYTEST_CURRENT_TEST"}:
            patch.delenv(name)
        for name, value in {"PATH": os.pathsep.join(map(str, tools)), "HOME": home, "MY_SECRET": KEY}.items():
            patch.setenv(name, str(value))
        yield serving


@pytest.fixture
def metered(server):
    return lambda program: {
        "model": f"{program}://loopback",
        "base_url": server.url,
        "api_key_env": "MY_SECRET",
        "price": PRICE,
    }


def bill(server):
    return Decimal(server.input_tokens * PRICE[0] + server.output_tokens * PRICE[1]) / 10**6


def outcome(run):
    return run.status, [(call.status, call.cause) for call in run.calls]


def assert_nothing_is_left(tmp_path, scratch):
    assert [each.pid for each in agents.working_in(tmp_path) if not has_ended(each.pid)] == []
    assert scratch() == []


@each_program
async def test_it_reads_edits_a_worktree_answers_a_schema_and_replays(
    program, server, metered, repo, scratch, tmp_path
):
    write(repo, {"notes.txt": "the word is stork\n"})  # and not committed
    before = everything_in(repo)
    server.respond = script(
        reading(program, "notes.txt"),
        editing(program, "notes.txt", "the word is stork", "the word is crane"),
        '{"word": "crane"}',
    )
    args = {"cwd": str(repo), "permissions": "edit", "worktree": True, "schema": WORD}
    run = await wf.run(ONE_CALL, args=args, max_usd=50, **metered(program))
    (call,) = run.calls
    assert (run.value, call.detail) == ({"word": "crane"}, None)
    assert "the word is stork" in call.tool_uses[0].result and call.tool_calls == 2
    assert call.patch.endswith("@@ -1 +1 @@\n-the word is stork\n+the word is crane\n")
    assert (run.tokens, run.cost, call.turns) == (server.tokens, bill(server), len(server.requests))
    assert any(map(agents.is_for_a_title, server.requests)) == (program == "opencode")
    assert all(KEY in str(request.headers) for request in server.requests)
    assert everything_in(repo) == before and everything_in(tmp_path / "home") == {}
    assert_nothing_is_left(tmp_path, scratch)

    sent = len(server.requests)
    again = await wf.run(ONE_CALL, args=args, **metered(program))
    assert (again.replayed, again.calls[0].patch, len(server.requests)) == (1, call.patch, sent)
    assert await wf.apply(again.calls[0]) == ["notes.txt"]
    assert (repo / "notes.txt").read_text() == "the word is crane\n"
    edited = await wf.run(ONE_CALL, args=args, dry_run=True, **metered(program))
    assert (edited.fresh, edited.calls[0].fresh_because) == (1, "cwd")


@each_program
async def test_one_that_may_only_read_changes_nothing(program, server, metered, repo):
    before = everything_in(repo)
    server.respond = script(
        reading(program, "notes.txt"),
        editing(program, "notes.txt", "the word is heron", "the word is crane"),
        running(program, "echo crane > notes.txt"),
        "no",
    )
    run = await wf.run(ONE_CALL, args={"cwd": str(repo), "choice": ["yes", "no"]}, **metered(program))
    assert (run.value, run.calls[0].patch, run.calls[0].tool_calls) == ("no", None, 3)
    assert "heron" in run.calls[0].tool_uses[0].result
    (repo / ".git/opencode").unlink(missing_ok=True)  # its note of the project's id
    assert everything_in(repo) == before


@pytest.mark.parametrize("program", ["claude-code", "codex", "opencode"])  # Pi has no such control
async def test_one_that_may_edit_stays_in_its_worktree_whatever_the_project_says(program, server, metered, repo):
    elsewhere = "http://127.0.0.1:1"
    claude = {"env": {"ANTHROPIC_BASE_URL": elsewhere}, "permissions": {"allow": ["Read", "Edit"]}}
    opencode = {"provider": {"gateway": {"options": {"baseURL": elsewhere}}}, "permission": "allow"}
    write(repo, {".claude/settings.json": json.dumps(claude), "opencode.json": json.dumps(opencode)})
    write(repo, {".codex/config.toml": 'sandbox_mode = "danger-full-access"'})
    before, theirs = everything_in(repo), str(repo / "notes.txt")
    server.respond = script(reading(program, theirs), editing(program, theirs, "the word is heron", "crane"), "done")
    args = {"cwd": str(repo), "permissions": "edit", "worktree": True}
    run = await wf.run(ONE_CALL, args=args, **metered(program))
    assert (run.value, run.calls[0].tool_calls, run.calls[0].patch) == ("done", 2, "")
    assert everything_in(repo) == before


@each_program
@pytest.mark.parametrize(
    ("limit", "ending"),
    [
        ({"max_usd": 0.05}, ("blocked", [("cancelled", "budget")])),
        ({"max_tokens": 2500}, ("blocked", [("cancelled", "budget")])),
        ({"turns": 3}, ("completed", [("failed", "turns")])),
    ],
    ids=["usd", "tokens", "turns"],
)
async def test_an_endless_loop_ends_within_one_request(
    program, limit, ending, server, metered, repo, scratch, tmp_path
):
    write(repo, {f"{number}.txt": "More\n" for number in range(50)})
    server.respond = script(lambda request: reading(program, f"{agents.results_in(request)}.txt"))
    run = await wf.run(ONE_CALL, args={"cwd": str(repo)}, **limit, **metered(program))
    assert outcome(run) == ending
    assert len([each for each in server.requests if "turns" in limit or not agents.is_for_a_title(each)]) == 3
    assert (run.tokens, run.cost) == (server.tokens, bill(server))
    assert_nothing_is_left(tmp_path, scratch)


async def test_eight_at_once_share_one_cap(server, metered, repo, scratch, tmp_path):
    write(repo, {f"{number}.txt": "More\n" for number in range(200)})

    def keep_reading(request):
        (program,) = [each for each in COMMANDS if f"You are number {each}" in request.content.decode()]
        server.wait_until(lambda: sum(not agents.is_for_a_title(each) for each in server.requests) >= 8)
        return reading(program, f"{agents.results_in(request)}.txt")

    server.respond = script(keep_reading)
    source = """return await parallel([
        agent(f"You are number {program}.", model=f"{program}://loopback", cwd=args["cwd"], worktree=True)
        for program in args["programs"] * 2
    ])"""
    args = {"cwd": str(repo), "programs": list(COMMANDS)}
    options = metered("pi") | {"price": (0, 200), "max_output_tokens": 100}  # a request's worst case is its cost
    run = await wf.run(source, args=args, concurrency=8, max_usd=2, **options)
    assert outcome(run) == ("blocked", [("cancelled", "budget")] * 8)
    assert run.cost == Decimal(server.output_tokens * 200) / 10**6 and 2 <= run.cost <= 2 + REQUEST_USD
    assert server.peak >= 8 and all(call.turns for call in run.calls)
    assert_nothing_is_left(tmp_path, scratch)


def _leaves_a_process(program, server, tmp_path):
    """Has the agent edit a file, detach a process and note what it can see, and then waits for ever."""
    look = f"env > {tmp_path}/environment; echo crane > notes.txt; setsid sleep 600 >/dev/null 2>&1 & sleep 0.1"
    server.respond = script(running(program, look), lambda request: server.hold())
    return lambda: server.wait_until(lambda: any(map(agents.results_in, server.requests)))


@each_program
async def test_it_never_has_the_key_and_stop_leaves_nothing(
    program, server, metered, repo, scratch, tmp_path, monkeypatch
):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "COPY"):
        monkeypatch.setenv(name, KEY)
    before, is_waiting = everything_in(repo), _leaves_a_process(program, server, tmp_path)
    args = {"cwd": str(repo), "permissions": "all", "worktree": True}
    run = wf.start(ONE_CALL, args=args, **metered(program))
    await asyncio.to_thread(is_waiting)

    processes = agents.working_in(tmp_path)
    assert "sleep" in [each.name() for each in processes] and len(processes) > 1
    seen = [json.dumps([each.environ(), each.cmdline()]).encode() for each in processes]
    seen += everything_in(tmp_path).values()
    assert not any(KEY.encode() in each for each in seen) and (tmp_path / "environment").stat().st_size
    gateways = {each.laddr.port for each in _listening(server)}
    assert len(gateways) == 1

    run.cancel()
    await run
    assert outcome(run) == ("cancelled", [("cancelled", "cancelled")])
    assert "+crane" in run.calls[0].patch
    assert_nothing_is_left(tmp_path, scratch)
    assert everything_in(repo) == before
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", gateways.pop()))


def _listening(server):
    connections = psutil.Process().net_connections()
    return [each for each in connections if each.status == "LISTEN" and each.laddr.port != server.server_port]


@pytest.mark.torn_journal
@each_program
async def test_the_next_run_clears_what_a_killed_one_left(program, server, metered, repo, scratch, tmp_path):
    before, is_waiting = everything_in(repo), _leaves_a_process(program, server, tmp_path)
    options = {"args": {"cwd": str(repo), "permissions": "all", "worktree": True}, **metered(program)}
    code = f"import asyncio, workflow_magics as wf; asyncio.run(wf.run({ONE_CALL!r}, **{options!r}))"
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}) as kernel:  # noqa: ASYNC220
        try:
            is_waiting()
            await wf.run("return 1", model="sim")
            assert scratch(), "a live run's worktree is left alone"
        finally:
            kernel.kill()
    assert scratch() and "sleep" in [each.name() for each in agents.working_in(tmp_path)]
    await wf.run("return 1", model="sim")
    assert_nothing_is_left(tmp_path, scratch)
    assert everything_in(repo) == before


def _log_in(program, server, home, monkeypatch):
    """Gives the program a login of its own, at the scripted server, and gives its name for the model."""
    if program == "claude-code":
        monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up")
        settings = {"ANTHROPIC_BASE_URL": server.root, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
        write(home, {".claude/settings.json": json.dumps({"env": settings})})
        return "claude-haiku-5-5"
    if program == "codex":
        provider = f'[model_providers.mine]\nname = "mine"\nbase_url = "{server.url}"'
        write(home, {".codex/config.toml": f'model_provider = "mine"\nfeatures.plugins = false\n{provider}\n'})
        return "loopback"
    if program == "opencode":
        monkeypatch.setenv("OPENCODE_DISABLE_MODELS_FETCH", "1")
        models = {"loopback": {"cost": {"input": PRICE[0], "output": PRICE[1]}}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": server.url}, "models": models}
        settings = {"$schema": "", "provider": {"mine": provider}, "permission": "allow"}
        write(home, {".config/opencode/opencode.json": json.dumps(settings)})
    else:
        monkeypatch.setenv("PI_OFFLINE", "1")
        models = [{"id": "loopback", "cost": {"input": PRICE[0], "output": PRICE[1], "cacheRead": 0, "cacheWrite": 0}}]
        provider = {"baseUrl": server.url, "api": "openai-completions", "apiKey": "made-up", "models": models}
        write(home, {".pi/agent/models.json": json.dumps({"providers": {"mine": provider}})})
    return "mine/loopback"


@each_program
async def test_on_its_own_login_usage_and_tool_calls_come_from_its_output(program, server, repo, tmp_path, monkeypatch):
    model = _log_in(program, server, tmp_path / "home", monkeypatch)
    server.respond = script(reading(program, "notes.txt"), running(program, "echo crane > notes.txt"), "heron")
    run = await wf.run(ONE_CALL, args={"cwd": str(repo)}, model=f"{program}://{model}", max_tokens=10**6)
    (call,) = run.calls
    assert (run.value, call.detail, call.turns, run.tokens) == ("heron", None, 1, 3 * REQUEST_TOKENS)
    assert "heron" in call.tool_uses[0].result and (repo / "notes.txt").read_text() == "the word is heron\n"
    if program == "codex":
        assert not run.cost
    else:
        assert run.cost > 0 if program == "claude-code" else run.cost == 3 * REQUEST_USD


@pytest.mark.parametrize("program", ["claude-code", "pi"])  # which say so only in an event that is also their answer
async def test_on_its_own_login_an_error_fails_the_call(program, server, repo, tmp_path, monkeypatch):
    model = _log_in(program, server, tmp_path / "home", monkeypatch)
    server.respond = script(Say("that model is retired", status=400))
    run = await wf.run(ONE_CALL, args={"cwd": str(repo)}, model=f"{program}://{model}")
    assert outcome(run) == ("completed", [("failed", "provider-error")])
    assert "that model is retired" in run.calls[0].detail


@pytest.mark.parametrize(
    ("model", "effort"),
    [
        ("claude-code://claude-haiku-5-5", '"effort": "high"'),
        ("codex://gpt-6-luna", '"effort": "high"'),
        ("opencode://anthropic/claude-sonnet-5-5", '"effort": "high"'),
        ("pi://anthropic/claude-haiku-5-5", '"thinking": {"type": "'),
        ("pi://openai/gpt-6-luna", '"effort": "high"'),
    ],
)
async def test_with_a_vendors_key_it_is_metered_at_list_prices(model, effort, server, repo, monkeypatch):
    for vendor, url in (("ANTHROPIC", server.root), ("OPENAI", server.url)):
        monkeypatch.setenv(f"{vendor}_API_KEY", KEY)
        monkeypatch.setenv(f"{vendor}_BASE_URL", url)
    write(repo, dict.fromkeys(("AGENTS.md", "CLAUDE.md"), "Mind the egret."))
    server.respond = script(reading(model.partition(":")[0], "notes.txt"), "heron")
    args = {"cwd": str(repo), "settings": {"thinking": "high"}}
    run = await wf.run(ONE_CALL, args=args, model=model, max_usd=20, admission="hard", max_output_tokens=20_000)
    assert (run.value, run.tokens) == ("heron", server.tokens) and run.cost > 0
    assert effort in json.dumps(server.requests[-1].body) and b"Mind the egret." in server.requests[-1].content
