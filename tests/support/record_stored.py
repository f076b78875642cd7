"""Records the workflows in one folder of `tests/stored` with the installed release.

    python -m tests.support.record_stored tests/stored/COMMIT

A workflow that already has a store is left alone, since stored runs are never recorded again.
"""

import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.support.batches import BatchServer
from tests.support.server import PATIENCE_SECONDS, Say

# A server's address is part of what replay matches on. This port is below those that Linux and macOS hand out.
PORT = 28151
KEY = "made-up"
KEYS = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

_ADD = Say(tools=[("add", {"left": 2, "right": 3})])
_WRONG, _RIGHT = Say('{"score": "superb"}'), Say('{"score": 5}')
# What the model says in each turn, by a word that begins a line of its prompt.
CONVERSATIONS = {
    "add": [_ADD, Say("Five")],
    "draw": [Say(tools=[("draw", {})]), Say("A square")],
    "correct": [_WRONG, _RIGHT],
    "tools": [
        Say("I will work it out", tools=[*_ADD.tools, ("divide", {"left": 1, "right": 0})]),
        Say(tools=[("draw", {})]),
        Say("Five, and a square"),
    ],
    "clarify": [_ADD, _WRONG, _RIGHT],
    "schema": [_RIGHT],
    "choice": [Say('{"choice": "yes"}')],
}
_FAILING_MODELS = {"broken": 500, "locked": 401}
BATCH_LINES = 12  # that the workflow of an unfinished batch leaves with the vendors


def addresses(port=PORT):
    root = f"http://127.0.0.1:{port}"
    return {"OPENAI_BASE_URL": f"{root}/v1", "OLLAMA_BASE_URL": f"{root}/v1", "ANTHROPIC_BASE_URL": root}


def conversation_of(request):
    first_words = re.findall(r"^\w+", "\n".join(request.told), re.MULTILINE)
    return next((word for word in first_words if word in CONVERSATIONS), None)


def turn_of(request):
    """Tells how far a conversation has come, from its tool calls' ids. The wrong answer comes just before the end."""
    if "superb" in (sent := json.dumps(request.body)):
        return len(CONVERSATIONS[conversation_of(request)])
    return 1 + len(set(re.findall(r"call_(\d+)_", sent)))


class StoredServer(BatchServer):
    """The model behind the stored runs. Its ids and signatures are numbered by the turn, as in `signed-2`."""

    def __init__(self):
        super().__init__()
        self.respond, self.held_turn = self._reply, None

    def server_bind(self):
        """Waits for the port, which the tests of another checkout may be using."""
        self.server_address, deadline = ("127.0.0.1", PORT), time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return super().server_bind()
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise
            time.sleep(0.05)

    def answer(self, request):
        say, _, usage = super().answer(request)
        return say, turn_of(request), usage

    def _reply(self, request):
        if status := _FAILING_MODELS.get(request.body["model"]):
            return Say(status=status)
        if (turn := turn_of(request)) == self.held_turn:
            self.wait_until(lambda: self.held_turn is None)
            return Say(hang_up=True)
        if name := conversation_of(request):
            return replace(CONVERSATIONS[name][turn - 1], thinking=f"Thought {turn}")
        return f"On {request.told[-1]}"

    def release(self):
        with self.changed:
            self.held_turn = None
            self.changed.notify_all()

    def save_batches(self, path):
        """Writes down the batches that the vendors are still working on."""
        jobs = [
            {"id": job.id, "vendor": job.vendor, "file": job.file, "created": job.created}
            | {"lines": {name: request.body for name, request in job.requests.items()}}
            for job in self.jobs
            if job.results is None
        ]
        path.write_text(json.dumps(jobs) + "\n", encoding="utf-8")

    def load_batches(self, path):
        for saved in json.loads(path.read_text(encoding="utf-8")):
            job = self.add(saved["vendor"], KEY, list(saved["lines"].items()), saved["file"])
            job.id, job.created = saved["id"], saved["created"]


class Recording:
    """Runs the command line in one workflow's folder, with a new home and none of this machine's settings."""

    def __init__(self, folder, server, home):
        self.folder, self.server = folder, server
        [self.workflow] = folder.glob("workflow.*")
        self.environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        self.environment |= addresses() | KEYS | {"HOME": str(home)}

    def start(self, *words):
        command = [sys.executable, "-m", "workflow_magics", *words, "--store", "store"]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=subprocess.DEVNULL)

    def command(self, *words):
        assert self.start(*words).wait() == 0, words

    def start_run(self, *flags):
        return self.start("run", self.workflow.name, *flags, *["--model", "sim"] * (self.workflow.suffix == ".json"))

    def run(self, *flags):
        assert self.start_run(*flags).wait() == 0, self.folder

    def stop_run(self, when, how):
        """Starts a run, and sends it a signal once the server has seen enough."""
        process = self.start_run()
        try:
            self.server.wait_until(when)
            time.sleep(2)  # for it to take in the server's last word
        finally:
            process.send_signal(how)
            process.wait()

    def tidy(self):
        """Deletes the index, the locks and .gitignore, and takes the folder's path out of the journals."""
        for hidden in list(self.folder.glob("store/**/.*")):
            if hidden.name not in (".files", ".batches.sqlite"):
                hidden.unlink()
        for journal in self.folder.glob("store/*/journal.jsonl"):  # a coding agent's `cwd`, on which nothing matches
            journal.write_bytes(journal.read_bytes().replace(bytes(self.folder), b"/project"))


def exported(recording):
    recording.run()
    recording.command("export", "last", "exported")


def account(recording):
    recording.start_run("--total-agents", "2").wait()
    recording.run()


def coding(recording):
    """One stand-in takes the place of every coding agent's program."""
    programs = Path(recording.environment["HOME"])
    for name in ("claude", "codex", "opencode", "pi"):
        (programs / name).write_text(f"#!{sys.executable}\n{(recording.folder / 'stand_in.py').read_text()}")
        (programs / name).chmod(0o755)
    recording.environment["PATH"] = f"{programs}{os.pathsep}{os.defpath}"
    del recording.environment["OPENAI_API_KEY"]  # so that Anthropic's models are metered, and the others are not
    subprocess.run(["git", "init", "--quiet", "shop"], cwd=recording.folder, env=recording.environment, check=True)
    exported(recording)
    shutil.rmtree(recording.folder / "shop" / ".git")


def kept_turns(recording):
    """A limit ends each child after its first turn, a crash ends it in its third, and the last run finishes it."""
    server = recording.server
    recording.start_run("--turns", "1").wait()
    children, server.held_turn = len(server.requests), 3
    recording.stop_run(lambda: server.in_flight == children, signal.SIGKILL)
    server.release()
    recording.run()


def _leave_batches(recording, how):
    """Leaves batches with both vendors, in which some lines are a call's first turn and others follow a kept one."""
    recording.start_run("--turns", "1", "--args", '{"begin": true}').wait()
    server = recording.server
    server.paused, ended = True, len(server.jobs)
    if how == signal.SIGKILL:
        server.at["created"] = server.hold
    recording.stop_run(lambda: sum(server.sizes[ended:]) == BATCH_LINES, how)


def batches_submitted(recording):
    _leave_batches(recording, signal.SIGINT)
    recording.server.save_batches(recording.folder / "vendors.json")


def batches_unconfirmed(recording):
    """The process dies before it learns the ids of its batches."""
    _leave_batches(recording, signal.SIGKILL)
    recording.server.save_batches(recording.folder / "vendors.json")


def batches_collected(recording):
    """The batches have finished by the time that they are cancelled, and no run reads their results."""
    _leave_batches(recording, signal.SIGINT)
    recording.server.done_when_cancelled = max(recording.server.sizes)
    recording.command("cancel", "last")


# How a folder is recorded, if that takes more than one whole run.
RECIPES = {
    "account": account,
    "batches-collected": batches_collected,
    "batches-submitted": batches_submitted,
    "batches-unconfirmed": batches_unconfirmed,
    "chats": exported,
    "coding": coding,
    "fallbacks": exported,
    "files": exported,
    "kept-turns": kept_turns,
    "kept-turns-agent": kept_turns,
    "kept-turns-metered": kept_turns,
}


def record(folder):
    with StoredServer().serving() as server, tempfile.TemporaryDirectory() as home:
        recording = Recording(folder.resolve(), server, home)
        RECIPES.get(folder.name, Recording.run)(recording)
        recording.tidy()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it, as would our runs
    for each in sorted(Path(sys.argv[1]).iterdir()):
        if not (each / "store").exists():
            record(each)
