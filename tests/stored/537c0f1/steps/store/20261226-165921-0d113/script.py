import datetime
import functools
import random
from decimal import Decimal
from pathlib import Path

import numpy
import pandas


def draw(*_, **__):
    return random.random()


async def draw_later(*_):
    return {"drawn": random.random()}


table = pandas.DataFrame({"n": [1, 2], "word": ["a", "b"]})
arguments = [1, 1.0, "1", [1], {"b": 1, "a": 2}, {3}, Path("a"), range(3), Decimal("1.5"), datetime.date(2026, 1, 2)]
drawn = await pipeline(arguments, lambda each: wf.step(draw, each))
drawn += [await wf.step(draw, each) for each in (table, table.n, numpy.arange(3), draw_later)]
drawn += [
    await wf.step(draw),
    await wf.step(draw),
    await wf.step(draw, named=1, key="v2"),
    await wf.step(draw_later, 1),
    await wf.step(functools.partial(draw, 2)),
    await wf.step(lambda: random.random()),
    await wf.step(Path("notes.txt").read_text),
]
wf.publish("drawn/summary.md", summary := await agent(f"Summarise {drawn}"))
log("published")
return [drawn, summary, await wf.approve("Send it?")]
