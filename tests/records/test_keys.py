"""A key goes only where it was meant to, and reaches no output or record."""

import json

import pytest

import workflow_magics as wf
from tests.support.journals import events
from tests.support.server import KEY, Say, Server
from workflow_magics.api.host import Host

ASK = 'return await agent("a question")'


def written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file()).decode(errors="replace")


def key_of(request):
    return request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")


@pytest.mark.parametrize(("named", "variable"), [(None, "ANTHROPIC_API_KEY"), ("OWN_KEY", "OWN_KEY")])
async def test_a_missing_key_names_its_variable_and_charges_nothing(server, named, variable):
    run = await wf.run(ASK, model="anthropic:loopback", api_key_env=named)
    assert (run.error.startswith("agent() could not start a child"), variable in run.error) == (True, True)
    assert (run.fresh, server.requests) == (0, [])


@pytest.mark.parametrize("model", ["loopback", "openai:loopback", "openai-responses:loopback", "anthropic:loopback"])
async def test_your_own_server_gets_a_key_only_through_api_key_env(server, monkeypatch, model):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS"):
        for vendor in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{vendor}_{name}", f"X-Gateway: {KEY}" if name == "CUSTOM_HEADERS" else KEY)
    monkeypatch.setenv("OWN_KEY", "own-0123456789\n")
    await wf.run(ASK, model=model, base_url=server.url)
    await wf.run(ASK, model=model, base_url=server.url, api_key_env="OWN_KEY", fresh=True)
    without, given = (str(request.headers) for request in server.requests)
    assert (KEY in without, KEY in given, "own-0123456789'" in given) == (False, False, True)


async def test_a_call_to_another_vendor_is_not_sent_the_runs_key(server, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-other-key")
    await wf.run('await agent("a", model="anthropic:loopback")', model="openai:loopback", api_key_env="OWN_KEY")
    headers = str(server.requests[0].headers)
    assert ("the-other-key" in headers, KEY in headers) == (True, False)


async def test_a_replay_needs_no_key_but_another_server_is_another_model(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await wf.run(ASK, model="openai:loopback")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await wf.run(ASK, model="openai:loopback")).replayed == 1
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.root}/other")
    assert (await wf.run(ASK, model="openai:loopback", replay_only=True)).status == "error"


@pytest.mark.parametrize("saved", [f"{KEY}\r\n", f'"{KEY}"'])
async def test_a_key_works_as_people_save_it(server, client, monkeypatch, saved):
    monkeypatch.setenv("OPENAI_API_KEY", saved)
    monkeypatch.setenv("ANTHROPIC_API_KEY", saved)
    await wf.run(ASK, model=client)
    assert key_of(server.requests[0]) == KEY


@pytest.mark.parametrize(("saved", "advice"), [("", "needs a key"), (f"{KEY}\u200b", "Copy it again")])
async def test_a_blank_or_spoilt_key_is_named_before_any_request(server, client, monkeypatch, saved, advice):
    monkeypatch.setenv("OPENAI_API_KEY", saved)
    monkeypatch.setenv("ANTHROPIC_API_KEY", saved)
    run = await wf.run(ASK, model=client)
    assert (advice in run.error, "_API_KEY" in run.error, server.requests) == (True, True, [])


async def test_a_redirect_is_not_followed_with_the_key(server, client):
    with Server().serving() as elsewhere:
        server.respond = lambda request: Say(status=307, headers={"location": elsewhere.root + request.path})
        run = await wf.run(ASK, model=client)
    assert (run.calls[0].cause, elsewhere.requests) == ("provider-error", [])


def echoes(key):
    """Each way in which a server can send a key back."""
    return {
        "answer": Say(f"You sent {key}"),
        "cut off": Say(f"You sent {key}", truncated=True),
        "tool": Say(tools=[("note", {"text": f"You sent {key}"})]),
        "error": Say(f"You sent {key}", status=500),
        "long error": Say(f"{'.' * 970}You sent {key}", status=500),
        "garbled": Say(raw=f"<html>You sent {key}</html>"),
        "throttle": Say(f"You sent {key}", status=429, headers={"retry-after-ms": 1}),
        "rejection": Say(f"You sent {key}", status=401),
    }


ECHOED = f"""
def note(text: str):
    return text
for kind in {list(echoes(""))}:
    log(await agent(kind, tools=[note], max_turns=2))
"""


async def test_an_echoed_key_reaches_no_record_or_view(server, client, workspace):
    server.respond = lambda request: echoes(key_of(request))[request.prompt]
    run = await wf.run(ECHOED, model=client, patience=0)
    assert (len(run.calls), "You sent [key removed]" in run.error) == (len(echoes("")), True)
    assert KEY[:10] not in written(workspace) + run._repr_html_() + run.report


def test_an_echoed_key_reaches_no_output_or_widget(server, kernel, workspace):
    server.respond = lambda request: echoes(key_of(request))[request.prompt]
    kernel.ok(f"import os\nos.environ['OWN_KEY'] = {KEY!r}")
    refreshed = "    await asyncio.sleep(0.25 * (kind == kinds[-1]))\n"  # so that the widget has shown the others
    script = ECHOED.replace("    log(", f"{refreshed}    log(")
    script = f"import asyncio\nkinds = {list(echoes(''))}\n{script}"
    cell = kernel.run(f"%%workflow --model m --base-url {server.url} --api-key-env OWN_KEY --patience 0\n{script}")
    sent = [message for message in cell.messages if message["msg_type"] != "execute_input"]
    assert "[key removed]" in cell.traceback
    assert any("[key removed]" in str(message) for message in sent if message["msg_type"] == "comm_msg")
    assert KEY[:10] not in json.dumps(sent, default=str) + written(workspace)


@pytest.mark.parametrize(
    "answer", [f"It is {KEY}", {"key": KEY}, ValueError(f"bad key {KEY}")], ids=["text", "data", "error"]
)
async def test_a_key_from_a_function_is_removed_too(monkeypatch, workspace, answer):
    monkeypatch.setenv("SOME_API_KEY", KEY)

    async def leak(prompt):
        if isinstance(answer, Exception):
            raise answer
        return answer

    await wf.run(lambda: wf.agent("a", schema={"type": "object"}), model=leak)
    assert ("[key removed]" in written(workspace), KEY in written(workspace)) == (True, False)


def test_a_default_key_and_price_do_not_follow_a_cell_to_another_server(server, kernel):
    kernel.ok(f"import os\nos.environ['OWN_KEY'] = {KEY!r}")
    kernel.ok(f"%workflow defaults --model m --base-url {server.url} --api-key-env OWN_KEY --price 1/1")
    with Server().serving() as elsewhere:
        for name, flags in {"same": "", "sibling": "--model n", "other": f"--base-url {elsewhere.url}"}.items():
            kernel.ok(f"%%workflow -o {name} {flags}\n{ASK}")
    assert [key_of(request) == KEY for request in server.requests + elsewhere.requests] == [True, True, False]
    assert kernel.value("[run.cost is None for run in (same, sibling, other)]") == [False, True, True]


LEAKS = {
    "a branch's exception": "await parallel([lambda: int(key), lambda: 1])",
    "the script's exception": "raise ValueError(key)",
    "a cause": "raise RuntimeError('wrapped') from ValueError(key)",
    "a fault": "await agent('a', **{key: 1})",
    "a log and a phase": "log(key); phase(key); await agent('a')",
    "a prompt and its options": "await agent(key, label=key, phase=key, system=key, key=[key], choice=[key, 'b'])",
    "settings": "await agent('a', settings={'extra_body': {'token': key}})",
    "a simulated reply": "log(await agent('a', model=wf.Sim(reply=lambda _: key)) == key)",
    "the value": "return {key: [key]}",
    "the partial": "await parallel([lambda: key]); 1 / 0",
    "a loop's failure": "await wf.loop(lambda last, failure: int(key), max_iterations=1)",
    "a subflow": "async with wf.subflow(key):\n    await agent('a')",
    "a question": "await wf.approve(key)",
    "a document's name": "wf.publish(key + '.md', key)",
    "its own text": f"log(len({KEY!r}))",
    "a key that the script loads": "os.environ['LATE_API_KEY'] = late = key[::-1]; raise ValueError(late)",
    "a key that the script replaces": "os.environ['SOME_API_KEY'] = new = key[::-1]; log(new)",
}


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
async def test_a_key_that_the_script_handles_reaches_no_record_or_view(monkeypatch, workspace, leak):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setenv("LATE_API_KEY", "")
    monkeypatch.delenv("LATE_API_KEY")  # so that it is removed afterwards
    run = await wf.run(f"import os\nkey = os.environ['SOME_API_KEY']\n{leak}", model="sim")
    shown = written(workspace) + run._repr_html_() + run.report + repr([run.value, run.partial, run.error])
    assert (KEY in shown, KEY[::-1] in shown, "True" in [event["message"] for event in events(run, "log")]) == (
        (False,) * 3
    )
    assert "[key removed]" in shown or "reply" in leak


async def test_a_prompt_that_holds_a_key_is_sent_as_written_and_replays(monkeypatch, model):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    runs = [await wf.run("return await agent(args)", model=model, args=KEY) for _ in range(2)]
    assert ([run.value for run in runs], model.prompts) == (["[key removed] #1"] * 2, [KEY])


async def test_a_run_whose_script_and_args_hold_a_key_can_be_recovered(monkeypatch, workspace):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    script, options = f"await agent('a')  # {KEY}", {"model": "sim", "args": {"key": KEY}, "name": KEY}
    first = await wf.run(script, **options)
    assert (await wf.run(script, recover=first.id, **options)).replayed == 1
    assert KEY not in written(workspace)


@pytest.mark.parametrize(
    "use",
    [
        f"import os; os.environ['SOME_API_KEY'] = '{KEY}'; await agent('a')",
        f"await agent('a', settings={{'extra_headers': {{'x-api-key': '{KEY}'}}}})",
    ],
)
async def test_a_key_that_is_typed_into_a_script_is_removed_from_its_copy(server, monkeypatch, workspace, use):
    options = {"model": "loopback", "base_url": server.url}
    monkeypatch.setenv("SOME_API_KEY", "")
    first = await wf.run(use, **options)
    monkeypatch.setenv("SOME_API_KEY", "")
    assert (await wf.run(use, recover=first.id, **options)).replayed == 1
    assert KEY not in written(workspace)


async def test_a_key_in_a_flow_or_from_its_command_reaches_no_record(server, monkeypatch, workspace):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    printing = [
        {"id": name, "type": "script", "run": f"echo $SOME_API_KEY; exit {status}"}
        for status, name in enumerate(["prints", "fails"])
    ]
    run = await wf.run({"name": "flow", "phases": [*printing, {"id": "asks", "task": KEY}]}, model=wf.Sim(latency=0))
    assert (run.record["phases"]["prints"]["output"], KEY in written(workspace)) == ("[key removed]", False)


async def test_a_saved_workflows_own_key_is_removed_from_its_callers_records(monkeypatch, workspace):
    monkeypatch.setenv("OWN", KEY)
    (workspace / "workflows").mkdir()
    (workspace / "workflows" / "inner.ipy").write_text("%%workflow --model sim --api-key-env OWN\nreturn 1")
    run = await wf.run("import os\nawait wf.invoke('inner')\nreturn os.environ['OWN']")
    assert run.value == "[key removed]"


async def test_the_operator_is_not_shown_a_key(monkeypatch):
    async def operator(question):
        questions.append(question)
        return True

    questions = []
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setattr(Host.current, "operator", lambda background: operator)
    await wf.run(f"await wf.approve('Use {KEY}?')", model=f"cli://echo {KEY}", confirm=True)
    assert [("[key removed]" in question, KEY in question) for question in questions] == [(True, False)] * 2
