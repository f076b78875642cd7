"""Ties a verdict to its row by what the row holds, so that no order, answer or edit of the file can move it."""

import functools
from collections import defaultdict
from collections.abc import Iterable

from workflow_magics.identity import digest


class Keys:
    """A key has a digest of each of a row's cells. So it still fits once the table has gained columns, or lost some."""

    def __init__(self, rows: Iterable[dict[str, str]]) -> None:
        self._marks = [tuple(f"k{digest(name, text)[:12]}" for name, text in row.items()) for row in rows]
        self._column_of = {mark: column for marks in self._marks for column, mark in enumerate(marks)}
        firsts: dict[tuple[str, ...], int] = {}
        self.firsts = [firsts.setdefault(marks, place) for place, marks in enumerate(self._marks)]  # of equal rows
        self._rows_by = functools.cache(self._index)
        self.row_with = functools.cache(self._row_with)  # the whole file is read at each verdict

    def of(self, place: int, earlier: str) -> str:
        """Gives a row's key, or its `earlier` one if that says more. A shorter key would fit other rows too."""
        return max("-".join(self._marks[place]), earlier, key=len)

    def _row_with(self, key: str) -> int | None:
        """Gives the place of the one row that agrees with a key in all the cells of whichever has fewer."""
        marks = set(key.lower().split("-"))
        shared = sorted(marks & self._column_of.keys(), key=self._column_of.__getitem__)
        if not shared or len(shared) < min(len(marks), len(self._marks[0])):
            return None
        places = self._rows_by(tuple(map(self._column_of.__getitem__, shared))).get(tuple(shared), ())
        return next(iter(places)) if len(places) == 1 else None

    def _index(self, columns: tuple[int, ...]) -> dict[tuple[str, ...], set[int]]:
        rows = defaultdict(set)
        for first, marks in zip(self.firsts, self._marks, strict=True):
            rows[tuple(marks[column] for column in columns)].add(first)
        return rows
