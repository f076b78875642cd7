"""What each row of a map asks. The first rows are worked out before any spend, and the rest as their turn comes."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest
from workflow_magics.patterns.tables.rows import CHECKED, Rows
from workflow_magics.patterns.tables.templates import Fields, Template
from workflow_magics.runtime.script.tracebacks import headline


class Question(NamedTuple):
    """One row's. It has no `fields` if it is to be skipped, or if working them out raised `error`."""

    row: int
    label: Any
    fields: Fields | None
    error: Exception | None = None


class Questions:
    """The `size` rows that get a branch each, which are all but those that are known to be `skipped` at the start."""

    def __init__(self, rows: Rows, template: Template) -> None:
        self._template = template
        self._rest = map(self._question, itertools.count(), rows.labels(), template.read(rows))
        self._first: deque[Question] = deque()
        self._named: dict[int, Question] = {}
        self.skipped: list[int] = []
        for question in itertools.islice(self._rest, CHECKED):
            if question.error:
                raise _refusal(question)
            if question.fields:
                self._first.append(question)
            else:
                self.skipped.append(question.row)
        self.size = rows.size - len(self.skipped)

    def names(self) -> Iterator[str | None]:
        """Reads on, and yields the name by which replay knows each row's branch."""
        for branch in range(self.size):
            question = self._named[branch] = self._first.popleft() if self._first else next(self._rest)
            yield (question.fields and digest(question.fields)) or None

    def take(self, branch: int) -> Question:
        """Gives the question of a branch that has been named, once."""
        return self._named.pop(branch)

    def _question(self, row: int, label: Any, values: Any) -> Question:
        try:
            return Question(row, label, self._template.fields(values))
        except Exception as error:
            return Question(row, label, None, error)


def _refusal(question: Question) -> Refused:
    assert question.error
    if isinstance(question.error, Refused):
        return Refused(f"{question.error} That was in row {question.label}.")
    return Refused(f"could not make the prompt of row {question.label}: {headline(question.error)}")
