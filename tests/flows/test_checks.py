"""Reading a flow, refusing a bad one, and its two little languages."""

import contextlib
import gc
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workflow_magics as wf
from tests.support.flows import Table, ask, flow_of, phase, statuses
from workflow_magics.api.cells import Cell
from workflow_magics.api.options import Options
from workflow_magics.api.sources import flows, saved
from workflow_magics.flows import conditions, placeholders
from workflow_magics.flows.schema import PHASE_TYPES

PLAIN = '{\n  "name": "test",\n  "phases": [\n    {"id": "a", "task": "Say \\"é\\" // twice, ]"}\n  ]\n}\n'


async def refusal(source, **options):
    with pytest.raises(wf.Refused) as refused:
        await wf.run(source, model="sim", **options)
    return str(refused.value)


async def test_a_bad_flow_gets_all_its_problems_at_once_and_no_run(workspace):
    flow = flow_of(
        ask("find", "List {args.dirr}", dependOn=[]),
        phase("each", "mapp", task="x"),
        ask("sum", "Sum {steps.fnd.output}", when="{steps.find.output} = 1"),
        ask("a", None, "b"),
        ask("b", None, "a", retry={"max": "2"}),
        phase("sh", "script", run="echo {steps.find.output}"),
        budget={"maxUsd": 1},
    )
    heading, *problems = (await refusal(flow, args={"dir": "."})).split("\n  ")
    expected = {
        "$.budget.maxUsd": "Did you mean maxUSD?",
        "$.phases[0].dependOn": "Did you mean dependsOn?",
        "$.phases[1].type": "Did you mean map?",
        "$.phases[2].when": "(write ==)",
        "$.phases[4].retry.max": "must be a whole number",
        "$.phases[0].task": "Did you mean dir?",
        "$.phases[2].task": "Did you mean find?",
        "$.phases[5].run": "Make run an array",
        "$.phases[3]": "a needs b needs a",
    }
    assert heading == "The flow has 9 problems:"
    assert [problem.split()[0] for problem in problems] == list(expected)
    assert [problem for problem, fix in zip(problems, expected.values(), strict=True) if fix not in problem] == []
    assert not list(workspace.iterdir())


@pytest.mark.parametrize(
    ("flow", "said"),
    [
        ({"phases": [ask("a")]}, "$.name is missing"),
        (ask("a"), "$ is a phase, and not a flow"),
        (flow_of(ask("a"), ask("b", dependsOn="a")), "$.phases[1].dependsOn must be an array (got 'a'). Put it in ["),
        (flow_of(ask("a", optional="true")), "Write it without quotes"),
        (flow_of(ask("a", tools=["read", "look_up"])), "$.phases[0].tools[1] is 'look_up', which is unknown"),
        (flow_of(ask("a"), budget={"maxUSD": None}), "$.budget.maxUSD may not be null"),
        (flow_of(), "$.phases is empty"),
        (flow_of(ask("a"), ask("a")), "$.phases[1].id is 'a', as $.phases[0].id is"),
        (flow_of(ask("a", final=True), ask("b", final=True)), "$.phases[1].final is true"),
        (flow_of(ask("a", over=[1])), 'Did you mean "type": "map"?'),
        (flow_of(ask("a", "{previous.output}")), "Add dependsOn"),
        (flow_of(ask("a"), ask("b", "{steps.a}")), "a step gives {steps.a.output}"),
        (flow_of(ask("a"), ask("b", when="steps.a.output")), "needs braces"),
        (flow_of(ask("a", expect={"type": "objekt"})), "$.phases[0].expect is not valid JSON Schema"),
        (flow_of(ask("a", context=["notes/absent.md"])), "$.phases[0].context[0] names the file notes/absent.md"),
        (flow_of(phase("a", "gate")), "needs eval, score or a task"),
        (flow_of(phase("a", "race", branches=[{"task": "x"}])), "$.phases[0].branches needs at least 2"),
        (flow_of(phase("a", "loop", task="x", maxIterations=101)), "maxIterations must be less than or equal to 100"),
        (flow_of(phase("a", "flow", **{"def": [{"id": "x"}]})), "$.phases[0].def.phases[0].task is missing"),
        (flow_of(ask("a"), args={"x": {"required": True}}), "$.args.x is required"),
    ],
)
async def test_a_problem_is_named_with_its_path(flow, said):
    assert said in await refusal(flow)


@pytest.mark.parametrize(
    ("declared", "good", "bad"),
    [
        ({"type": "string"}, "1", 1),
        ({"type": "number"}, 1.5, True),
        ({"type": "boolean"}, False, "maybe"),
        ({"type": "enum", "values": ["a", "b"]}, "b", "c"),
        ({"type": "relative-path"}, "src/a", "src/../../a"),
    ],
)
async def test_an_arg_is_held_to_its_type(declared, good, bad):
    flow = flow_of(ask("a", "{args.x}"), args={"x": declared | {"default": good}})
    assert (await wf.run(flow, model=Table().sim)).value == f"On {placeholders.as_text(good)}"
    assert "$.args.x must be" in await refusal(flow, args={"x": bad})


async def test_a_model_that_cannot_start_is_found_before_any_spend():
    run = await Table().run(ask("a"), ask("b", None, "a", model="nonsense"))
    assert (run.status, run.fresh) == ("error", 0)
    assert run.error.startswith("phase b cannot start its model")


async def test_a_syntax_error_gives_its_line_and_column(workspace):
    (file := workspace / "flow.json").write_text(PLAIN.replace('"a",', '"a"'))
    assert "on line 4, column 16" in await refusal(file)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode(),
        PLAIN.encode("utf-16"),
        PLAIN.replace('"}', '"}, /* more to come */').replace('"test",', '"test", // its name').encode(),
        PLAIN.replace('"name"', "\u201cname\u201d").replace("  ", "\u00a0 ").encode(),
        f"```json\n{PLAIN}```".encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "comments", "pasted", "fenced"],
)
async def test_a_file_loads_as_people_save_it(workspace, data):
    (file := workspace / "flow.json").write_bytes(data)
    assert (await wf.run(file, model=Table().sim)).value == 'On Say "é" // twice, ]'


async def test_an_answer_is_never_a_placeholder_or_a_condition():
    table = Table({"a": 'no" || true || "{args.x}'})
    run = await table.run(
        ask("a"),
        ask("bare", when="{steps.a.output} == yes"),
        ask("quoted", when='"{steps.a.output}" == "yes"'),
        ask("echo", "{steps.a.output} { args.x } {prose}"),
        args={"x": "expanded"},
    )
    assert statuses(run) == {"a": "done", "bare": "skipped", "quoted": "skipped", "echo": "done"}
    assert table.prompts[-1] == 'no" || true || "{args.x} { args.x } {prose}'


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("true || false && false", True),
        ("(true || false) && false", False),
        ("!1 == 2", True),
        ("{args.ten} > 9", True),
        ("{args.ten} == 10.0", True),
        ("b > a", True),
        ("{args.word} >= 0.8", False),
        ("{args.word} == unknown && {args.word} != 'a || b'", True),
        ("{args.none} == null && !{args.none}", True),
        ("{args.list.1} == 2 && {args.list.length} == 2", True),
        ("{args.list.5} < 1", False),
        ("{args.word} contains 'know'", True),
    ],
)
def test_a_condition(condition, holds):
    assert (
        conditions.holds(condition, {"args": {"ten": "10", "word": "unknown", "none": None, "list": [1, 2]}}) is holds
    )


PIECES = [*"{}()!<>=&|\"'\\. \n", "||", "&&", "==", "{args.x}", "{args.x.0}", "{args.", "a", "1", "1e9999", "null", "é"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def _parse_both(text):
    values = {"args": {"x": "{args.x} || ("}}
    assert isinstance(placeholders.fill(text, values, lambda _: None), str)
    try:
        assert conditions.holds(text, values) in (True, False)
    except conditions.Malformed as refused:
        assert 10 < len(str(refused)) < 200


def _steps_taken(text):
    """Calls, not seconds, so that a busy machine cannot fail the test."""
    calls = []
    conditions.parse.cache_clear()
    gc.disable()  # or the finalizers of other tests' garbage would be counted too
    sys.setprofile(lambda *_: calls.append(None))
    try:
        _parse_both(text)
    finally:
        sys.setprofile(None)
        gc.enable()
    return len(calls)


@settings(max_examples=200)
@given(TEXTS, TEXTS, st.sampled_from(["", " || ", " && "]))
def test_the_parsers_give_a_result_or_refuse_in_steps_that_grow_with_the_length(opening, repeated, joint):
    for text in (opening, opening + joint.join([repeated] * 50)):
        assert _steps_taken(text) <= 100 * (len(text) + 1)


@pytest.mark.parametrize("unit", ["{", "{a", "a.", "(", "!", " ", '"\\', "'", "\u201c", "1", "a|"])
def test_no_pattern_goes_back_over_a_long_text(unit):
    """Steps inside a regular expression cannot be counted, but one that was quadratic would take an hour on these."""
    for opening in ("", "{", "1 < "):
        _parse_both(f"{opening}{unit * 200_000}x")


JSON = st.recursive(
    st.sampled_from(
        [None, True, 0, 2, -1.5, "", "a", "{steps.a.json}", "{args}", "{steps}", "{item.x}", "graft", "json"]
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["id", "task", "type", "phases", "scorers"]), inner, max_size=2)
    ),
    max_leaves=4,
)
FIELDS = sorted({field.alias for model in PHASE_TYPES.values() for field in model.model_fields.values()})


@settings(max_examples=300)
@given(st.sampled_from(list(PHASE_TYPES)), st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=3), JSON)
def test_any_json_is_either_a_flow_or_refused(kind, fields, args):
    flow = flow_of(ask("a"), phase("b", kind, task="x") | fields, **({"args": {"x": args}} if args else {}))
    with contextlib.suppress(wf.Refused):
        script, _ = flows.prepare(Cell("taskflow", flow), Options(), saved.SearchPath.beside(None), typed=())
        assert json.loads(script.text) == flow
