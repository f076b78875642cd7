"""Flows for tests, and a model that answers them from a table."""

import asyncio
import json

import workflow_magics as wf

CENT = 0.01


class Table:
    """Answers by how the prompt's last paragraph, or the prompt, begins. A list gives its answers in turn.

    Every request costs one cent and 1,000 tokens, a failed one too. `None` is a blank answer, which fails the call.
    """

    def __init__(self, answers=None, seconds=None):
        self.answers, self.seconds, self.prompts = answers or {}, seconds or {}, []
        self.sim = wf.Sim(latency=0, input_tokens=900, output_tokens=100, price=(10, 10), reply=self)

    async def __call__(self, prompt):
        self.prompts.append(prompt)
        answer = _entry(self.answers, prompt, f"On {prompt}")
        if isinstance(answer, list):
            answer = answer.pop(0) if len(answer) > 1 else answer[0]
        await asyncio.sleep(_entry(self.seconds, prompt, 1))
        return answer

    async def run(self, *phases, flow=None, **options):
        return await wf.run(flow_of(*phases, **flow or {}), model=self.sim, **options)


def _entry(table, prompt, otherwise):
    texts = (prompt, prompt.rpartition("\n\n")[2])
    return next((value for text in texts for start, value in table.items() if text.startswith(start)), otherwise)


def flow_of(*phases, **fields):
    return {"name": "test", "phases": list(phases), **fields}


def ask(name, task=None, *after, **fields):
    """A phase whose task is its own name, unless it is given one."""
    return {"id": name, "task": task or name, **({"dependsOn": list(after)} if after else {}), **fields}


def phase(name, kind, *after, **fields):
    return {"id": name, "type": kind, **({"dependsOn": list(after)} if after else {}), **fields}


def branches(*tasks):
    return [{"task": task} for task in tasks]


def phases(run):
    return run.record["phases"]


def statuses(run):
    return {name: each["status"] for name, each in phases(run).items()}


def save(folder, name, *steps, **fields):
    (folder / "workflows").mkdir(exist_ok=True)
    (folder / "workflows" / f"{name}.json").write_text(json.dumps(flow_of(*steps, **fields)))
