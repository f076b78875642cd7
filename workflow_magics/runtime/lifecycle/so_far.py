"""`Run.so_far`: the results that a fan-out had when its run stopped, and their form in the journal."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workflow_magics.json_data import NotJson, result_to_json


@dataclass(frozen=True)
class FanOut:
    """A fan-out under way. `results` fills up as its branches end, and `shaped` makes of it what the script gets."""

    group: int
    kind: str
    depth: int
    results: list[Any]
    shaped: Callable[[list[Any]], Any]
    recorded: Callable[[], dict[str, Any]] | None = None  # gives a map's part of the record

    @property
    def value(self) -> Any:
        return self.shaped(self.results)

    def as_record(self) -> dict[str, Any]:
        done = sum(each is not None for each in self.results)
        record = {"group": self.group, "kind": self.kind, "done": done, "size": len(self.results)}
        with contextlib.suppress(Exception):  # a table with no JSON form must not keep its run from settling
            if self.recorded:
                return record | self.recorded()
        return record | {"results": [_json_or_none(each) for each in self.results]}


def outermost(fan_outs: dict[int, FanOut]) -> FanOut | None:
    """Gives the least deeply nested, and of those the first to begin."""
    return min(fan_outs.values(), key=lambda each: each.depth, default=None)


def from_record(record: dict[str, Any]) -> Any:
    """Gives the list or table. A map's record ends with its first row that was not reached, which `repeats`."""
    rows = record["table"]["data"] if "table" in record else record["results"]
    rows = rows + rows[-1:] * record.get("repeats", 0)
    if "table" not in record:
        return rows
    import pandas

    labels = record["table"].get("index")
    index = pandas.Index([tuple(each) if isinstance(each, list) else each for each in labels]) if labels else None
    return pandas.DataFrame(rows, index, record["table"]["columns"])


def _json_or_none(result: Any) -> Any:
    try:
        return result_to_json(result)
    except NotJson:
        return None
