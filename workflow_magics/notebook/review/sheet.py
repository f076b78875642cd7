"""The CSV file of verdicts, which a spreadsheet may have opened and saved. All that it holds is kept as it was."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from workflow_magics.attachments.documents import text_of
from workflow_magics.attachments.formats import Damaged
from workflow_magics.errors import Refused

KEY, GOLD, ABOUT = "row_key", "gold", "gold_for"
LONGEST_CELL = 32_000  # characters. Excel cuts a longer one

_DELIMITERS = ",;\t|"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# A spreadsheet changes none of these: a small whole number, or words that are no truth value and no date.
_LEFT_ALONE = re.compile(rf"(0|[1-9]\d{{0,8}})?\Z|(?!(true|false)\s*\Z|({_MONTHS})[a-z]*\W*\d)[^\W\d_]", re.IGNORECASE)
# One that splits at semicolons or tabs would begin a cell here.
_FORMULA_WITHIN = re.compile(r"""(?<=[;\t\n])(?=['" ]*[=+@])""")


@dataclass
class Lines:
    """The file's lines as they are written, of which the one at `header` names the columns."""

    cells: list[list[str]] = field(default_factory=lambda: [[]])
    header: int = 0
    delimiter: str = ","

    def column(self, name: str) -> dict[int, str]:
        """Gives a column's cells below the header, by the numbers of their lines."""
        if (place := self.place_of(name)) is None:
            return {}
        cells = ((number, line[place : place + 1]) for number, line in enumerate(self.cells) if number > self.header)
        return {number: _unescaped("".join(cell).strip()) for number, cell in cells}

    def set(self, number: int, name: str, text: str) -> None:
        if (place := self.place_of(name)) is None:
            place = max(map(len, self.cells[self.header :]))
            _put(self.cells[self.header], place, name)
        _put(self.cells[number], place, text)

    def add(self) -> int:
        self.cells.append([])
        return len(self.cells) - 1

    def place_of(self, name: str) -> int | None:
        names = [_heading(_unescaped(each.strip())) for each in self.cells[self.header]]
        return names.index(wanted) if (wanted := _heading(name)) in names else None


class Sheet:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name, self.path = os.fspath(path), Path(path).expanduser().resolve()

    def read(self) -> Lines:
        """Raises `Refused` for a file that is not one of verdicts, which must not be written over."""
        try:
            data = self.path.read_bytes() if self.path.exists() else b""
            if not data.strip():
                return Lines()
            text = text_of(data, "verdicts.csv") or ""
            for delimiter in _DELIMITERS:
                if lines := _with_our_header(text, delimiter):
                    return lines
        except Damaged as error:
            raise Refused(f"cannot read {self.name}, which {error}.") from None
        except (OSError, csv.Error) as error:
            raise Refused(f"cannot read {self.name}: {error}.") from None
        raise Refused(
            f"found no columns {KEY} and {GOLD} in {self.name}, so it is not a file of verdicts, and is left as it is. "
            "Give the path of a new file, or put those headings back."
        )

    def write(self, lines: Lines) -> None:
        """Replaces the file whole, or not at all. The byte order mark tells Excel that it is UTF-8."""
        draft, width = self.path.with_name(f".{self.path.name}.draft"), len(lines.cells[lines.header])
        with draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            padded = (line + [""] * (width - len(line)) for line in lines.cells)
            # With every cell quoted, a spreadsheet that guesses the delimiter cannot take the apostrophe for it.
            csv.writer(file, delimiter=lines.delimiter, quoting=csv.QUOTE_ALL).writerows(padded)
            file.flush()
            os.fsync(file.fileno())
        if self.path.exists():
            draft.chmod(self.path.stat().st_mode)
        draft.replace(self.path)


def _with_our_header(text: str, delimiter: str) -> Lines | None:
    def parsed(strict: bool) -> Iterator[list[str]]:
        return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)

    for number, line in enumerate(parsed(strict=False)):
        if None not in map(Lines([line]).place_of, (KEY, GOLD)):
            # Strictly, or a quote that was left open would swallow the verdicts after it.
            return Lines(list(parsed(strict=True)), number, delimiter)
    return None


def _heading(name: str) -> str:
    """Gives what stays of a heading when a person tidies it, as from row_key to Row Key."""
    return re.sub(r"[\s_-]", "", name).casefold()


def _put(line: list[str], place: int, text: str) -> None:
    line += [""] * (place + 1 - len(line))
    line[place] = _escaped(text.strip())


def _escaped(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would take for a formula, a date or a number to tidy."""
    text = _FORMULA_WITHIN.sub("'", text)
    return text if _LEFT_ALONE.match(text) else f"'{text}"


def _unescaped(text: str) -> str:
    text = re.sub(r"""(?<=[;\t\n])'(?=['" ]*[=+@])""", "", text)
    return text[1:] if text.startswith("'") and not _LEFT_ALONE.match(text[1:]) else text
