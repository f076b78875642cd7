"""Times each feature from a cell, `wf.run` and the command line, small and large, and prints a Markdown table."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import server
from benchmarks.bench import Bench

SMALL = 20
DOORS = {"cell": "Cell", "run": "`wf.run`", "command": "Command line"}

_OPTIONS = {"model": "openai-chat:gpt-4o-mini", "concurrency": 64, "max_usd": 1000, "total_agents": 10**5}
_OPTIONS |= {"max_items": 10**5, "no_operator": True}
_SETUP = """import workflow_magics as wf
TEAMS = ["billing", "bugs"]
texts = [f"{{words}} order {{n}}" for n in range({size} // 2) for words in ("charged twice", "app crashes")]
"""


class Job(NamedTuple):
    large: int
    script: str  # which gives `answers`, one for each text
    capture: bool = False


JOBS = {
    "map": Job(5000, 'answers = (await wf.map(texts, "Team? {item}", choice=TEAMS)).answer.dropna()'),
    "tools": Job(
        2000,
        "def look_up(task: str) -> str:\n    return texts[0]\n"
        "answers = await parallel(agent(text, tools=[look_up]) for text in texts)",
    ),
    "subagent": Job(
        2000,
        'look_up = wf.subagent("look_up", "Looks it up.")\n'
        "answers = await parallel(agent(text, tools=[look_up]) for text in texts)",
    ),
    "capture": Job(
        2000,
        "import concurrent.futures, openai\nclient = openai.OpenAI()\n"
        "def ask(text):\n"
        '    return client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}])\n'
        "with concurrent.futures.ThreadPoolExecutor(64) as pool:\n    answers = list(pool.map(ask, texts))",
        capture=True,
    ),
    "ask": Job(2000, 'answers = [await wf.ask(text, choice=TEAMS, default="bugs") for text in texts]'),
    "remaining": Job(2000, "answers = [wf.remaining() for text in texts]"),
    "embed": Job(50_000, 'answers = await wf.embed(texts, model="openai:text-embedding-3-small")'),
    "reduce": Job(50_000, 'answers = [await wf.reduce(texts, "Sum up", tokens=4000)] * len(texts)'),
    "classify": Job(5000, 'answers = (await wf.classify(texts, "Team? {item}", choice=TEAMS)).answer.dropna()'),
    "evaluate": Job(
        2000,
        'rows = [{"text": text, "team": "bugs"} for text in texts]\n'
        'done = await wf.evaluate(rows, {"a": "Team? {text}", "b": "Who? {text}"}, gold="team", choice=TEAMS)\n'
        "answers = done.rows.answer.dropna()[::2]",
    ),
}


def _respond(body: bytes) -> bytes:
    """Embeds, or calls the tool once if there is one, or names the team that the last message is for."""
    request = json.loads(body)
    if "input" in request:
        return server.embeddings(body)
    last = request["messages"][-1]
    if "tools" in request and last["role"] != "tool":
        function = {"name": "look_up", "arguments": json.dumps({"task": last["content"]})}
        call = {"id": "call", "type": "function", "function": function}
        return server.completion(len(body) // 4, 9, "tool_calls", tool_calls=[call], content=None)
    return server.completion(len(body) // 4, 2, "stop", content="bugs" if "crashes" in last["content"] else "billing")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.doors", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"only these: {', '.join(JOBS)}")
    parser.add_argument("--small", action="store_true", help="leave out the large size")
    given = parser.parse_args()
    if unknown := set(given.jobs) - set(JOBS):
        parser.error(f"there is no job {min(unknown)}. Choose from {', '.join(JOBS)}")
    print(f"| Job | Size | {' | '.join(DOORS.values())} |\n|---|{'--:|' * (1 + len(DOORS))}")
    with tempfile.TemporaryDirectory() as scratch, server.serving(0, _respond) as url:
        bench = Bench(Path(scratch), repeats=1, shrink=1)
        for name in given.jobs or JOBS:
            job = JOBS[name]
            for size in [SMALL] if given.small else [SMALL, job.large]:
                script = f"{_SETUP.format(size=size)}{job.script}\nassert sum(a is not None for a in answers) == {size}"
                options = _OPTIONS | {"capture": True} if job.capture else _OPTIONS
                times = [bench.once(f"doors.{door}", script, options, url) for door in DOORS]
                cells = " | ".join("{first:.1f}, {again:.1f}".format_map(each) for each in times)
                print(f"| {name} | {size:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
