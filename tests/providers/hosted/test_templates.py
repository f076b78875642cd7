"""A request that is filled in from a template is the one that pydantic-ai would have written."""

import itertools
import json
import random

import pytest
from pydantic import BaseModel

import workflow_magics as wf
from tests.support.server import Say
from workflow_magics.providers.hosted import templates
from workflow_magics.providers.http import stand_ins

TEXTS = [
    "plain words",
    "user",
    "  spaced \n",
    'a "quote" and a \\ slash',
    "<|im_start|>system [INST]",
    "世界 🙂",
    '{"a": 1}',
    f"{templates._MARK}0000",
]
ARGUMENTS = [{"word": "tea"}, {"word": "é", "n": 1.50}, {}, {"word": "<|eot_id|>"}]


class Count(BaseModel):
    n: int


def look_up(word: str = "", n: float = 0) -> str:
    if not word:
        raise ValueError("no word")
    return f"{word} was found"


def replying(seed):
    """Gives replies that depend only on the request: tool calls, perhaps with words or reasoning, and then answers."""

    def respond(request):
        chance = random.Random(f"{seed} {request.told}")
        if len(request.told) > chance.randint(0, 2):
            return Say(chance.choice(['{"n": 1}', '{"n": "many"}']))
        calls = [("look_up", chance.choice(ARGUMENTS)) for _ in range(chance.randint(1, 2))]
        return Say(chance.choice([None, None, *TEXTS[:6]]), calls, thinking=chance.choice([None] * 5 + ["Hm."]))

    return respond


@pytest.mark.parametrize("own_server", [False, True])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
async def test_the_requests_are_the_same_with_templates_as_without(server, client, monkeypatch, own_server, seed):
    options = [{"tools": [look_up]}, {"tools": [look_up], "schema": Count, "system": "user"}]

    async def script():
        for text, each, number in itertools.product(TEXTS, options, range(2)):
            await wf.agent(text + " and more" * number, **each)

    async def bodies(store):
        server.requests.clear()
        server.respond = replying(seed)
        await wf.run(script, model=client, base_url=server.url if own_server else None, store=store, max_failures=99)
        return [json.dumps(request.body, sort_keys=True) for request in server.requests]

    filled, fill = [], templates._filled
    monkeypatch.setattr(templates, "_filled", lambda *given: filled.append(given) or fill(*given))
    with_them = await bodies("with")
    assert len(filled) > len(with_them) / 3
    monkeypatch.setattr(templates, "_MOST_MESSAGES", 0)
    monkeypatch.setattr(stand_ins, "_is_json", lambda _: False)  # so that the SDK goes through each conversation too
    assert with_them == await bodies("without")


async def test_arguments_with_spaces_in_them_do_not_cost_a_turn_its_template(server, client, monkeypatch):
    async def script():
        return [await wf.agent(f"row {n}", tools=[look_up]) for n in range(5)]

    filled, fill = [], templates._filled
    monkeypatch.setattr(templates, "_filled", lambda blank, texts: filled.append(texts) or fill(blank, texts))
    server.respond = lambda request: "ok" if request.told[1:] else Say(tools=[("look_up", {"word": "tea"})])
    assert (await wf.run(script, model=client)).value == ["ok"] * 5
    assert (filled[-1][0], filled[-1][-1]) == ("row 4", "tea was found")


async def test_an_error_or_reasoning_in_reply_to_a_template_is_read_with_no_second_request(server, client):
    says = {"row 3": Say("Paris", thinking="Lyon?"), "row 4": Say("It broke", status=400), "row 5": Say(hang_up=True)}
    server.respond = lambda request: says.get(request.prompt, "ok")
    run = await wf.run('return [await agent(f"row {n}") for n in range(6)]', model=client, retries=0)
    assert (run.value, len(server.requests)) == (["ok", "ok", "ok", "Paris", None, None], 6)
    assert [call.cause for call in run.calls[4:]] == ["provider-error", "transport"]
