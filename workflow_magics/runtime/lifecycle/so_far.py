"""`Run.so_far`: the results that a fan-out had when its run stopped, and their form in the journal."""

import contextlib
import json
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

    @property
    def value(self) -> Any:
        return self.shaped(self.results)

    def as_record(self) -> dict[str, Any]:
        done = sum(each is not None for each in self.results)
        record = {"group": self.group, "kind": self.kind, "done": done, "size": len(self.results)}
        with contextlib.suppress(Exception):  # a table with no JSON form must not keep its run from settling
            if not isinstance(value := self.value, list):
                if not hasattr(value, "index"):  # polars and Arrow, whose rows are kept as a list
                    return record | {"results": result_to_json(value)}
                table = value.to_json(orient="split", date_format="iso", double_precision=15, default_handler=str)
                return record | {"table": json.loads(table)}
        return record | {"results": [_json_or_none(each) for each in self.results]}


def outermost(fan_outs: dict[int, FanOut]) -> FanOut | None:
    """Gives the least deeply nested, and of those the first to begin."""
    return min(fan_outs.values(), key=lambda each: each.depth, default=None)


def from_record(record: dict[str, Any]) -> Any:
    if "table" not in record:
        return record["results"]
    import pandas

    table = record["table"]
    index = pandas.Index([tuple(label) if isinstance(label, list) else label for label in table["index"]])
    return pandas.DataFrame(table["data"], index, table["columns"])


def _json_or_none(result: Any) -> Any:
    try:
        return result_to_json(result)
    except NotJson:
        return None
