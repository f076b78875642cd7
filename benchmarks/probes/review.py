"""The kernel's share of `wf.review`."""

import time

import pandas

from workflow_magics.notebook.review.verdicts import Verdicts


async def verdicts(rows: int, reviewed: int) -> dict[str, float]:
    """Times opening a table, and saving and reading back the last of so many verdicts, as the widget does."""
    table = pandas.DataFrame({"text": [f"I was charged twice for order {n}. " * 8 for n in range(rows)], "answer": "a"})
    began = time.perf_counter()
    review = Verdicts(table, "gold.csv", ["a", "b"], "answer")
    opened = time.perf_counter() - began
    for place in range(reviewed):
        began = time.perf_counter()
        review.save(place, "b")
        given = review.read()
    assert len(given.texts) == reviewed
    return {"seconds": opened, "ms": (time.perf_counter() - began) * 1000}
