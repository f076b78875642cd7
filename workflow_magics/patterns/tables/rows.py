"""The rows that `wf.map` is given. They are read a chunk at a time, and by column, so that each keeps its type."""

import itertools
import math
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from workflow_magics.errors import Refused
from workflow_magics.runtime.branches.items import take
from workflow_magics.spelling import did_you_mean

# Rows that are already in memory have no cap. A generator must end somewhere.
MAX_DRAWN = 1_000_000
CHECKED = 10_000  # rows that are read before the first request, so that a mistake in them costs nothing
_CHUNK = 1024


class Row(dict[str, Any]):
    """A table's row as a template function gets it. `row.text` is `row["text"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(self._absent(name))
        return self[name]

    def __missing__(self, name: str) -> Any:
        raise KeyError(self._absent(name))

    def _absent(self, name: str) -> str:
        return f"there is no column {name!r}.{did_you_mean(str(name), self)}"


class Rows:
    """`index` is a pandas table's own. `library` is "polars" or "pyarrow" if the answers are to be in one of those."""

    def __init__(self, size: int, index: Any = None, library: str = "pandas") -> None:
        self.size, self.index, self.library = size, index, library

    def labels(self) -> Iterable[Any]:
        return range(self.size) if self.index is None else _in_chunks(self.index)

    def values(self, names: list[str]) -> Iterator[dict[str, Any]]:
        """Gives each row's values under these names. Raises `Refused` at once for a name that is not a column."""
        raise NotImplementedError

    def whole(self) -> Iterator[Any]:
        """Gives each row as a template function gets it."""
        raise NotImplementedError


class _Table(Rows):
    def __init__(self, columns: list[tuple[str, Any]], size: int, index: Any = None, library: str = "pandas") -> None:
        super().__init__(size, index, library)
        self._columns = columns
        self._levels = [] if index is None else [name for name in index.names if isinstance(name, str)]

    def values(self, names: list[str]) -> Iterator[dict[str, Any]]:
        columns = [_in_chunks(self._column(name)) for name in names]
        return (dict(zip(names, values, strict=True)) for _, *values in zip(range(self.size), *columns, strict=True))

    def whole(self) -> Iterator[Any]:
        rows = self.values(list(dict.fromkeys([*(name for name, _ in self._columns), *self._levels])))
        return (Row({name: _plain(value) for name, value in row.items()}) for row in rows)

    def _column(self, name: str) -> Any:
        found = [column for known, column in self._columns if known == name]
        if len(found) > 1:
            raise Refused(f"was given {len(found)} columns named {name!r}. Rename all but one.")
        if not found and name not in self._levels:
            raise NoColumn(name, [known for known, _ in self._columns])
        return found[0] if found else self.index.get_level_values(name).array


class _Items(Rows):
    """Plain values, or records such as dicts. The first rows decide which."""

    def __init__(self, items: Any, index: Any = None, library: str = "pandas") -> None:
        super().__init__(len(items), index, library)
        self._items = items

    def values(self, names: list[str]) -> Iterator[dict[str, Any]]:
        present = (item for item in _in_chunks(self._items) if not is_missing(item))
        first = list(itertools.islice(present, CHECKED))
        if not all(map(_is_record, first)):
            if len(names) > 1:
                listed = ", ".join(names)
                raise Refused(f"was given plain values, which fill one name, such as {{item}} (got {listed}).")
            return ({names[0]: item} for item in _in_chunks(self._items))
        for name in names:
            if first and not any(name in record for record in self._records()):
                raise NoColumn(name, list({known: None for item in first for known in _fields(item)}))
        return ({name: record.get(name) for name in names} for record in self._records())

    def whole(self) -> Iterator[Any]:
        return map(_plain, _in_chunks(self._items))

    def _records(self) -> Iterator[dict[str, Any]]:
        return (_fields(item) if _is_record(item) else {} for item in _in_chunks(self._items))


class _Listed:
    """A polars or Arrow column whose slices are lists of Python values."""

    def __init__(self, series: Any) -> None:
        self._series = series

    def __len__(self) -> int:
        return len(self._series)

    def __getitem__(self, rows: slice) -> Any:
        import narwhals

        part = self._series[rows]
        if part.dtype == narwhals.Float32:  # or 0.1 would be asked about as 0.10000000149011612
            part = part.cast(narwhals.String).cast(narwhals.Float64)
        return part.to_list()


def rows_of(given: Any) -> Rows:
    pandas = sys.modules.get("pandas")  # a value can only be one of its own if it is already imported
    if pandas and isinstance(given, pandas.DataFrame | pandas.Series):
        given = given.copy(deep=False)  # which a later edit of the original leaves alone
        if given.ndim == 1:
            return _Items(given.array, given.index)
        return _Table([(str(name), column.array) for name, column in given.items()], len(given), given.index)
    if library := next((name for name in ("polars", "pyarrow") if _comes_from(given, name)), None):
        return _through_narwhals(given, library)
    if isinstance(given, Mapping | set | frozenset):
        raise Refused(f"needs rows in an order (got {type(given).__name__}). Make it a list or a DataFrame.")
    if isinstance(given, list | tuple | range):
        return _Items(given[:])
    if getattr(given, "ndim", 0) == 1 and hasattr(given, "take"):  # NumPy's and pandas' arrays
        return _Items(given)
    return _Items(take(given, MAX_DRAWN, "If they do end, put them in a list first."))


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return False
    if pandas := sys.modules.get("pandas"):
        return pandas.isna(value) is True
    return value is None or (isinstance(value, float) and math.isnan(value))


def _comes_from(value: Any, library: str) -> bool:
    return any(kind.__module__.partition(".")[0] == library for kind in type(value).__mro__)


def _through_narwhals(given: Any, library: str) -> Rows:
    import narwhals

    if library == "pyarrow":  # narwhals knows only the chunked forms
        arrow = sys.modules[library]
        given = arrow.table(given) if isinstance(given, arrow.RecordBatch) else given
        given = arrow.chunked_array([given]) if isinstance(given, arrow.Array) else given
    try:
        table = narwhals.from_native(given, eager_only=True, allow_series=True)
    except (TypeError, ValueError):
        raise Refused(
            f"needs a table in memory, whose columns have different names (got {type(given).__name__}). "
            "For a lazy one, call .collect() first."
        ) from None
    if isinstance(table, narwhals.Series):
        return _Items(_Listed(table), library=library)
    return _Table([(name, _Listed(table[name])) for name in table.columns], len(table), library=library)


def _in_chunks(column: Sequence[Any] | _Listed) -> Iterator[Any]:
    for start in range(0, len(column), _CHUNK):
        yield from column[start : start + _CHUNK]


def _is_record(item: Any) -> bool:
    return isinstance(item, Mapping | BaseModel)


def _fields(record: Any) -> dict[str, Any]:
    return {str(name): value for name, value in dict(record).items()}


def _plain(value: Any) -> Any:
    """Gives `None` for any missing value and Python's number for NumPy's, so that every kind of table reads alike."""
    if is_missing(value):
        return None
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.number | numpy.bool_):
        return float(str(value)) if isinstance(value, numpy.floating) else value.item()
    return value


class NoColumn(Refused):
    def __init__(self, name: str, known: list[str]) -> None:
        self.name, self.known = name, known
        hint = did_you_mean(name, known) or f" It has {reprlib.repr(known)}. Write {{{{ and }}}} for literal braces."
        super().__init__(f"has no column {name!r} for its template.{hint}")
