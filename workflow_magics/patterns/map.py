"""`wf.map`: one call for each row of a table, and a table of answers that lines up with it."""

import importlib.util
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest
from workflow_magics.providers.contracts import contract_for
from workflow_magics.records.call import Call
from workflow_magics.runtime import call_options
from workflow_magics.runtime.branches.context import observed
from workflow_magics.runtime.branches.items import width
from workflow_magics.runtime.calls import agent
from workflow_magics.runtime.group import WINDOW, ArgumentCheck, Group
from workflow_magics.runtime.progress import log
from workflow_magics.spelling import counted

if TYPE_CHECKING:
    import pandas

MISSING = "missing-value"
CALL_COLUMNS = ("call_status", "call_cause", "call_model")


async def map(
    rows: Any = None, template: Any = None, *, concurrency: int | None = None, **options: Any
) -> "pandas.DataFrame":
    """Fill `template` from each row of a DataFrame, Series or list, and ask it. `options` are those of `agent()`.

    Gives a DataFrame of the same length, order and index: `answer`, or one column for each field of the schema,
    then `call_status`, `call_cause` and `call_model`. A row with a missing value is skipped.
    """
    async with ArgumentCheck("wf.map()") as parent:
        if not importlib.util.find_spec("pandas"):
            raise Refused("gives a DataFrame, so it needs pandas: pip install pandas")
        from workflow_magics.patterns import table

        at_once, names = width(concurrency), _answer_fields(options)
        parsed = table.Template(template)
        index, values = table.read(rows, parsed.columns)
        filled = [parsed.fields(row) for row in values]

    asked = [(row, fields) for row, fields in enumerate(filled) if fields]
    if missing := len(filled) - len(asked):
        log(f"wf.map(): skipped {counted(missing, 'row')} with a missing value")
    labels, label = index.tolist(), options.pop("label", None) or "row"
    answers: list[Any] = [None] * len(filled)
    calls: list[Call | None] = [None] * len(filled)

    async def ask(branch: int) -> Any:
        row, fields = asked[branch]
        with observed() as made:
            try:
                answers[row] = await agent(parsed.prompt(fields), label=f"{label} {labels[row]}", **options)
            finally:
                calls[row] = made[-1] if made else None
        return answers[row]

    def answer_table(_: list[Any]) -> "pandas.DataFrame":
        status = "cancelled" if parent.run.aborted else "skipped" if group.has_ended else "queued"
        unmade = (status, "budget" if status == "skipped" else None, None)
        endings = [(_ending(call, answer) if call else unmade) if fields else ("skipped", MISSING, None)
                   for fields, call, answer in zip(filled, calls, answers, strict=True)]  # fmt: skip
        return _frame(index, names, answers, endings)

    items = (digest(fields) for _, fields in asked)
    group = Group(parent, "map", len(asked), ask, at_once, items, WINDOW, site=template)
    frame = parent.run.partial = answer_table(await group.run(so_far=answer_table))
    return frame


def _answer_fields(options: dict[str, Any]) -> list[str]:
    """Gives the schema's field names, if any. It also checks the options, since there may be no row to do it."""
    parsed = call_options.parse(options)
    schema = contract_for(parsed.shape, parsed.choice).schema
    if parsed.shape is None or schema is None:
        return []
    names = list(getattr(parsed.shape, "model_fields", None) or schema.get("properties", ()))
    if taken := [name for name in names if name in CALL_COLUMNS]:
        raise Refused(f"has a column {taken[0]} of its own. Rename that field of the schema.")
    return names


def _ending(call: Call, answer: Any) -> tuple[str, str | None, str | None]:
    if call.status == "completed" and answer is None:  # the schema's own validator raised
        return "failed", "invalid-output", call.model
    return call.status, call.cause, call.model


def _frame(index: Any, names: list[str], answers: list[Any], endings: list[tuple[Any, ...]]) -> "pandas.DataFrame":
    import pandas

    data = [answer.model_dump(mode="json") if isinstance(answer, BaseModel) else answer for answer in answers]
    columns = {name: [(each or {}).get(name) for each in data] for name in names} or {"answer": data}
    columns |= {name: [ending[place] for ending in endings] for place, name in enumerate(CALL_COLUMNS)}
    return pandas.DataFrame({name: _typed(values) for name, values in columns.items()}).set_axis(index)


def _typed(values: list[Any]) -> "pandas.Series[Any]":
    """Makes a column in which a missing answer turns neither integers into floats nor booleans into objects."""
    import pandas

    kinds = {type(value) for value in values if value is not None}
    if kinds == {bool} or (kinds == {int} and all(abs(value or 0) < 2**63 for value in values)):
        return pandas.Series(values, dtype="boolean" if bool in kinds else "Int64")
    return pandas.Series(values, dtype=None if float in kinds or str in kinds else object)
