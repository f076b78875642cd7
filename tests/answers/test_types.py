"""`schema=` and `choice=` with plain types: the script gets that type, fresh and replayed."""

import dataclasses
import datetime
import enum
import json
import random
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, NotRequired, TypedDict

import numpy
import pytest
from pydantic import BaseModel, Field, RootModel, TypeAdapter

import workflow_magics as wf
from tests.support.vendors import way_of
from workflow_magics.answers.examples import example


class Team(enum.Enum):
    BILLING = "billing"
    BUGS = "bugs"


class Priority(enum.Enum):
    LOW = enum.auto()
    HIGH = enum.auto()


@dataclasses.dataclass
class Line:
    what: str
    price: Decimal


class Stop(TypedDict):
    city: str
    nights: NotRequired[int]


class Trip(TypedDict):
    stops: list[Stop]


class Tree(BaseModel):
    children: list["Tree"] = []


class Pair(NamedTuple):
    x: int
    y: int


READ = [
    ({"schema": int}, '{"value": 0}', 0),
    ({"schema": int}, "**42.**", 42),
    ({"schema": int}, "```json\n-7\n```", -7),
    ({"schema": int}, 42, 42),
    ({"schema": float}, "2", 2.0),
    ({"schema": bool}, "False", False),
    ({"schema": bool}, "Yes.", True),
    ({"schema": str}, "Just text.", "Just text."),
    ({"schema": str | None}, "1984", "1984"),
    ({"schema": int | None}, '{"value": null}', None),
    ({"schema": Annotated[str, Field(max_length=9)]}, " Paris.\n", "Paris."),
    ({"schema": Annotated[int, ["no hash"]]}, "3", 3),
    ({"schema": Decimal}, "12345678901234567.89", Decimal("12345678901234567.89")),
    ({"schema": datetime.date}, "2026-01-02.", datetime.date(2026, 1, 2)),
    ({"schema": list[str]}, 'Sure! ["a", "b"]', ["a", "b"]),
    ({"schema": list[int]}, '{"value": []}', []),
    ({"schema": list[Line]}, '[{"what": "tea", "price": 2.50}]', [Line("tea", Decimal("2.50"))]),
    ({"schema": list[Tree]}, '{"value": [{"children": [{}]}]}', [Tree(children=[Tree()])]),
    ({"schema": set[Team]}, '["bugs"]', {Team.BUGS}),
    ({"schema": dict[str, int]}, '{"value": {"a": 1}}', {"a": 1}),
    ({"schema": dict[str, int]}, '{"value": 1}', {"value": 1}),
    ({"schema": Pair}, "[1, 2]", Pair(1, 2)),
    ({"schema": Line}, '{"what": "tea", "price": 1}', Line("tea", Decimal(1))),
    ({"schema": Trip}, '{"stops": [{"city": "Oslo"}]}', {"stops": [{"city": "Oslo"}]}),
    ({"schema": list[Stop] | None}, '[{"city": "Oslo", "nights": "2"}]', [{"city": "Oslo", "nights": 2}]),
    ({"schema": RootModel[list[int]]}, "[1]", RootModel[list[int]]([1])),
    ({"schema": TypeAdapter(int)}, "1", 1),
    ({"schema": Literal["yes", "no"]}, "Yes.", "yes"),
    ({"schema": Team}, "**Bugs**", Team.BUGS),
    ({"choice": Team}, '{"choice": "billing"}', Team.BILLING),
    ({"choice": Priority}, "high", Priority.HIGH),
    ({"choice": Priority}, "1", Priority.LOW),
    ({"choice": Literal[1, 2]}, "2", 2),
    ({"choice": range(3)}, "0.", 0),
    ({"choice": numpy.arange(1, 6)}, '{"choice": "4"}', 4),
    ({"choice": [0.5, 1.0]}, "0.50", 0.5),
    ({"choice": [0.5, 1.0]}, "1", 1.0),
    ({"choice": [True, False]}, "false", False),
    ({"choice": [1, 0]}, "0", 0),
    ({"choice": [1, 2, "unsure"]}, "Unsure", "unsure"),
]


async def asked(options, model, **run):
    held = []

    async def script():
        held.append(await wf.agent("Well?", required=True, **options))

    settled = await wf.run(script, model=model, **run)
    assert settled.status == "completed", settled.error
    return held[0], settled


@pytest.mark.parametrize(("options", "said", "value"), READ)
async def test_the_script_gets_the_type_from_one_request_and_again_from_a_replay(options, said, value):
    model = wf.Sim(reply=lambda prompt: said)
    for turns in (1, 0):
        answer, run = await asked(options, model)
        assert (repr(answer), run.calls[0].turns) == (repr(value), turns)


@pytest.mark.slow
async def test_sim_and_a_dry_run_make_up_a_value_of_every_type(model):
    async def script():
        for options, _, value in READ:
            for key in range(3):
                answer = await wf.agent(f"Well? {key}", required=True, **options)
                assert (
                    answer is None
                    or isinstance(answer, str)
                    or value in (None, "unsure")
                    or type(answer) is type(value)
                )
        assert await wf.agent("Well?", schema=dict[Team, int])

    for run in (await wf.run(script, model="sim"), await wf.run(script, model=model, dry_run=True)):
        assert run.status == "completed", run.error


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"schema": int}, "It is 41 or 42"),
        ({"schema": int}, "2.5"),
        ({"schema": int}, '{"error": 404}'),
        ({"schema": float}, "NaN"),
        ({"schema": str | None}, '{"value": "cut o'),
        ({"schema": list[int]}, "[1, 2"),
        ({"schema": list[int]}, "[1] or [2]"),
        ({"schema": Annotated[int, Field(le=5)]}, "6"),
        ({"choice": [1, 2]}, "3"),
        ({"choice": [1, 2]}, "true"),
    ],
)
async def test_nothing_is_guessed(options, said):
    async def script():
        return await wf.agent("Well?", **options)

    run = await wf.run(script, model=wf.Sim(reply=lambda prompt: said))
    assert (run.value, run.calls[0].cause, run.calls[0].turns) == (None, "invalid-output", 2)


async def test_every_client_asks_for_an_object_that_the_server_can_be_held_to(server, client):
    def schema_in(node):
        if isinstance(node, dict) and node.get("type") == "object":
            return node
        parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        return next(filter(None, map(schema_in, parts)), None)

    server.respond = lambda request: json.dumps(example(schema_in(request.body), random.Random(0)))
    for options, kind in [
        ({"schema": list[Line]}, list),
        ({"schema": dict[str, int]}, dict),
        ({"choice": [1, 2]}, int),
    ]:
        answer, _ = await asked(options, client)
        assert answer
        assert type(answer) is kind
    assert [way_of(request) in ("native", "tool") for request in server.requests] == [True] * 3


async def test_a_script_may_return_a_typed_answer_and_a_judge_may_read_one():
    async def script():
        lines = await wf.tournament('[{"what": "tea", "price": 2.50}]', 2, schema=list[Line], judge_model=lambda _: "2")
        call = await wf.agent("2026-01-02", schema=datetime.date, details=True)
        return lines, await wf.agent("bugs", choice=Team), call

    *values, call = (await wf.run(script, model=lambda prompt: prompt.partition("\n")[0])).value
    assert (*values, call["answer"]) == ([{"what": "tea", "price": "2.50"}], "bugs", "2026-01-02")


class Opaque:
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": [str]}, "schema must be a type such as int or list[str]"),
        ({"schema": len}, "schema must be a type"),
        ({"schema": Line("tea", Decimal(1))}, "schema must be a type"),
        ({"schema": list[Opaque]}, "has no JSON Schema"),
        ({"schema": list["Undefined"]}, "has no JSON Schema"),  # noqa: F821
        ({"choice": [1, "1"]}, "two or more different"),
        ({"choice": [1, 2, None]}, "two or more different"),
        ({"choice": [1, float("nan")]}, "must be JSON"),
    ],
)
async def test_what_is_not_a_type_or_a_choice_is_refused_before_any_spend(model, options, message):
    async def script():
        await wf.agent("Well?", **options)

    run = await wf.run(script, model=model)
    assert (run.status, model.requests) == ("error", 0)
    assert message in run.error
