"""The rows that `wf.map` is given, and the prompt that a template makes of each."""

import numbers
import reprlib
from collections.abc import Iterator, Mapping
from string import Formatter
from typing import Any

import pandas
from pydantic import BaseModel

from workflow_magics.errors import Refused
from workflow_magics.providers.binary import binary_kind
from workflow_magics.runtime.branches.items import take
from workflow_magics.spelling import did_you_mean

# Rows that are already in memory have no cap. A generator must end somewhere.
MAX_DRAWN = 1_000_000

Fields = tuple[str, ...]


class Template:
    """A prompt with `{column}` fields. Braces work as in `str.format`, but only ever name a column."""

    def __init__(self, text: Any) -> None:
        if not isinstance(text, str):
            raise Refused(f'needs a template such as "Summarise: {{text}}" after its rows (got {reprlib.repr(text)}).')
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise Refused(f"cannot read its template: {error}. Write {{{{ and }}}} for literal braces.") from None
        self._fields = [(name, spec, conversion) for _, name, spec, conversion in self._parts if name is not None]
        self.columns = list(dict.fromkeys(name for name, _, _ in self._fields))
        if not self.columns:
            raise Refused("has no {column} in its template, so every row would ask the same. Is it an f-string?")

    def fields(self, row: dict[str, Any]) -> Fields | None:
        """Gives the text for each pair of braces. `None` if a value is missing or the prompt would be blank."""
        if any(map(_is_missing, row.values())):
            return None
        fields = tuple(_shown(name, row[name], spec, conversion) for name, spec, conversion in self._fields)
        return fields if self.prompt(fields).strip() else None

    def prompt(self, fields: Fields) -> str:
        filling = iter(fields)
        return "".join(text if name is None else text + next(filling) for text, name, _, _ in self._parts)


def read(rows: Any, names: list[str]) -> tuple["pandas.Index[Any]", Iterator[dict[str, Any]]]:
    """Gives the rows' index, and their values under these names. It reads by column, so that each keeps its type."""
    if isinstance(rows, pandas.DataFrame):
        index, columns = rows.index, [_column(rows, name) for name in names]
    elif isinstance(rows, pandas.Series):
        index, columns = rows.index, _of_items(list(rows.array), names)
    elif isinstance(rows, Mapping | set | frozenset):
        raise Refused(f"needs rows in an order (got {type(rows).__name__}). Make it a list or a DataFrame.")
    else:
        in_memory = isinstance(rows, list | tuple | pandas.Index) or getattr(rows, "ndim", 0) == 1
        items = list(rows) if in_memory else take(rows, MAX_DRAWN, "If they do end, put them in a list first.")
        index, columns = pandas.RangeIndex(len(items)), _of_items(items, names)
    return index, (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))


def _column(frame: pandas.DataFrame, name: str) -> Any:
    known = [str(column) for column in frame.columns]
    if known.count(name) > 1:
        raise Refused(f"was given {known.count(name)} columns named {name!r}. Rename all but one.")
    if name in known:
        return frame.iloc[:, known.index(name)].array
    if name in frame.index.names:
        return frame.index.get_level_values(name).array
    raise _no_column(name, known)


def _of_items(items: list[Any], names: list[str]) -> list[Any]:
    present = [item for item in items if not _is_missing(item)]
    if present and not all(isinstance(item, Mapping | BaseModel) for item in present):
        if len(names) > 1:
            raise Refused(f"was given plain values, which fill one name, such as {{item}} (got {', '.join(names)}).")
        return [items]
    records = [{} if _is_missing(item) else {str(name): value for name, value in dict(item).items()} for item in items]
    known = list({name: None for record in records for name in record})
    for name in names:
        if present and name not in known:
            raise _no_column(name, known)
    return [[record.get(name) for record in records] for name in names]


def _no_column(name: str, known: list[str]) -> Refused:
    hint = did_you_mean(name, known) or f" It has {reprlib.repr(known)}. Write {{{{ and }}}} for literal braces."
    return Refused(f"has no column {name!r} for its template.{hint}")


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and pandas.isna(value) is True


def _shown(name: str, value: Any, spec: str | None, conversion: str | None) -> str:
    if kind := binary_kind(value):
        raise Refused(
            f"cannot fill {{{name}}} with {kind}: the model would get only its repr. "
            "Decode it, or extract its text, first. Attaching it with files= is not supported yet."
        )
    # One missing value turns a column of integers into floats, which must not change the other rows' prompts.
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value).is_integer():
        value = int(float(value)) if abs(float(value)) <= 2**53 else value
    if conversion or getattr(value, "ndim", None):  # an array's printed form leaves most of it out
        value = value.tolist() if hasattr(value, "tolist") else value
    try:
        value = Formatter().convert_field(value, conversion)
        return format(value, spec) if spec else str(value)
    except (TypeError, ValueError) as error:
        raise Refused(f"cannot put {reprlib.repr(value)} of the column {name!r} in its template: {error}.") from None
