"""What each row of a map asks. The first rows are worked out before any spend, and the rest as their turn comes."""

import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from workflow_magics.attachments import Attachment
from workflow_magics.errors import Refused
from workflow_magics.identity import digest
from workflow_magics.patterns.tables.files import cells_of, files_in
from workflow_magics.patterns.tables.rows import CHECKED, Rows
from workflow_magics.patterns.tables.templates import Fields, Template
from workflow_magics.runtime.script.tracebacks import headline

Attach = Callable[[tuple[Any, ...]], Awaitable[tuple[Attachment, ...]]]


class Question(NamedTuple):
    """One row's. It has no `fields` if it is to be skipped, or if working them out raised `error`."""

    row: int
    label: Any
    fields: Fields | None
    error: Exception | None = None
    files: tuple[Any, ...] = ()

    @property
    def name(self) -> str | None:
        """What replay knows its branch by. Until its files are read it has none, and takes that of its request."""
        if self.fields is None or not all(isinstance(each, Attachment) for each in self.files):
            return None
        return digest(self.fields, *(each.file.digest for each in self.files))

    async def attached(self, attach: Attach) -> "Question":
        """Gives it with its files taken in, or else with the reason why they cannot be."""
        try:
            return self._replace(files=await attach(self.files))
        except Refused as error:
            return self._replace(fields=None, error=error)


class Questions:
    """The `size` rows that get a branch each, which are all but those that are known to be `skipped` at the start."""

    def __init__(self, rows: Rows, template: Template, files: Any = None) -> None:
        self._template = template
        cells = cells_of(rows, files)
        self._rest = map(self._question, itertools.count(), rows.labels(), template.read(rows), cells)
        self._first: deque[Question] = deque()
        self._named: dict[int, Question] = {}
        self.skipped: list[int] = []
        for question in itertools.islice(self._rest, CHECKED):
            if question.error:
                raise _refusal(question)
            if question.fields is not None:
                self._first.append(question)
            else:
                self.skipped.append(question.row)
        self.size = rows.size - len(self.skipped)

    async def attach_first(self, attach: Attach) -> None:
        """Takes in the files of the first rows. Raises `Refused`."""
        for _ in range(len(self._first)):
            question = await self._first.popleft().attached(attach)
            if question.error:
                raise _refusal(question)
            self._first.append(question)

    def names(self) -> Iterator[str | None]:
        """Reads on, and yields the name by which replay knows each row's branch."""
        for branch in range(self.size):
            question = self._named[branch] = self._first.popleft() if self._first else next(self._rest)
            yield question.name

    def take(self, branch: int) -> Question:
        """Gives the question of a branch that has been named, once."""
        return self._named.pop(branch)

    def _question(self, row: int, label: Any, values: Any, cells: dict[str, Any]) -> Question:
        try:
            if (files := files_in(cells) if cells else ()) is None:
                return Question(row, label, None)
            return Question(row, label, self._template.fields(values), None, files)
        except Exception as error:
            return Question(row, label, None, error)


def _refusal(question: Question) -> Refused:
    assert question.error
    if isinstance(question.error, Refused):
        return Refused(f"{question.error} That was in row {question.label}.")
    return Refused(f"could not make the prompt of row {question.label}: {headline(question.error)}")
