"""The report and the card say what was measured, and keep other people's text as text."""

import asyncio
import re
import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import workflow_magics as wf
from tests.support.clock import run_virtually
from tests.support.pages import Page, card, report
from workflow_magics.providers.hosted.provider import HostedProvider


async def test_the_report_has_every_axis_and_keeps_replays_out_of_what_was_spent():
    sim = wf.Sim(latency=2, input_tokens=1000, output_tokens=200, price=(1, 5), reply=str.upper)
    script = 'phase("ask")\nreturn await parallel(agent(f"q{n}") for n in range(args))'
    await wf.run(script, model=sim, args=2)
    lines = (await wf.run(script, model=sim, args=7, timeout="30s")).report.splitlines()
    for expected in (
        "| Wall clock | 4.0 s |",
        "| Longest fresh child | 2.0 s |",
        "| Peak concurrency | 4 |",
        "| Fresh: spent now | 5 | 6,000 | `$0.01` |",
        "| Replayed: saved | 2 | 2,400 | `$0.004` |",
        "| concurrency | 4 | 4 | peak concurrency |",
        "| totalAgents | 10,000 | 5 | fresh children |",
        "| runtimeMs | unbounded | 4.0 s | wall clock |",
        "| timeoutMs | 30 s | 2.0 s | longest fresh child |",
        "| toolCalls | unbounded | 0 | most in one child |",
        "| turns | unbounded | 1 | most in one child |",
        "| ask | 7 | 5 | 2 | 0 | 6,000 | $0.01 |",
        '["Q0", "Q1", "Q2", "Q3", "Q4", "Q5", "Q6"]',
    ):
        assert expected in lines


async def test_what_was_not_measured_is_not_recorded_and_a_partial_sum_is_at_least(model):
    run = await wf.run('await agent("a")', model=model)
    assert (run.tokens, run.cost) == (None, None)
    assert "| Fresh: spent now | 1 | not recorded | not recorded |" in run.report
    assert "tokens not recorded · cost not recorded" in card(run).text
    mixed = await wf.run(
        'await agent("b"); await agent("c", model=wf.Sim(input_tokens=9, output_tokens=1))', model=model
    )
    assert "| Fresh: spent now | 2 | not recorded | not recorded |" in mixed.report
    assert "| maxUSD | unbounded | at least $0.000014 | cost |" in mixed.report
    assert "cost not recorded · $0.000014 simulated besides" in card(mixed).text
    assert all("PARTLY SIMULATED" in shown for shown in (card(mixed).text, mixed.report, repr(mixed.what_if())))


async def test_failures_are_grouped_by_cause_and_a_stop_is_not_worded_as_one(model):
    model.failing = {"0", "1"}
    run = await wf.run("await parallel(agent(str(n)) for n in range(9))", model=model, total_agents=4)
    assert "| failed | 2 | transport | ConnectionError: the line went dead |" in run.report
    assert "| skipped | 5 | budget | stopped by budget totalAgents |" in run.report
    blocked = await wf.run('await agent("x"); await agent("y")', model=model, total_agents=1)
    assert not re.search("fail|error", blocked.report + card(blocked).text, re.IGNORECASE)


async def test_each_detail_of_a_cause_has_its_own_count_and_the_rare_ones_share_a_row():
    async def model(prompt):
        raise ConnectionError(prompt)

    run = await wf.run("await parallel(agent(said) for said in 'aaabbcdefg')", model=model, retries=0)
    rows = re.findall(r"\| failed \| (\d+) \| transport \| (?:ConnectionError: )?(\w+)", run.report)
    assert rows == [("3", "a"), ("2", "b"), ("1", "c"), ("4", "with")]


@pytest.mark.parametrize("option", ["idempotent=False", "fresh=True"])
async def test_only_answers_that_will_replay_are_said_to(model, option):
    run = await wf.run(f"await agent('a', {option})\nawait agent('b')\n1 / 0", model=model)
    assert "1 finished answer will replay for free" in card(run).text


async def test_a_list_that_is_cut_says_so(model):
    script = """
for n in range(40):
    phase(f"phase {n}"), log(n)
    wf.publish(f"{n}.txt", "text")
"""
    shown = card(await wf.run(script, model=model)).text
    for cut in ("after 28 earlier phases", "after 37 earlier lines", "after 10 earlier lines", "29.txt and 10 more"):
        assert cut in shown
    assert "after 50 earlier lines" in (await wf.run("for n in range(250): log(n)")).report


async def test_the_card_puts_the_result_first_and_folds_the_budget_away(model):
    run = await wf.run("await parallel(agent(str(n)) for n in range(9))\nreturn 'The verdict'", model=model)
    unfolded = Page(run._repr_html_().partition("<details")[0]).text
    assert unfolded.index("The verdict") < unfolded.index("9 fresh answers")
    assert ("concurrency" in unfolded, "concurrency" in card(run).text) == (False, True)


async def test_a_run_with_no_answer_completes_and_warns_of_it_first(model):
    model.failing = {"0", "1"}
    run = await wf.run("await parallel(agent(str(n)) for n in range(2))", model=model, name="ask")
    assert run.status == "completed"
    assert "completed, but no call was answered: 2 fresh" in repr(run)
    assert card(run).text.startswith("ask ⚠completed, but no call was answered")
    assert report(run).text.startswith("ask: completed, but no call was answered Warning: no call was answered.")
    for script in ("await parallel(agent(str(n)) for n in range(3))", "await agent('0'); await agent('2')", "pass"):
        run = await wf.run(script, model=model)
        assert "no call was" not in repr(run) + run.report + card(run).text


async def test_the_live_card_says_how_wide_the_run_is_why_calls_wait_and_how_near_each_limit_is(model):
    await wf.run('await agent("0")', model=model)
    script = 'phase("ask"); log("under way")\nawait parallel(agent(str(n)) for n in range(12))'
    run = wf.start(script, model=model, concurrency=3, total_agents=20, runtime="10s")
    await asyncio.sleep(1.5)
    shown = card(run).text
    await run
    for expected in (
        "3 fresh answers ↺1 replayed ◔3 running",
        "5 queued for a free slot",
        "3 of 3",
        "6 of 20",
        "1.5 s of 10 s",
        "under way",
    ):
        assert expected in shown


def test_the_timeline_shows_a_queue_only_where_calls_waited():
    def shown(calls):
        """On the real clock, where even a call that passes straight through takes a moment."""
        script = f"await parallel(agent(str(n)) for n in range({calls}))"
        return card(asyncio.run(wf.run(script, model=wf.Sim(latency=0)))).text

    assert "queued" not in shown(4)
    assert "up to 2" in shown(10)


@pytest.mark.slow
async def test_the_card_does_not_grow_with_the_run(model):
    async def largest(calls):
        script = f"await pipeline(range({calls}), lambda n: phase(n) or log(n) or agent(f'{calls} {{n}} ' * 50))"
        run, sizes = wf.start(script, model=model, concurrency=calls // 10), []
        while run.status == "running":
            await asyncio.sleep(2)
            sizes.append(len(run._repr_html_()))
        await run
        return max(sizes)

    assert await largest(3000) < 1.1 * await largest(300) < 60_000


def saying(text):
    async def model(prompt):
        if prompt.endswith("fail"):
            raise RuntimeError(text)
        return f"x{text}"

    async def script():
        wf.phase(text)
        wf.log(text)
        await wf.agent(f"{text} fail", label=text)
        return await wf.agent(f"{text} answer")

    return run_virtually(wf.run(script, model=model, name=text, description=text, fresh=True))


MARKUP = [*"<>&\"'`*_|[]()#!~$\\-+=.:1 a\n", "```", "<script>", "</div>", "&amp;", "{{ 1 }}", "http://a"]


@pytest.mark.slow
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=4).map("".join).filter(str.strip))
@example('"><img src=x onerror=y>')
@example("[a](b) ![c](d) | **e**")
@example("1.")
def test_users_and_models_text_stays_text(text):
    plain, marked = saying("plain"), saying(text)
    for view in (card, report):
        # A report puts dollar signs in code spans, where they would be taken for maths.
        tags = [[tag for tag in view(run).tags if tag != ("code", [])] for run in (marked, plain)]
        assert tags[0] == tags[1]
        assert view(marked).text.count(" ".join(text.split())) >= view(plain).text.count("plain")


@pytest.mark.parametrize("text", ["\x1b[2J", "\u202eevil", "half \ud83d", "nul \0"])
def test_control_characters_reach_the_journal_but_no_view(text):
    run = saying(text)
    assert wf.load().value == f"x{text}"
    assert text not in run.report + run._repr_html_()


@pytest.mark.slow
async def test_a_ten_megabyte_answer_is_stored_whole_and_shown_clipped():
    answer = "word " * 2_000_000 + "end"

    async def model(prompt):
        return answer

    run = await wf.run("found = await agent('all of it')\nlog(found)\nreturn found", model=model)
    loaded = wf.load(run.id)
    assert loaded.value == loaded.calls[0].answer == answer
    assert max(len(run.report), len(run._repr_html_())) < 50_000
    assert (await wf.run("return await agent('all of it')", model=model, replay_only=True)).value == answer


@pytest.mark.slow
async def test_a_card_explains_the_wait_while_a_models_libraries_load(server, monkeypatch):
    load = HostedProvider._load
    monkeypatch.setattr(HostedProvider, "_load", lambda self: time.sleep(1.5) or load(self))
    run = await wf.run("await agent('hello')", model="m", base_url=server.url)
    assert re.search(r"The first call waited [\d.]+ s for its model to be ready", run._repr_html_())
