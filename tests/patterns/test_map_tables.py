"""`wf.map` on polars and Arrow, with a function as its template, and on more rows than it reads at the start."""

import asyncio
import dataclasses
import datetime
import enum
import json

import pandas
import polars
import pyarrow
import pytest

import workflow_magics as wf
from tests.patterns.test_map import listed, mapped
from workflow_magics.api import lookup
from workflow_magics.patterns.tables import questions

DATA = {"text": ["a", None, "dead"], "n": [1, 2, None], "at": [datetime.datetime(2026, 1, 2)] * 3}
TABLES = [pandas.DataFrame(DATA), polars.DataFrame(DATA), pyarrow.table(DATA)]
AS_JSON = wf.Sim(reply=lambda prompt: "" if "dead" in prompt else prompt)


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        (TABLES[1], polars.DataFrame),
        (TABLES[1]["text"], polars.DataFrame),
        (TABLES[1].to_struct(), polars.DataFrame),
        (TABLES[2], pyarrow.Table),
        (TABLES[2].to_batches()[0], pyarrow.Table),
        (TABLES[2]["text"], pyarrow.Table),
        (pyarrow.array(DATA["text"]), pyarrow.Table),
    ],
)
async def test_it_gives_back_the_kind_of_table_that_it_was_given(rows, kind):
    out, _ = await mapped(rows, "<{text}>")
    assert type(out) is kind
    assert polars.DataFrame(out).rows() == [
        ("<a>", "completed", None, "sim"),
        (None, "skipped", "missing-value", None),
        (None, "failed", "empty", "sim"),
    ]


@pytest.mark.parametrize("template", ["{text} {n} {at}", lambda row: f"{row.text} {row['at']}"])
async def test_the_same_data_asks_the_same_in_every_kind_of_table(model, template):
    runs = [(await mapped(table, template, model))[1] for table in TABLES]
    assert [run.fresh > 0 for run in runs] == [True, False, False]
    out, _ = await mapped(polars.Series([0.1], dtype=polars.Float32), "{x}")
    assert out["answer"].to_list() == ["0.1"]


class Team(enum.Enum):
    BUGS = "bugs"
    SALES = "sales"


@dataclasses.dataclass
class Ticket:
    team: Team
    sizes: list[float]
    counts: dict[str, int]
    huge: int


@pytest.mark.parametrize("make", [polars.Series, pyarrow.array])
async def test_fields_become_typed_columns_and_what_no_type_holds_whole_becomes_json_text(make):
    tickets = [
        {"team": "bugs", "sizes": [], "counts": {"a": 1}, "huge": 1},
        {"team": "sales", "sizes": [1, 2.5], "counts": {"b": 2}, "huge": 2**70},
    ]
    out, _ = await mapped(make(["dead", *map(json.dumps, tickets)]), "{text}", AS_JSON, schema=Ticket)
    assert polars.DataFrame(out)[:, :4].rows() == [
        (None, None, None, None),
        ("bugs", [], '{"a": 1}', "1"),
        ("sales", [1.0, 2.5], '{"b": 2}', str(2**70)),
    ]


@pytest.mark.parametrize("make", [list, polars.Series, pyarrow.array])
@pytest.mark.slow
async def test_a_script_may_return_its_table_whatever_the_answers_hold(make):
    async def script():
        return [
            await wf.map(make(["bugs"]), "{text}", choice=Team),
            await wf.map(
                make(['[{"team": "bugs", "sizes": [], "counts": {"a": 1}, "huge": 1}]']), "{text}", schema=list[Ticket]
            ),
            await wf.map(make(["0", "dead"]), "{text}", schema=int),
            await wf.map(make(["half"]), lambda text: f"{text} \ud83d"),
            await wf.map(make(["a"])[:0], "{text}"),
        ]

    run = await wf.run(script, model=AS_JSON)
    assert [[row["answer"] for row in table] for table in run.value] == [
        ["bugs"],
        [[{"team": "bugs", "sizes": [], "counts": {"a": 1}, "huge": 1}]],
        [0, None],
        ["half \ufffd"],
        [],
    ]


async def test_pandas_holds_the_answers_in_their_own_type():
    out, _ = await mapped(["bugs", "dead"], "{text}", choice=Team)
    assert listed(out["answer"]) == [Team.BUGS, None]
    out, _ = await mapped(["null"], "{text}", schema=int | None)
    assert listed(out.iloc[0, :2]) == [None, "completed"]


async def test_a_function_gets_plain_values_and_skips_a_row_by_giving_none():
    frame = pandas.DataFrame({"n": [1, 2, 3], "note": ["x", None, "skip"]}, index=pandas.Index([*"abc"], name="id"))
    out, _ = await mapped(frame, lambda row: None if row.note == "skip" else json.dumps(row))
    assert listed(out["answer"]) == ['{"n": 1, "note": "x", "id": "a"}', '{"n": 2, "note": null, "id": "b"}', None]
    assert listed(out["call_cause"]) == [None, None, "missing-value"]
    out, _ = await mapped(["a", None], str.upper)
    assert listed(out["answer"]) == ["A", None]
    out, _ = await mapped(pandas.DataFrame(index=[7, 8]), lambda row: "again")
    assert out["answer"].to_dict() == {7: "again", 8: "again"}


@pytest.mark.parametrize(
    ("rows", "template", "message"),
    [
        (TABLES[1], lambda row: row["txet"], "there is no column 'txet'. Did you mean text?"),
        (TABLES[0], lambda row: row.text.upper(), "could not make the prompt of row 1: AttributeError"),
        (TABLES[0], lambda row: row.at, "needs text, or None to skip the row"),
        (TABLES[0], lambda row: wf.agent(row.text), "return the prompt, and not agent(prompt)"),
        (TABLES[0], lambda text, n: text, "a plain function of one row"),
        (TABLES[1].lazy(), "{text}", "call .collect() first"),
        (TABLES[2], "{txet}", "Did you mean text?"),
        (pyarrow.table([[1], [2]], names=["a", "a"]), "{a}", "different names"),
        (polars.DataFrame({"scan": [b"\x89PNG"]}), "{scan}", "with bytes"),
    ],
)
async def test_a_bad_table_or_function_is_a_fault_before_any_spend(rows, template, message):
    _, run = await mapped(rows, template)
    assert (run.status, run.calls) == ("error", [])
    assert message in run.error


async def test_past_the_rows_that_are_checked_first_a_bad_row_fails_alone(monkeypatch):
    monkeypatch.setattr(questions, "CHECKED", 2)
    out, run = await mapped([None, "a", None, b"\x89", "b"], "{text}")
    assert listed(out["answer"]) == [None, "a", None, None, "b"]
    assert listed(out["call_cause"]) == ["missing-value", None, "missing-value", "bad-row", None]
    assert "cannot fill {text} with bytes" in run.report
    assert "skipped 1 row more" in run.report


@pytest.mark.parametrize("make", [polars.DataFrame, pyarrow.table])
async def test_a_stopped_run_keeps_the_rows_that_it_had_aligned(model, make):
    table = make({"text": ["a", None, *"bcdefgh"]})
    model.latency = lambda prompt: 1 if prompt == "a" else 100

    async def script():
        await wf.map(table, "{text}", concurrency=1)

    run = wf.start(script, model=model)
    await asyncio.sleep(5)
    run.cancel()
    assert type((await run).so_far) is type(table)
    lookup._in_hand.clear()  # as in another kernel
    assert [row["call_status"] for row in wf.load(run.id).so_far] == ["completed", "skipped", *["cancelled"] * 7]


@pytest.mark.slow
async def test_a_huge_table_is_read_only_a_little_ahead_of_its_calls():
    read = []

    async def script():
        await wf.map(range(2 * questions.CHECKED), lambda n: read.append(n) or f"n{n}", concurrency=1)

    run = await wf.run(script, model=wf.Sim(failure_rate=1), max_failures=0)
    assert (run.failed, len(read)) == (1, questions.CHECKED)


async def test_details_keep_their_types_in_polars_even_where_no_row_has_them(model):
    out, _ = await mapped(polars.Series(["a", None]), "{text}", model, details=True)
    assert out[:, 4:].dtypes == [polars.Float64, *[polars.Int64] * 2, polars.Float64, polars.Boolean, polars.String]
    assert out[:, 4:].rows() == [(None, None, None, 1, False, None), (None, None, None, None, False, None)]
