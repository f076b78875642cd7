"""An answer is read as a person would read it, and is never guessed at."""

import json
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

import workflow_magics as wf
from workflow_magics.answers.contracts import Mismatch, contract_for, json_in

ASKED_AGAIN = "asked again"
N = {"n": 3}
OBJECTS = {
    'Sure! Here it is: {"n": 3}': N,
    '\ufeff~~~JSON\r\n{"n": 3}\r\n~~~': N,
    '```json\n{"n": 3}': N,
    '<answer>{"n": 3}</answer> See [1], [docs](http://a) and ["this"].': N,
    'Fill {name} in [0, 1), as {x:.2f}. It opens with "{" so: {"n": 3} :-}': N,
    '{"n": 3}, that is,\n```json\n{ "n":3 }\n```': N,
    '```python\nprint({"n": count})\n```\n```json\n{"n": 3}\n```': N,
    "```python\nresult = {'n': 3}\n```": N,
    "{n: 3, // it's three\n /* } */}": N,
    "{“n”: 3}": N,
    '{"first\\_name":\xa0"Zoë\xa0B"}<|im_end|>': {"first_name": "Zoë\xa0B"},
    "{'ok': True, 'why': None, 'text': 'it\\'s \"True\", }'}": {"ok": True, "why": None, "text": 'it\'s "True", }'},
    'So: {"text": "two\nlines ```{\\"n\\": 1}```"}': {"text": 'two\nlines ```{"n": 1}```'},
    '{"n": 12345678901234567891.0}': {"n": 12345678901234567891},
    '{"n": 1} or {"n": 2}': ASKED_AGAIN,
    '{"n": 1} or {"n": true}': ASKED_AGAIN,
    '```json\n{"n": 1}\n```\nNo.\n{"n": 2}': ASKED_AGAIN,
    '{"n": 1, "n": 2}': ASKED_AGAIN,
    '{"n": 1} No: {"n": two}': ASKED_AGAIN,
    '{"n": 1} No: {"n": 2': ASKED_AGAIN,
    'Here: {"all": [{"n": 1}, {"n": 2': ASKED_AGAIN,
    'Here: [{"n": 1},': ASKED_AGAIN,
    'Here: {"user\'s" {"n": 1}}': ASKED_AGAIN,
    '{"n": [1, 2, // ... and so on\n]}': ASKED_AGAIN,
    '"inner": {"n": 1}}': ASKED_AGAIN,
    '{"n": 1}, "m": 2}': ASKED_AGAIN,
    '{"n": 1,000}': ASKED_AGAIN,
    '{"n": NaN}': ASKED_AGAIN,
    '{"n": 1e999}': ASKED_AGAIN,
    '{"path": "C:\\dir"}': ASKED_AGAIN,
    '{"n":' * 5000: ASKED_AGAIN,
    "{a: 1} " * 10_001: ASKED_AGAIN,
    "Three.": ASKED_AGAIN,
}
OPTIONS = ["billing", "bugs", "Not sure.", "A", "A*", "MB", "Mb", "1.1", "2", "true", "café"]
CHOICES = {
    "Billing.": "billing",
    ' **"BUGS."**\n': "bugs",
    "```text\nbugs\n```": "bugs",
    "“not sure”": "Not sure.",
    "bugs<eos>": "bugs",
    "<|begin_of_box|>Bugs<|end_of_box|>": "bugs",
    "<answer> bugs </answer>": "bugs",
    "**A**": "A",
    "`a*`.": "A*",
    "Mb.": "Mb",
    "CAFE\u0301": "café",
    'Sure: {"choice": "Bugs"}': "bugs",
    '["bugs"]': "bugs",
    '{"choice": 2}': "2",
    '{"choice": 2.0}': "2",
    '{"choice": true}': "true",
    2: "2",
    True: "true",
    '{"choice": 1.10}': ASKED_AGAIN,
    "mb": ASKED_AGAIN,
    "billing or bugs": ASKED_AGAIN,
    "Not billing.": ASKED_AGAIN,
    "billing?": ASKED_AGAIN,
    "~~billing~~": ASKED_AGAIN,
    "-2": ASKED_AGAIN,
    "None of them [2]": ASKED_AGAIN,
    '["bugs", "billing"]': ASKED_AGAIN,
    '{"choice": "bugs"} {"choice": "billing"}': ASKED_AGAIN,
}


async def read_in_a_run(replies, correction, **contract):
    """Gives what each reply was read as, or that it got a clarification."""
    replies = list(replies)

    async def model(prompt):
        return correction if "That was not accepted" in prompt else replies[int(prompt.split()[0])]

    async def script():
        return [await wf.agent(str(number), **contract) for number in range(len(replies))]

    run = await wf.run(script, model=model)
    assert run.failed == 0
    read = [value if call.turns == 1 else ASKED_AGAIN for value, call in zip(run.value, run.calls, strict=True)]
    return dict(zip(replies, read, strict=True))


async def test_one_object_is_read_with_one_request_and_anything_doubtful_is_asked_again():
    assert await read_in_a_run(OBJECTS, "{}", schema={"type": "object"}) == OBJECTS


async def test_a_choice_is_read_with_one_request_and_anything_doubtful_is_asked_again():
    assert await read_in_a_run(CHOICES, "bugs", choice=OPTIONS) == CHOICES


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["{a", "[1,", "[1] ", "a<think>b</think>", "```json\n"])
async def test_ten_megabytes_of_brackets_or_tags_are_read(server, unit):
    """A reader that went back over the text would take days."""
    text = unit * (10**7 // len(unit)) + '\n{"n": 3}'
    server.respond = lambda request: text if len(request.told) == 1 else '{"n": 3}'
    run = await wf.run(lambda: wf.agent("Count", schema={"type": "object"}), model="m", base_url=server.url)
    assert (run.value, run.calls[0].detail) == (N, None)


class Line(BaseModel):
    price: Decimal | None = Field(alias="unitPrice", decimal_places=2)
    weight: float | str
    note: Any


class Invoice(BaseModel, strict=True):
    total: Decimal
    lines: list[Line]


async def test_a_decimal_keeps_every_digit_fresh_and_replayed(server):
    line = '{"unitPrice": 19.90, "weight": 1.50, "note": 2.50}'
    server.respond = lambda _: f'Here: {{"total": 12345678901234567.89, "lines": [{line}]}}'

    async def script():
        invoice = await wf.agent("Read it", schema=Invoice)
        return repr([invoice.total, *dict(invoice.lines[0]).values()])

    for fresh in (1, 0):
        run = await wf.run(script, model="loopback", base_url=server.url)
        assert (run.value, run.fresh) == ("[Decimal('12345678901234567.89'), Decimal('19.90'), 1.5, 2.5]", fresh)
    assert len(server.requests) == 1


TEXTS = st.lists(st.sampled_from([*"{}[]\"'\\,: \n“”aé", "//", "/*", "```", "True"]), max_size=5).map("".join)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
KEYS = st.sampled_from(["n", "it's", "two words", "a:b", "", "é"])
DATA = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=5)
SPELLINGS = st.sampled_from([json.dumps, lambda data: json.dumps(data, indent=2, ensure_ascii=False), repr])
WRAPPINGS = st.sampled_from(["%s", "```json\n%s\n```", "```\n%s\n```", "`%s`", "**%s**", "<json>%s</json>"])
PROSE = st.sampled_from(["", "Sure! Here's the answer: ", "\n\nUse {name} [1].\n", " See a[0], or [this](x). "])


@given(st.dictionaries(KEYS, DATA), SPELLINGS, WRAPPINGS, PROSE, PROSE)
def test_an_object_reads_as_itself_however_it_is_wrapped_and_no_cut_of_it_reads(data, spell, wrap, before, after):
    contract, text = contract_for({"type": "object"}, None), spell(data)
    assert contract.read(before + wrap % text + after) == json_in(before + wrap % text + after) == data
    for length in range(len(text)):
        assert attempt(contract.read, before + text[:length]) == ASKED_AGAIN


@given(
    st.sampled_from(["billing", "Not sure", "C++", "2", "über"]),
    st.sampled_from([str, str.upper, str.title]),
    st.lists(st.sampled_from(["**%s**", "_%s_", "`%s`", '"%s"', "'%s'", "“%s”", " %s\n"]), max_size=3),
    st.sampled_from(["", "."]),
)
def test_a_choice_reads_as_itself_however_it_is_wrapped(option, case, wrappings, stop):
    text = case(option)
    for wrap in wrappings:
        text = wrap % text
    assert contract_for(None, [option, "C", "other"]).read(text + stop) == option


def test_a_flow_may_also_be_given_an_array_or_a_scalar():
    readings = {
        'See [1]. They are ["a", "b",] [2, 3].': ["a", "b"],
        "The primes are [2, 3].": [2, 3],
        '```json[{"n": 1}]```': [{"n": 1}],
        "It is\n```json\n42\n```": 42,
        "[1, 2] or [3, 4]": ASKED_AGAIN,
        '["a"]. No, none: []': ASKED_AGAIN,
        "Here: [[1, 2], [3,": ASKED_AGAIN,
        "- [ ] use row[0]": ASKED_AGAIN,
    }
    assert {text: attempt(json_in, text) for text in readings} == readings


def attempt(read, text):
    try:
        return read(text)
    except Mismatch:
        return ASKED_AGAIN
