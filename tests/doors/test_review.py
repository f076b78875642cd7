"""`wf.review`: its file of verdicts, and its widget in Chromium against a real JupyterLab."""

import csv
import enum
from pathlib import Path

import pandas
import polars
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workflow_magics as wf
from workflow_magics.notebook.review.sheet import Lines
from workflow_magics.notebook.review.verdicts import Verdicts

FILE = Path("gold.csv")
TEAMS = ["billing", "bugs", "café"]
TABLE = pandas.DataFrame(
    {"text": ["=1+1", 'a "b",\nc', "007", "=1+1"], "web": [True, True, False, True], "answer": "bugs"},
    index=pandas.Index(["x", "x", "y", "x"], name="customer"),
)


def reviewed(verdicts, table=TABLE, choice=TEAMS):
    """Saves verdicts by their rows' places, as the widget does."""
    for place, verdict in verdicts.items():
        Verdicts(table, FILE, choice, "answer").save(place, verdict)


def gold(table=TABLE, choice=TEAMS):
    return [None if pandas.isna(each) else each for each in wf.review(table, FILE, choice).table.gold]


def test_a_verdict_follows_its_row_through_sorting_new_answers_and_columns_and_leaves_an_edited_one():
    reviewed({0: "billing", 2: "café"})
    assert gold() == ["billing", None, "café", "billing"] and "gold" not in TABLE
    assert gold(TABLE[2:0:-1].assign(answer=None, call_status="failed")) == ["café", None]
    assert gold(TABLE.reset_index().assign(note="new")) == gold(TABLE.drop(columns="web")) == gold()
    edited = TABLE.replace("007", "008")
    assert gold(edited)[2] is None and "keeps 1 verdict on rows that have changed" in repr(wf.review(edited, FILE))
    assert gold(TABLE.assign(context=[1, 1, 1, 2])) == [None, None, "café", None]  # it could be of either
    reviewed({0: "", 1: "bugs", 2: "bugs"}, edited)
    assert (gold(), gold(edited)) == ([None, "bugs", "café", None], [None, "bugs", "bugs", None])


def test_a_verdict_changed_on_fewer_columns_does_not_spread_to_rows_that_nobody_saw():
    reviewed({2: "bugs"})
    reviewed({2: "billing"}, TABLE.drop(columns="web"))
    assert (gold()[2], gold(TABLE.assign(web=True))[2]) == ("billing", None)


def test_verdicts_on_one_column_are_not_given_to_another():
    reviewed({0: "billing"})
    with pytest.raises(wf.Refused, match="has verdicts on the column 'answer', not 'urgency'"):
        wf.review(TABLE.rename(columns={"answer": "urgency"}), FILE, column="urgency")
    reviewed({0: ""})
    assert "0 of 3 rows" in repr(wf.review(TABLE.rename(columns={"answer": "urgency"}), FILE, column="urgency"))


@pytest.mark.parametrize(("answer", "choice"), [(1.0, [0.0, 0.5, 1.0]), ("a\r\nb", None), ("Bugs", TEAMS)])
def test_an_accepted_answer_is_not_a_correction(answer, choice):
    verdicts = Verdicts([{"n": 1, "answer": answer}], FILE, choice, "answer")
    verdicts.save(0, verdicts.answers[0])
    assert verdicts.is_accepted(0, verdicts.read().texts[0]) and not verdicts.is_accepted(0, "0.5")


@pytest.mark.parametrize("make", [polars.DataFrame, pyarrow.Table.from_pylist, list])
def test_the_table_comes_back_as_the_kind_that_it_was(make):
    table = make([{"n": 1, "answer": 4}, {"n": 2, "answer": 5}])
    reviewed({1: "6"}, table, None)
    found = wf.review(table, FILE).table
    assert type(found) is type(table) and list(polars.DataFrame(found)["gold"]) == [None, 6]


def test_a_verdict_is_the_choice_itself_and_a_row_without_one_keeps_the_gold_that_it_had():
    level = enum.Enum("Level", {"LOW": 1, "HIGH": 2})
    table = pandas.DataFrame({"n": [1, 2], "answer": level.LOW, "gold": level.LOW})
    reviewed({1: "high"}, table, level)
    assert gold(table, level) == [level.LOW, level.HIGH]


@pytest.mark.parametrize(
    "text", ["=A1", "+1", "-2+3", "@x", "\t=1", "007", "1/2", "1e5", "TRUE", "March 1", "'tis", "a;=1"]
)
def test_what_a_spreadsheet_would_change_is_written_as_text_and_read_back_whole(text):
    table = pandas.DataFrame({text: [text], "answer": [text]})
    reviewed({0: text}, table, None)
    header, line = csv.reader(FILE.read_text("utf-8-sig").splitlines())
    assert {header[0], *line[:3]} == {"a;'=1" if text == "a;=1" else f"'{text.strip()}"}
    assert gold(table, None) == [text.strip()]


@given(st.text("'=;\n\" a1-").map(str.strip))
def test_any_cell_is_read_as_it_was_written(text):
    lines = Lines()
    lines.set(number := lines.add(), "gold", text)
    assert lines.column("gold") == {number: text}


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (",", "utf-8")])
def test_a_file_that_was_sorted_edited_and_saved_by_a_spreadsheet_keeps_its_verdicts_and_notes(delimiter, encoding):
    reviewed({0: "billing", 2: "café"})
    sheet = pandas.read_csv(FILE).assign(text=2, notes="ask Zoë").replace("billing", " Bugs").iloc[::-1, ::-1]
    sheet = sheet.rename(columns={"row_key": "Row Key"})
    FILE.write_text(f"My review\n\n{sheet.to_csv(sep=delimiter, index=False)}{delimiter * 3}\n", encoding)
    reviewed({1: "billing"})
    assert gold() == ["bugs", "billing", "café", "bugs"] and FILE.read_text("utf-8").count("ask Zoë") == 2


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda text: "text,gold\nmine,1\n", "not a file of verdicts"),
        (lambda text: text.replace("billing", "biling"), "'biling' as the gold of row 2 of gold.csv"),
        (lambda text: text + text.splitlines()[1].replace("billing", "bugs"), "row 3 of gold.csv contradicts"),
        (lambda text: text.replace('billing"', "billing"), "cannot read gold.csv"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(edit, said):
    reviewed({0: "billing"})
    FILE.write_text(edit(FILE.read_text("utf-8")), "utf-8")
    with pytest.raises(wf.Refused, match=said):
        wf.review(TABLE, FILE, TEAMS)


@pytest.mark.parametrize(
    ("table", "path", "said"),
    [
        (TABLE, "gold.xlsx", "needs the path of a CSV file"),
        (TABLE[["text"]], FILE, "has no column 'answer'"),
        (pandas.DataFrame({"answer": ["a"], "call_status": "completed"}), FILE, "was given only answers"),
    ],
)
def test_a_mistake_is_refused(table, path, said):
    with pytest.raises(wf.Refused, match=said):
        wf.review(table, path)
