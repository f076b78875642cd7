"""The prompt that a template, or a function, makes of each row."""

import inspect
import itertools
import numbers
import reprlib
from collections.abc import Callable, Iterator
from string import Formatter
from typing import Any, Protocol

from workflow_magics.attachments.binary import binary_kind
from workflow_magics.errors import Refused
from workflow_magics.identity import function_name
from workflow_magics.identity.source import definition
from workflow_magics.patterns.tables.rows import Rows, is_missing
from workflow_magics.runtime.branches.items import arity

Fields = tuple[str, ...]  # what sets one row's prompt apart, and so names its branch for replay


class Template(Protocol):
    site: str  # stands for the place in the script, in the kind of its calls

    def read(self, rows: Rows) -> Iterator[Any]:
        """Gives what `fields` needs of each row."""

    def fields(self, row: Any) -> Fields | None:
        """Gives `None` for a row that is to be skipped. Raises for one that it cannot make a prompt of."""

    def prompt(self, fields: Fields) -> str: ...


def template_of(given: Any, *, with_files: bool) -> Template:
    if isinstance(given, str):
        return _Text(given, with_files)
    if not callable(given):
        raise Refused(
            'needs a template such as "Summarise: {text}", or a function of the row, after its rows '
            f"(got {reprlib.repr(given)})."
        )
    return _Function(given)


class _Text(Template):
    """A prompt with `{column}` fields. Braces work as in `str.format`, but only ever name a column."""

    def __init__(self, text: str, with_files: bool) -> None:
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise Refused(f"cannot read its template: {error}. Write {{{{ and }}}} for literal braces.") from None
        self._fields = [(name, spec, conversion) for _, name, spec, conversion in self._parts if name is not None]
        self._columns, self.site = list(dict.fromkeys(name for name, _, _ in self._fields)), text
        if not (self._columns or with_files):
            raise Refused("has no {column} in its template, so every row would ask the same. Is it an f-string?")

    def read(self, rows: Rows) -> Iterator[Any]:
        return rows.values(self._columns) if self._columns else itertools.repeat({}, rows.size)

    def fields(self, row: dict[str, Any]) -> Fields | None:
        """Gives the text for each pair of braces. `None` if a value is missing or the prompt would be blank."""
        if any(map(is_missing, row.values())):
            return None
        fields = tuple(_shown(name, row[name], spec, conversion) for name, spec, conversion in self._fields)
        return fields if self.prompt(fields).strip() else None

    def prompt(self, fields: Fields) -> str:
        filling = iter(fields)
        return "".join(text if name is None else text + next(filling) for text, name, _, _ in self._parts)


class _Function(Template):
    """A function from a row to its prompt, or to `None` for a row to skip."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        if inspect.iscoroutinefunction(function) or arity(function, 1) is None:
            raise Refused(f"needs a plain function of one row as its template, which {function_name(function)} is not.")
        self._function, code = function, getattr(function, "__code__", None)
        self.site = (code and definition(code.co_filename, code)) or function_name(function)

    def read(self, rows: Rows) -> Iterator[Any]:
        return rows.whole()

    def fields(self, row: Any) -> Fields | None:
        if row is None or (prompt := self._function(row)) is None:
            return None
        if inspect.iscoroutine(prompt):
            prompt.close()
            raise Refused("makes the calls itself. Have its function return the prompt, and not agent(prompt).")
        if not isinstance(prompt, str):
            raise Refused(f"needs text, or None to skip the row, from its function (got {reprlib.repr(prompt)}).")
        return (prompt,) if prompt.strip() else None

    def prompt(self, fields: Fields) -> str:
        return fields[0]


def _shown(name: str, value: Any, spec: str | None, conversion: str | None) -> str:
    if kind := binary_kind(value):
        raise Refused(
            f"cannot fill {{{name}}} with {kind}: the model would get only its repr. "
            f'Take it out of the template, and attach it with files="{name}".'
        )
    if not spec and all(getattr(type(value), each) is getattr(object, each) for each in ("__repr__", "__str__")):
        raise Refused(
            f"cannot fill {{{name}}} with an object of type {type(value).__name__}: the model would get only its "
            "address. Give it a __str__, or make the template a function of the row."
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
