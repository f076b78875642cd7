"""Records the workflows in one folder of `tests/stored` with the installed release.

    python -m tests.support.record_stored tests/stored/COMMIT

A workflow that already has a store is left alone, since stored runs are never recorded again.
"""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.server import Say, Server

PORT = 48151  # a server's address is part of what replay matches on
ADDRESSES = {
    "OPENAI_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
    "OLLAMA_BASE_URL": f"http://127.0.0.1:{PORT}/v1",
    "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{PORT}",
}
# The flags of the runs that come before the whole one.
EARLIER_RUNS = {
    "stopped": [
        ["--dry-run"],
        ["--max-usd", "0.03", "--account", "team"],
        ["--args", '{"at": 6, "end": "cancel"}'],
        ["--args", '{"at": 10, "end": "fault"}'],
        ["--args", '{"at": 14, "end": "kill"}'],
    ],
    "tools": [[]],
}


def respond(request, throttled):
    """The prompt says what to send: `text`, `schema`, `choice`, `throttled` or `tool NAME`."""
    kind, _, tool = request.prompt.partition(" ")
    if kind == "tool" and len(request.told) == 1:
        return Say(tools=[(tool, {"path": "notes.txt"} if tool == "read" else {"left": 2, "right": 3})])
    if kind == "throttled" and request.path not in throttled:
        throttled.add(request.path)
        return Say(status=429, headers={"retry-after-ms": 1})
    if kind == "choice":
        return '{"choice": "yes"}'
    return '{"score": 5}' if kind == "schema" or "final_result" in request.tools else f"On {request.told[-1]}"


def record(folder):
    [workflow] = folder.glob("workflow.*")
    command = [sys.executable, "-m", "workflow_magics", "run", workflow.name, "--store", "store"]
    command += ["--model", "sim"] * (workflow.suffix == ".json")
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= ADDRESSES | {"OPENAI_API_KEY": "made-up", "ANTHROPIC_API_KEY": "made-up"}
    for flags in EARLIER_RUNS.get(folder.name, []):
        subprocess.run([*command, *flags], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
    for hidden in folder.glob("store/**/.*"):  # the index, the locks and .gitignore
        hidden.unlink()


if __name__ == "__main__":
    with Server(PORT).serving() as server:
        throttled = set()
        server.respond = lambda request: respond(request, throttled)
        for each in sorted(Path(sys.argv[1]).iterdir()):
            if not (each / "store").exists():
                record(each)
