"""The simulated model."""

import datetime
import enum
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import workflow_magics as wf

FORTY = 'return await parallel(agent(f"item {n}", **args) for n in range(40))'


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Tree(BaseModel):
    name: str = Field(min_length=30, max_length=31)
    size: int = Field(gt=2, lt=40, multiple_of=7)
    share: float = Field(ge=0, le=1)
    colours: set[Colour] = Field(min_length=2)
    kind: Literal["oak", "ash"]
    planted: datetime.date
    place: tuple[int, str]
    notes: dict[str, int]
    parent: "Tree | None"


async def test_the_same_seed_gives_the_same_run_and_another_does_not():
    runs = [await wf.run(FORTY, model=wf.Sim(seed=seed, failure_rate=0.3), fresh=True) for seed in (1, 1, 2)]
    assert runs[0].value == runs[1].value != runs[2].value
    assert runs[0].elapsed == pytest.approx(runs[1].elapsed)
    assert 0 < runs[0].failed < 40


async def test_a_simulated_failure_can_succeed_on_a_rerun():
    failed = [(await wf.run(FORTY, model=wf.Sim(failure_rate=0.5))).failed for _ in range(2)]
    assert failed[0] > failed[1]


async def test_it_honours_choices_and_schemas_at_the_first_try():
    assert set((await wf.run(FORTY, model="sim", args={"choice": ["a", "b"]})).value) == {"a", "b"}
    run = await wf.run(lambda: wf.parallel(wf.agent(str(n), schema=Tree) for n in range(40)), model="sim")
    assert {(call.status, call.turns) for call in run.calls} == {("completed", 1)}


async def test_cost_is_exact_and_a_replay_counts_as_saved():
    sim = wf.Sim(input_tokens=1000, output_tokens=100, price=(0.1, 0.2))
    first, second = await wf.run(FORTY, model=sim), await wf.run(FORTY, model=sim)
    assert (first.tokens, first.cost, first.saved) == (44_000, Decimal("0.0048"), 0)
    assert (second.tokens, second.cost, second.saved) == (0, 0, Decimal("0.0048"))


async def test_it_is_marked_in_every_view(model):
    for chosen, marked in (("sim", True), (model, False)):
        run = await wf.run('await agent("a")', model=chosen)
        assert ["SIMULATED" in view for view in (run.report, run._repr_html_(), repr(run))] == [marked] * 3


@pytest.mark.parametrize("settings", [{"latency": -1}, {"failure_rate": 2}, {"price": 3}, {"latncy": 1}])
def test_a_bad_setting_is_refused_by_name(settings):
    with pytest.raises(wf.Refused, match=f"Sim: {next(iter(settings))}"):
        wf.Sim(**settings)
