"""A call is named by what sets it apart from its siblings."""

import pytest

import workflow_magics as wf
from workflow_magics.analysis.names import call_names

CLERK = "You are a clerk at a help desk. Read the ticket with care.\n"
ROWS = ["I cannot log in since Monday", "My invoice is wrong again"]
EACH = "await parallel(agent({}) for n, row in enumerate(ROWS))"
NAMED = {
    EACH.format("CLERK + row + '\\nAnswer in a word.'"): ["…" + row for row in ROWS],
    EACH.format("f'Review change {n + 10}'"): ["Review change 10", "Review change 11"],
    EACH.format("f'{CLERK}It is in file {n}.'"): ["…It is in file 0", "…It is in file 1"],
    EACH.format("f'Title: {n}\\n{CLERK}{row}'"): [f"Title: {n}\n{row}" for n, row in enumerate(ROWS)],
    EACH.format("CLERK + row, label=row[:4]"): ["I ca", "My i"],
    EACH.format("CLERK + row, label='sort'"): ["sort: " + row for row in ROWS],
    EACH.format("'Write a haiku'"): ["[0] Write a haiku", "[1] Write a haiku"],
    "await wf.map(ROWS, CLERK + '{item}');": [f"row {n}: {row}" for n, row in enumerate(ROWS)],
    "for row in ROWS: await agent(CLERK + row)": ["…" + row for row in ROWS],
    "await parallel([agent('Plan the trip'), agent('Pack the bags')])": ["Plan the trip", "Pack the bags"],
    "await pipeline(ROWS, lambda row: agent(CLERK + row), lambda _, row: agent('Now write a reply to: ' + row))": [
        lead + row for lead in ("You are a…", "Now write a reply to: ") for row in ROWS
    ],
    "await pipeline(ROWS, lambda row: agent(f'{CLERK}Sort it: {row}'), lambda _, r: agent(f'{CLERK}Reply: {r}'))": [
        lead + row for lead in ("Sort it:…", "Reply:…") for row in ROWS
    ],
}


@pytest.mark.parametrize(("script", "expected"), NAMED.items())
async def test_the_name_leaves_out_what_siblings_share(script, expected):
    run = await wf.run(f"CLERK, ROWS = args\n{script}", args=[CLERK, ROWS], model=wf.Sim(latency=1))
    assert list(call_names(run.calls).values()) == expected
    assert list(call_names(run.calls[-1:], among=run.calls).values()) == expected[-1:]
