"""A run's value is JSON."""

import pytest

import workflow_magics as wf

PRELUDE = """
import datetime, decimal, enum, numpy, pandas, pydantic
class Note(pydantic.BaseModel):
    day: datetime.date
class Mood(enum.StrEnum):
    CALM = "calm"
loop = []; loop.append(loop)
deep = []
for _ in range(5000): deep = [deep]
"""


@pytest.mark.parametrize(
    ("returned", "value"),
    [
        ("", None),
        ("(1, [2.5, None], {'a': True})", [1, [2.5, None], {"a": True}]),
        ("[Note(day='2025-01-02')]", [{"day": "2025-01-02"}]),
        ("numpy.int64(3), numpy.float32(0.5), numpy.bool_(True), Mood.CALM", [3, 0.5, True, "calm"]),
        ("pandas.DataFrame({'a': [1, 2], 'b': ['x', None]})", [{"a": 1, "b": "x"}, {"a": 2, "b": None}]),
        ("pandas.DataFrame({'a': [1]}, index=pandas.Index(['k'], name='id'))", [{"id": "k", "a": 1}]),
        ("pandas.DataFrame({'a': [1]}, index=['mean'])", [{"index": "mean", "a": 1}]),
        ("[[0]] * 2", [[0], [0]]),
        ("'half a pair \\ud83d'", "half a pair \ud83d"),
    ],
)
async def test_values_take_their_json_form_live_and_from_disk(returned, value):
    run = await wf.run(f"{PRELUDE}return {returned}", slice=0)
    assert (run.status, run.value, wf.load().value) == ("completed", value, value)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("{'scores': [1, float('nan')]}", "non-finite numbers are not JSON data, at value['scores'][1]"),
        ("float('inf')", "non-finite numbers are not JSON data"),
        ("10 ** 5000", "integers of more than 4096 bits"),
        ("[len]", "type builtin_function_or_method are not JSON data, at value[0]"),
        ("{1, 2}", "type set"),
        ("numpy.zeros(2)", "(try .tolist())"),
        ("b'bytes'", "type bytes"),
        ("object()", "type object"),
        ("{1: 'a'}", "the key 1 is not a string"),
        ("loop", "circular references"),
        ("deep", "deeper than 100 levels"),
    ],
)
async def test_anything_else_is_refused_with_its_path_and_paid_answers_are_kept(model, returned, message):
    run = await wf.run(f"{PRELUDE}await agent('paid')\nreturn {returned}", model=model, slice=0)
    assert (run.status, run.value, run.partial) == ("error", None, "paid #1")
    assert message in run.error
    assert "JSON-serializable objects, arrays and scalars" in run.error
