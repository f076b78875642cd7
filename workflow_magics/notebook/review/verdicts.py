"""A table under review, and the right answer that a person has given each row. The file is their only home."""

import json
import os
import reprlib
from typing import Any, NamedTuple

from workflow_magics.answers.base import Mismatch
from workflow_magics.answers.choices import offered, spelling
from workflow_magics.answers.contracts import contract_for
from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, encodable, result_to_json
from workflow_magics.notebook.review.keys import Keys
from workflow_magics.notebook.review.sheet import ABOUT, GOLD, KEY, LONGEST_CELL, Lines, Sheet
from workflow_magics.patterns.tables.answers import Ending, column_of
from workflow_magics.patterns.tables.rows import as_python, is_blank, rows_of, without_needless_point
from workflow_magics.runtime.specs import call_options
from workflow_magics.spelling import counted
from workflow_magics.values.text import NoText, to_text
from workflow_magics.views import text

_NOT_OF_THE_ROW = {GOLD, KEY, ABOUT, *(f"call_{name}" for name in Ending._fields)}
_QUOTED = 1000  # characters of a cell that are copied into the file, for a person to know the row by


class Given(NamedTuple):
    texts: dict[int, str]  # by the place of the first of equal rows
    note: str  # about the verdicts that fit no row


class Verdicts:
    """Each `Refused` continues a sentence that begins "wf.review()"."""

    def __init__(self, table: Any, path: Any, choice: Any, column: str) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path).lower().endswith(".csv"):
            raise Refused(
                f'needs the path of a CSV file for its verdicts, such as "gold.csv" (got {reprlib.repr(path)}).'
            )
        self.sheet, self._rows = Sheet(path), rows_of(table)
        self.column = self._rows.column(column, "the answers to check, which column= names")
        options = call_options.parse({"choice": choice}).choice
        self._contract, self.choices = contract_for(None, options), [spelling(offered(each)) for each in options or ()]
        own = [name for name in self._rows.columns() if name != self.column and name not in _NOT_OF_THE_ROW]
        if not own:
            raise Refused("was given only answers. Put them beside their rows, as in rows.assign(**answers).")
        self._records = list(self._rows.values(self._rows.columns()))
        self.labels = list(self._rows.labels())
        self.cells = [{name: _text(name, record[name]) for name in own} for record in self._records]
        answers = [self._answer(record[self.column]) for record in self._records]
        self.answers = ["" if each is None else text.whole(each).replace("\r\n", "\n").strip() for each in answers]
        self._is_json = not any(isinstance(each, str) for each in answers) and any(self.answers)
        self._keys = Keys(self.cells)
        self.distinct = list(dict.fromkeys(self._keys.firsts))
        self._table = table.copy(deep=False) if self._rows.index is not None else table

    def read(self) -> Given:
        lines, texts, strays = self._lines(), dict[int, str](), 0
        places = self._places(lines)
        for number, written in lines.column(GOLD).items():
            if not written:
                continue
            if (place := places[number]) is None:
                strays += 1
                continue
            where = f"row {number + 1} of {self.sheet.name}"
            try:
                verdict = self._checked(written)
            except Mismatch as error:
                raise Refused(f"found {reprlib.repr(written)} as the gold of {where}, but {error}.") from None
            if texts.setdefault(place, verdict) != verdict:
                raise Refused(f"found that {where} contradicts an earlier verdict on the same row. Delete one of them.")
        note = f"The file also keeps {counted(strays, 'verdict')} on rows that have changed or are not in this table."
        return Given(texts, note if strays else "")

    def save(self, place: int, verdict: str) -> None:
        """Writes a row's verdict, or takes it back if it is empty. Raises `Mismatch`, `Refused` or `OSError`."""
        from filelock import FileLock

        verdict, path = verdict and self._checked(verdict), self.sheet.path
        if len(verdict) > LONGEST_CELL:
            raise Mismatch(f"a spreadsheet's cell holds {LONGEST_CELL:,} characters at most")
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=5):  # another kernel may have the same file
            lines = self._lines()
            numbers = [number for number, its in self._places(lines).items() if its == place]
            for number in numbers or [lines.add()]:
                self._fill(lines, number, place, verdict)
            self.sheet.write(lines)

    def is_accepted(self, place: int, verdict: str) -> bool:
        """Whether a verdict is the row's answer, however that is spelt."""
        try:
            return verdict == self.answers[place] or verdict == self._checked(self.answers[place])
        except Mismatch:
            return False

    def table(self) -> Any:
        """Gives the table with its `gold`. A row that has no verdict keeps any that it had."""
        texts = self.read().texts
        gold = [
            self._value(texts[first]) if first in texts else as_python(record.get(GOLD))
            for first, record in zip(self._keys.firsts, self._records, strict=True)
        ]
        if self._rows.library != "pandas":
            import narwhals

            table = narwhals.from_native(self._table, eager_only=True)
            plain = [result_to_json(offered(each)) for each in gold]
            return table.with_columns(column_of(GOLD, plain, self._rows.library)).to_native()
        if hasattr(self._table, "assign"):
            return self._table.assign(**{GOLD: column_of(GOLD, gold, "pandas").set_axis(self._rows.index)})
        return [record | {GOLD: each} for record, each in zip(self._records, gold, strict=True)]

    def _lines(self) -> Lines:
        lines = self.sheet.read()
        about = lines.column(ABOUT)
        given = {about.get(number, "") for number, verdict in lines.column(GOLD).items() if verdict}
        if others := given - {"", self.column.strip()}:
            raise Refused(
                f"found that {self.sheet.name} has verdicts on the column {min(others)!r}, not {self.column!r}. "
                "Give another path, or rename your column if it answers the same question."
            )
        return lines

    def _places(self, lines: Lines) -> dict[int, int | None]:
        """Gives the place of the row that each line is about."""
        return {number: self._keys.row_with(key) for number, key in lines.column(KEY).items()}

    def _fill(self, lines: Lines, number: int, place: int, verdict: str) -> None:
        for name, cell in (self.cells[place] | {self.column: self.answers[place]}).items():
            lines.set(number, name, text.block(cell, _QUOTED))
        lines.set(number, GOLD, verdict)
        lines.set(number, ABOUT, self.column)
        lines.set(number, KEY, self._keys.of(place, lines.column(KEY).get(number, "")))

    def _answer(self, cell: Any) -> Any:
        if is_blank(cell):
            return None
        try:
            return encodable(result_to_json(without_needless_point(as_python(offered(cell)))))
        except NotJson:
            return _text(self.column, cell)

    def _checked(self, verdict: str) -> str:
        """Gives a verdict's one spelling. Raises `Mismatch` if it is not of the answers' kind."""
        return text.whole(offered(self._value(verdict.strip())))

    def _value(self, verdict: str) -> Any:
        if self.choices:
            return self._contract.value(self._contract.read(verdict))
        if not self._is_json:
            return verdict
        try:
            return json.loads(verdict.lower() if verdict.isalpha() else verdict)
        except ValueError:
            example = text.line(next(filter(None, self.answers)), 40)
            raise Mismatch(f"the answer must be written like the others, such as {example}") from None


def _text(name: str, cell: Any) -> str:
    try:
        return "" if is_blank(cell) else to_text(without_needless_point(as_python(cell))).replace("\r\n", "\n").strip()
    except NoText as error:
        raise Refused(f"cannot show the column {name!r}, which has {error}, or leave that column out.") from None
