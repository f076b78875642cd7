"""What `%%workflow?` and its kin show."""

from workflow_magics.api import commands, reference
from workflow_magics.api.sources import prompts

_CELLS = {
    "workflow": """Run the cell as a script that fans work out to model agents.

    %%workflow --model sim --concurrency 8 -o run
    phase("review")
    notes = await parallel(agent(f"Review: {diff}") for diff in diffs)
    return await agent("Summarise: " + " ".join(note for note in notes if note))

The script is notebook Python with top-level await and return. It is given:

  await agent(prompt, **options)   One child's answer, or None if it failed. See wf.agent?
  await parallel(branches)         Their results, in order
  await pipeline(items, *stages)   Each item through the stages, with no barrier
  phase(title), log(message)       Progress
  args, wf                         The value of --args, and this package: wf.map, wf.approve, wf.invoke, ...""",
    "taskflow": """Run the cell as a flow: phases, written in JSON.

    %%taskflow --model sim -o run
    {"name": "haiku", "phases": [
      {"id": "draft", "type": "agent", "task": "Write a haiku about rain"},
      {"id": "edit", "type": "agent", "dependsOn": ["draft"], "task": "Improve: {steps.draft.output}"}
    ]}

A flag replaces the flow's own value.""",
    "agent": """Send the cell to one child as its prompt, exactly as it is written.

    %%agent --model sim -o run
    Explain what a token budget is, in one paragraph.

The answer is run.value. The child is stopped after an hour. Budget flags are refused.""",
    "fusion": """Send the cell to each member of a panel, and have a judge write one answer from theirs.

    %%fusion --member sim --member sim --judge sim -o run
    What are the risks of caching model answers?

  --member M   A model of the panel. Give two or more
  --judge M    The model that writes the synthesis. Default: --model

The synthesis is run.value. Budget flags are refused.""",
}

_EVERY_CELL = """Run it again and recorded calls replay for free: only those that changed are fresh.

T is milliseconds, or a time like 30s or 10m. A value that is exactly $name or {name} is that
notebook variable. A backslash at the end of the line continues the flags on the next."""


def of_cell(magic: str) -> str:
    refused = prompts.BUDGET_OPTIONS if magic in prompts.MAGICS else ()
    return "\n\n".join([_CELLS[magic], _EVERY_CELL, reference.as_text(without=refused)])


def of_line() -> str:
    rows = [
        ("run NAME [FLAGS]", "Run a workflow that was saved with --save. FLAGS replace its own"),
        ("defaults [--reset] [FLAGS]", "Use these flags in later cells, unless a cell gives its own. Alone, show them"),
        *((command.usage, command.summary) for command in commands.COMMANDS.values()),
    ]
    listed = "\n".join(f"%workflow {usage}\n    {summary}" for usage, summary in rows)
    return f"Commands for runs and saved workflows. See %%workflow? for the cell magic and its flags.\n\n{listed}"
