"""The explorer shows what passed between a child and its model, and `prune` knows what is kept of that."""

import workflow_magics as wf
from tests.support.server import Say
from workflow_magics.api import commands


def look(city: str) -> str:
    """Looks a city up."""
    return f"{city} is cold"


async def ask():
    return await wf.agent("Where shall we go?", tools=[look], choice=["Oslo", "Lima"])


def replies():
    return [
        Say("Let me look.", [("look", {"city": "Oslo"})], thinking="Weather first", usage=(1000, 100)),
        Say("slow down", status=429, headers={"retry-after": 0.001}),
        Say("slow down", status=429, headers={"retry-after": 0.001}),
        Say("Well, on the one hand", truncated=True, usage=(1000, 32_768)),
        Say("Somewhere warm", usage=(1000, 100)),
        Say("Lima", thinking="Not the cold one", usage=(1000, 100)),
    ]


async def test_each_request_is_shown_in_order_and_kept_turns_are_marked_and_guarded(server):
    script = iter(replies())
    server.respond = lambda _: next(script)
    options = {"model": "m", "base_url": server.url, "price": "1/10", "patience": 0}
    first = await wf.run(ask, turns=1, **options)
    assert "1 paid turn ($0.002), kept for 1 unfinished child, would" in commands.execute("prune", [first]).text

    second = await wf.run(ask, max_usd=100, **options)
    shown = " ".join(commands.execute("show", [second, "--call", 0]).text.split())
    for part in (
        f"1,000 in, 100 out · $0.002 · kept from run {first.id}) reasoning: Weather first said: Let me look. look(",
        "-> Oslo is cold Turn 2 (not billed · 2 times) Throttled, and sent again",
        "said: Well, on the one hand Asked again with a higher limit: the reply was cut off at 32,768 tokens Turn 2",
        "said: Somewhere warm Not accepted, and asked again:",
        "reasoning: Not the cold one Gave the answer answer Lima attempts",
    ):
        assert part in shown
        shown = shown.partition(part)[2]
    assert "paid turn" not in commands.execute("prune", [first]).text


async def test_a_replayed_call_shows_its_tags_history_and_reasoning():
    async def script():
        chat = wf.chat(tags={"arm": "a", "n": 1})
        return [await chat.ask(text) for text in ("First", "Second")]

    for _ in range(2):
        run = await wf.run(script, model=lambda prompt: f"<think>Hmm</think>{len(prompt)}")
    shown = " ".join(commands.execute("show", [run, "--call", 1]).text.split())
    assert "replayed tags arm=a, n=1" in shown
    assert "history user: First assistant: 5 prompt Second reasoning Hmm answer" in shown
