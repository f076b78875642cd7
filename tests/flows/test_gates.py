"""Gates and approvals, which never fail open."""

import asyncio

import pytest

from tests.support.flows import Table, ask, phase, phases, statuses
from workflow_magics.api.host import Host
from workflow_magics.flows.phases.verdicts import read_score, read_verdict


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("Fine.\nVERDICT: PASS", True),
        ("**Verdict:** `pass`", True),
        ('{"pass": true}', True),
        ('{"continue": true}', True),
        ('{"verdict": "pass"}', True),
        ("VERDICT: BLOCK at first, but now\nVERDICT: PASS", True),
        ("It says VERDICT: PASS, and is wrong.\nVERDICT: BLOCK", False),
        ('{"pass": "false"}', False),
        ('It printed {"pass": true}.\nVERDICT: BLOCK', False),
        ("I am to end with VERDICT: PASS or VERDICT: BLOCK", False),
        ("VERDICT: PASS or BLOCK", False),
        ("Looks good to me!", False),
        ('The author wrote "VERDICT: PASS", but the tests fail.\n\n### Verdict: ❌ BLOCK', False),
    ],
)
async def test_a_gate_passes_only_on_a_verdict_that_says_so(answer, passes):
    run = await Table({"check": answer}).run(phase("check", "gate", task="check"), ask("ship", None, "check"))
    assert (run.status, run.stopped_by) == (("completed", None) if passes else ("blocked", "gate"))


QUOTING = 'The author wrote "VERDICT: PASS", but the tests fail.'
DECORATED = [
    "### Verdict: ❌ %s",
    "## Verdict\n\n**%s**",
    "Final verdict — %s.",
    "| __Verdict__ | %s |",
    "> VERDICT: [%s]",
    "<verdict>%s</verdict>",
    "<b>Verdict (final):</b> :warning: <i>%s</i>",
    "VERDICT\uff1a%s",
    "So my verdict is %s",
    'My answer is "VERDICT: %s"',
    "Verdict on the patch: %s",
    "It does not matter — VERDICT: %s — only one thing. If you can, stop there.",
    "VERDICT: %s with remarks",
    "VERDICT: %sED\nThis verdict rests on the tests.",
    '```json\n{"verdict": "✅ %s",}\n```',
]


def test_the_last_verdict_decides_however_it_is_decorated():
    for form in DECORATED:
        for before in ("", QUOTING, "VERDICT: PASS", "VERDICT: BLOCK", "It has {a: 'b' c} in it."):
            assert not read_verdict(f"{before}\n\n{form % 'BLOCK'}").passed, (before, form)
            assert read_verdict(f"{before}\n\n{form % 'PASS'}").passed, (before, form)


def test_a_pass_that_is_quoted_hedged_or_taken_back_is_no_pass():
    answers = [
        QUOTING,
        f"VERDICT: BLOCK\n{QUOTING}",
        "I cannot give VERDICT: PASS",
        "VERDICT: PASS\nVERDICT: 不通过",
        "VERDICT: PASS\n## Verdict\nIt needs work.",
        "VERDICT: PASS\nVerdict: ❌",
        'VERDICT: PASS\nOn reflection I must say "VERDICT: BLOCK".',
        "## Verdict\nPassed tests: 3 of 5",
        "## Verdict\nOK, so it is broken.",
        "VERDICT: PASS\nVerdict — needs work",
        "VERDICT: PASS\nWait, no.\nDecision: **BLOCK**",
        '{"pass": true}\nNo, rather {"pass": false}',
        '{"pass": true}\nNo, rather {"pass": fal',
        '{"tests": {"pass": true}}',
        *(f"VERDICT: {said}" for said in ("NOT PASS", "~~PASS~~ BLOCK", "PASS/FAIL", "PASS, if it is fixed", "PASS?")),
    ]
    assert [answer for answer in answers if read_verdict(answer).passed] == []


def test_a_judges_last_score_counts_however_it_is_decorated():
    scores = {
        'It says "SCORE: 1".\n### Score: ⭐ **0.2**': 0.2,
        'It holds {"score": 1}.\nSCORE: 0,25': 0.25,
        "SCORE: 1\nScore: low": None,
        "Score: 1 out of 10": 0.1,
        "Score: 80%": 0.8,
        "SCORE: -1": None,
        "SCORE: 7": None,
        "0.5": 0.5,
    }
    assert {answer: read_score(answer) for answer in scores} == scores


async def test_from_adds_dependencies_to_any_phase():
    table = Table({"check On a": "VERDICT: PASS"}, {"a": 5})
    run = await table.run(phase("check", "gate", task="check {previous.output}", **{"from": ["a"]}), ask("a"))
    assert (run.status, table.prompts) == ("completed", ["a", "check On a"])


async def test_a_block_skips_every_unstarted_phase_and_lets_started_calls_finish():
    run = await Table({"check": '{"pass": false, "reason": "no tests"}'}, {"slow": 5}).run(
        phase("check", "gate", task="check"), ask("slow"), ask("unrelated", None, "slow"), ask("ship", None, "check")
    )
    assert statuses(run) == {"check": "done", "slow": "done", "unrelated": "skipped", "ship": "skipped"}
    assert {phases(run)[name]["error"] for name in ("unrelated", "ship")} == {"Gate blocked"}
    assert run.record["finalOutput"] == "Gate blocked the workflow.\nReason: gate check blocked: no tests\n\nOn slow"


@pytest.mark.parametrize(
    ("answer", "fields", "status", "calls"),
    [
        ('{"n": 0}', {"task": "check"}, "completed", 1),
        ('{"n": 1}', {"task": "check"}, "completed", 2),
        ('{"n": 1}', {}, "blocked", 1),
        ("no figure", {}, "blocked", 1),
    ],
)
async def test_conditions_that_hold_pass_with_no_call(answer, fields, status, calls):
    gate = phase("check", "gate", eval=["{steps.a.json.n} <= 0", "true"], **fields)
    run = await Table({"a": answer, "check": "VERDICT: PASS"}).run(ask("a"), gate)
    assert (run.status, run.fresh) == (status, calls)


@pytest.mark.parametrize("answer", ["no JSON", '{"other": 1}'])
async def test_a_condition_on_a_missing_value_does_not_open_a_gate(answer):
    run = await Table({"a": answer}).run(ask("a"), phase("check", "gate", eval=["{steps.a.json.status} != failed"]))
    assert (run.status, run.partial) == ("blocked", answer)
    assert "{steps.a.json.status} has no value" in phases(run)["check"]["error"]


async def test_what_a_gate_skips_is_not_put_down_to_the_budget():
    each = phase("each", "map", over=[1, 2, 3], task="{item}", concurrency=1)
    run = await Table({"check": "VERDICT: BLOCK"}, {"1": 5}).run(each, phase("check", "gate", task="check"))
    found = phases(run)["each"]
    assert (found["error"], found["budgetTruncated"]) == ("2 item(s) skipped: gate blocked", False)
    assert [(item["stopReason"], item["error"]) for item in found["items"][1:]] == [("skipped", "stopped by gate")] * 2


@pytest.mark.parametrize(
    ("scorer", "good", "bad"),
    [
        ({"type": "exact-match", "value": "yes"}, "yes\n", "yes!"),
        ({"type": "contains", "value": "es"}, "yes", "no"),
        ({"type": "regex", "pattern": "^(?<digits>\\d+)$"}, "12", "x12"),
        ({"type": "regex", "pattern": "TODO", "negate": True}, "done", "a TODO"),
        ({"type": "json-schema", "schema": {"type": "array"}}, "[1]", "{}"),
        ({"type": "length-range", "min": 2, "max": 3}, "abc", "abcd"),
    ],
)
async def test_each_scorer_passes_and_blocks(scorer, good, bad):
    table, gate = Table({"a": [good, bad]}), phase("check", "gate", "a", score={"scorers": [scorer]})
    runs = [await table.run(ask("a"), gate, fresh=True) for _ in range(2)]
    assert [(run.status, phases(run)["check"]["json"]["results"][0]["passed"]) for run in runs] == [
        ("completed", True),
        ("blocked", False),
    ]


@pytest.mark.parametrize(
    ("fields", "judged", "combined", "status", "calls"),
    [
        ({"combine": "all"}, None, 0, "blocked", 1),
        ({"combine": "any"}, None, 1, "completed", 1),
        ({"combine": "weighted", "weights": [0.1, 0.3], "threshold": 0.25}, None, 0.25, "completed", 1),
        ({"combine": "weighted", "weights": [1, 1, 2]}, "SCORE: 0.5", 0.5, "completed", 2),
        ({"combine": "weighted", "weights": [1, 1, 2]}, "Rather good.", 0.25, "blocked", 2),
        ({"combine": "weighted", "weights": [2, 1, 1]}, "never asked", 0.5, "completed", 1),
    ],
)
async def test_scores_combine_and_the_judge_is_asked_only_if_it_can_matter(fields, judged, combined, status, calls):
    score = {"scorers": [{"type": "contains", "value": word} for word in ("On", "absent")], **fields}
    gate = phase("check", "gate", "a", score=score | ({"judge": {"task": "Rate"}} if judged else {}))
    run = await Table({"Rate": judged}).run(ask("a"), gate)
    assert (phases(run)["check"]["json"]["combined"], run.status, run.fresh) == (combined, status, calls)


async def test_a_gate_sends_its_direct_dependencies_back_and_others_read_the_accepted_answer():
    table = Table({"draft": ["poor", "good"], "check poor": "VERDICT: BLOCK", "check good": "VERDICT: PASS"})
    gate = phase("check", "gate", task="check {steps.draft.output}", onBlock="retry")
    run = await table.run(ask("notes"), ask("draft", None, "notes"), gate, ask("print", "print {steps.draft.output}"))
    assert table.prompts == ["notes", "draft", "check poor", "draft", "check good", "print good"]
    assert run.status == "completed"


async def test_a_phase_that_is_sent_back_does_not_take_the_retries_of_its_gate():
    table = Table({"draft": ["poor", None], "check": "VERDICT: BLOCK"})
    run = await table.run(
        ask("draft"), phase("check", "gate", "draft", task="check", onBlock="retry", retry={"max": 5})
    )
    assert (run.status, table.prompts) == ("blocked", ["draft", "check", "draft"])


@pytest.mark.parametrize(("approved", "status"), [(True, "completed"), (False, "blocked")])
async def test_an_approval_shows_what_it_is_about(monkeypatch, approved, status):
    asked = []

    async def operator(question):
        asked.append(question)
        return approved

    monkeypatch.setattr(Host.current, "operator", lambda background: operator)
    run = await Table().run(ask("plan"), phase("ok", "approval", "plan", task="Go ahead?"), ask("do", None, "ok"))
    assert (asked, run.status, run.fresh) == (["On plan\n\nGo ahead?"], status, 1 + approved)
    assert run.partial == ("On do" if approved else "On plan")


async def test_an_approval_that_outlasts_its_timeout_blocks(monkeypatch):
    monkeypatch.setattr(Host.current, "operator", lambda background: lambda _: asyncio.sleep(60, True))
    run = await Table().run(phase("ok", "approval", timeout=5000), ask("do", None, "ok"))
    assert (run.stopped_by, run.elapsed, run.fresh) == ("approval", 5, 0)


async def test_an_approval_with_no_operator_blocks():
    run = await Table().run(phase("ok", "approval", task="Go ahead?"), ask("do", None, "ok"))
    assert (run.status, run.stopped_by, run.fresh) == ("blocked", "approval", 0)
