"""`wf.map` and `Run.to_frame()`."""

import itertools
import json

import numpy
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import BaseModel

import workflow_magics as wf
from tests.support.clock import run_virtually
from tests.support.journals import events
from workflow_magics.runtime.primitives.group import WINDOW

ECHO = wf.Sim(latency=(0, 1), reply=lambda prompt: "" if "dead" in prompt else prompt)


async def mapped(rows, template, model=ECHO, run=None, **options):
    """The frame, if there was one, and the run."""
    frames = [None]

    async def script():
        frames[0] = await wf.map(rows, template, **options)

    settled = await wf.run(script, model=model, **run or {})
    return frames[0], settled


def listed(column):
    return [None if pandas.isna(value) else value for value in column]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["a", "b", "dead", None, numpy.nan, pandas.NA]))))
def test_rows_stay_aligned_with_any_index_missing_values_and_failed_calls(tmp_path_factory, rows):
    texts = [text for _, text in rows]
    frame = pandas.DataFrame({"text": texts, "unused": None}, index=[label for label, _ in rows])
    out, _ = run_virtually(mapped(frame, "<{text}>", run={"store": tmp_path_factory.mktemp("store")}))
    expected = {
        "a": ["<a>", "completed", None, "sim"],
        "b": ["<b>", "completed", None, "sim"],
        "dead": [None, "failed", "empty", "sim"],
        None: [None, "skipped", "missing-value", None],
    }
    assert list(out.columns) == ["answer", "call_status", "call_cause", "call_model"]
    assert out.index.equals(frame.index)
    assert [listed(row) for row in out.to_numpy()] == [expected[text] for text in listed(texts)]


class Point(BaseModel):
    x: int


@pytest.mark.parametrize(
    ("rows", "template", "answers"),
    [
        (["a", None, " ", "b"], "{item}", ["a", None, None, "b"]),
        (("a",), "<{}>", ["<a>"]),
        (range(2), "n{n}", ["n0", "n1"]),
        (numpy.array([0.1], dtype="float32"), "{n}", ["0.1"]),
        (pandas.Series(["a"], name="text"), "{text}{text}", ["aa"]),
        ([{"a": 1, "b": 2}, {"a": 3}, None], "{a}-{b}", ["1-2", None, None]),
        ([Point(x=1)], "{x}", ["1"]),
        (pandas.DataFrame({"user.name": ["a"], "two words": ["b"], 0: ["c"]}), "{user.name}{two words}{0}", ["abc"]),
        (pandas.DataFrame({"n": [1], "x": [0.5]}), "{n} {x:.0%}", ["1 50%"]),
        (pandas.DataFrame({"n": [1]}, index=pandas.Index(["T7"], name="id")), "{id}", ["T7"]),
        (pandas.DataFrame({"at": pandas.to_datetime(["2026-01-02", None])}), "{at:%Y}", ["2026", None]),
        (pandas.DataFrame({"text": ["{other} {{"], "other": ["no"]}), '{{"a": {text!r}}}', ["{\"a\": '{other} {{'}"]),
        ([numpy.zeros(2000, dtype=int)], "{row}", [str([0] * 2000)]),
        ([], "{text}", []),
    ],
)
async def test_it_fills_the_template_from_any_kind_of_rows(rows, template, answers):
    out, _ = await mapped(rows, template)
    assert listed(out["answer"]) == answers


async def test_it_keeps_a_multi_index():
    frame = pandas.DataFrame({"a": "x", "b": [1, 1], "text": ["p", "q"]}).set_index(["a", "b"])
    out, _ = await mapped(frame, "{text}{b}")
    assert frame.assign(**out)["answer"].tolist() == ["p1", "q1"]


class Label(BaseModel):
    topic: str
    stars: int
    urgent: bool


@pytest.mark.parametrize("schema", [Label, Label.model_json_schema()])
async def test_a_schema_gives_a_column_for_each_field_whose_type_survives_a_failure(schema):
    model = wf.Sim(
        reply=lambda prompt: json.dumps({"topic": prompt, "stars": 4, "urgent": True} if prompt == "a" else 0)
    )
    out, _ = await mapped(["a", "b"], "{text}", model, schema=schema)
    assert list(out.columns[:4]) == ["topic", "stars", "urgent", "call_status"]
    assert [listed(row) for row in out.to_numpy()[:, :3]] == [["a", 4, True], [None] * 3]
    assert (out["stars"].dtype, len(out[out["urgent"]])) == ("Int64", 1)


async def test_equal_rows_are_separate_samples_that_stay_with_their_rows(model):
    frame = pandas.DataFrame({"text": ["a", "b", "a"], "note": 1})
    first, _ = await mapped(frame, "{text}", model)
    again, run = await mapped(frame.assign(note=2), "{text}", model, concurrency=1)
    assert first["answer"].tolist() == again["answer"].tolist() == ["a #1", "b #2", "a #3"]
    assert run.fresh == 0


async def test_an_appended_missing_value_does_not_change_the_prompts_of_a_column_of_integers(model):
    await mapped(pandas.DataFrame({"n": [1, 2]}), "{n}", model)
    _, run = await mapped(pandas.DataFrame({"n": [1, 2, None]}), "{n}", model)
    assert (run.fresh, run.replayed) == (0, 2)
    assert "skipped 1 row with a missing value" in run.report


async def test_after_a_stop_it_gives_what_was_paid_for_and_what_replays(model):
    await mapped(["d"], "{text}", model)
    out, run = await mapped(list("abcd"), "{text}", model, run={"total_agents": 2})
    assert (run.status, listed(out["answer"])) == ("blocked", ["a #2", "b #3", None, "d #1"])
    assert listed(out.iloc[2]) == [None, "skipped", "budget", run.calls[0].model]
    assert [row["answer"] for row in run.partial] == listed(out["answer"])


async def test_it_has_no_item_cap_and_holds_only_a_window_of_rows_open():
    out, run = await mapped(range(WINDOW + 50), "{n}", run={"max_items": 10})
    assert out["answer"].tolist() == [str(n) for n in range(WINDOW + 50)]
    steps = [{"agent_queued": 1, "agent_end": -1}.get(event["type"], 0) for event in events(run)]
    assert max(itertools.accumulate(steps)) == WINDOW
    assert [event["kind"] for event in events(run, "group_start")] == ["map"]


class Clashing(BaseModel):
    call_status: str


FRAME = pandas.DataFrame({"text": ["a", "b"], "n": [1, "two"]})


@pytest.mark.parametrize(
    ("rows", "template", "options", "message"),
    [
        (FRAME, "{txet}", {}, "no column 'txet' for its template. Did you mean text?"),
        (FRAME, "{text.__class__}", {}, "no column"),
        (FRAME, 'Answer as {"a": 1}: {text}', {}, "Write {{ and }} for literal braces"),
        (FRAME, "{text", {}, "cannot read its template"),
        (FRAME, "Summarise", {}, "has no {column}"),
        (FRAME, 3, {}, "needs a template"),
        (FRAME, "{n:.2f}", {}, "cannot put 'two' of the column 'n'"),
        (FRAME[["text", "text"]], "{text}", {}, "2 columns named 'text'"),
        ([{"text": "a"}], "{body}", {}, "no column 'body'"),
        (["a"], "{a} {b}", {}, "plain values"),
        (["a", b"\x89PNG"], "{item}", {}, "cannot fill {item} with bytes"),
        ([Image.new("RGB", (2, 2))], "Describe {item}", {}, "files="),
        (FRAME.assign(scan=[None, {"bytes": b"a", "path": "a.png"}]), "{scan!r}", {}, "fill {scan} with bytes"),
        ("text", "{text}", {}, "needs a list"),
        ({"a", "b"}, "{text}", {}, "rows in an order"),
        (itertools.count(), "{n}", {}, "more than 1,000,000 items"),
        ([], "{text}", {"shema": Label}, "Did you mean schema?"),
        (FRAME, "{text}", {"schema": Clashing}, "column call_status of its own"),
    ],
)
async def test_a_bad_map_is_a_fault_before_any_spend(rows, template, options, message):
    _, run = await mapped(rows, template, **options)
    assert (run.status, run.calls) == ("error", [])
    assert run.error.startswith("wf.map() ")
    assert message in run.error


async def test_to_frame_has_a_row_for_each_call_and_leaves_out_what_was_not_measured(model):
    priced = wf.Sim(latency=2, input_tokens=1000, output_tokens=0, price=(1, 1), reply=str.upper)

    async def script():
        wf.phase("one")
        await wf.agent("a", label="first", model=priced)
        await wf.agent("b")

    run = await wf.run(script, model=model)
    frame = run.to_frame()
    assert frame.loc[0, ["label", "phase", "answer", "tokens", "cost", "seconds"]].tolist() == [
        *("first", "one", "A", 1000, 0.001, 2)
    ]
    assert listed(frame.loc[1, ["status", "tokens", "cost"]]) == ["completed", None, None]
    assert wf.load(run.id).to_frame().equals(frame)
    assert (await wf.run("pass")).to_frame().dtypes.equals(frame.dtypes)


async def test_an_object_that_prints_as_its_address_is_refused_before_any_spend(model):
    run = await wf.run(lambda: wf.map(["fine", object()], "Read {item}"), model=model)
    assert (run.status, "only its address" in run.error, model.requests) == ("error", True, 0)
