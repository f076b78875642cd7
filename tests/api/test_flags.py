"""Flags as people type them, and the keywords that mirror them."""

import pytest

import workflow_magics as wf
from workflow_magics import cli


def after(kernel, flags, expression):
    kernel.ok(f"%%workflow {flags}\nreturn args")
    return kernel.value(f"(lambda run: {expression})(__import__('workflow_magics').load())")


@pytest.mark.parametrize(
    ("flags", "axis", "value"),
    [
        ("--total-agents 10_000", "totalAgents", 10_000),
        ("--total-agents 10,000", "totalAgents", 10_000),
        ("--total-agents=2M", "totalAgents", 2_000_000),
        ("--totalAgents 1.5k", "totalAgents", 1500),
        ("\u2014total_agents\u00a09  # pasted from a document", "totalAgents", 9),
        ("--total-agents $nine", "totalAgents", 9),
        ("--total-agents {nine}", "totalAgents", 9),
        ("--runtime-ms 1500", "runtimeMs", 1500),
        ("--runtime 10m", "runtimeMs", 600_000),
        ("--timeout 1.5 s", "timeoutMs", 1500),
        ('--budget {"toolCalls": 3, "turns": 2}', "toolCalls", 3),
        ("""--budget '{"toolCalls": 3}'""", "toolCalls", 3),
        ("--budget {'tool_calls': 3}", "toolCalls", 3),
    ],
)
def test_a_value_reads_as_a_person_means_it(kernel, flags, axis, value):
    kernel.ok("nine = 9")
    assert after(kernel, flags, f"run.budget[{axis!r}]") == value


@pytest.mark.parametrize(
    ("flags", "args"),
    [
        ("", {}),
        (
            '--args {"path": "C:\\\\a b", "price": "$5 {x} --turns # 1"}',
            {"path": "C:\\a b", "price": "$5 {x} --turns # 1"},
        ),
        ("--args $data", {"n": [1]}),
        ("--args '$data'", "$data"),
        ("--args \u201ctwo words\u201d", "two words"),
        ("--args [1, 2]", [1, 2]),
    ],
)
def test_only_a_whole_value_is_expanded(kernel, flags, args):
    kernel.ok("data = {'n': [1]}")
    assert after(kernel, flags, "run.value") == args


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--total-agents 0,50", "is ambiguous"),
        ("--total-agents 10.000", "is ambiguous"),
        ("--total-agents -1", "must be a whole number"),
        ("--timeout soon", "or a time like 30s"),
        ("--turns", "needs a value"),
        ("--fresh yes", "takes no value"),
        ("--name two words", "Put quotes around"),
        ("--name 'open", "never closed"),
        ("--args {broken: }", "is not valid JSON"),
        ("--args $missing", "missing, which is not defined"),
        ("--runtime 1s --runtime-ms 2", "given twice"),
        ('--turns 2 --budget {"turns": 3}', "given twice"),
        ('--budget {"totalAgent": 3}', "Did you mean totalAgents?"),
        ("--fresh --replay-only", "contradict"),
        ("-o 2nd", "must be a variable name"),
        ("model=sim", "Did you mean --model?"),
        ("--model gpt", "needs a provider and a name"),
        ("--model m --provider nowhere", 'no subagent provider registered for "nowhere"'),
        ("--base-url localhost:8080", "must be a URL like"),
    ],
)
def test_a_bad_flag_names_its_cause_and_leaves_no_run(kernel, workspace, flags, message):
    assert message in kernel.run(f"%%workflow {flags}\nreturn 1").stderr
    assert not list(workspace.iterdir())


def test_every_bad_flag_is_named_at_once(kernel):
    lines = kernel.run("%%workflow --modle sim --turns 0 --fresh --fresh\nreturn 1").stderr.splitlines()
    assert [line.removeprefix("UsageError: ").split()[0] for line in lines] == ["--modle", "--fresh", "--turns"]


async def test_a_bad_keyword_is_named_in_its_own_spelling():
    with pytest.raises(wf.Refused, match=r"total_agent is not an option\. Did you mean total_agents\?\nturns must"):
        await wf.run("return 1", total_agent=2, turns=0)


async def test_a_key_given_in_place_of_its_variable_is_refused_and_not_echoed():
    with pytest.raises(wf.Refused, match="not the key itself") as refusal:
        await wf.run("return 1", api_key_env="sk-0123456789")
    assert "0123456789" not in str(refusal.value)


async def test_all_that_is_wrong_with_meta_is_named_in_one_message():
    with pytest.raises(wf.Refused) as refusal:
        await wf.run("return 1", meta={"name": " ", "owner": "x", "phases": [{"title": "a"}, {}]})
    assert str(refusal.value) == (
        "invalid meta: meta.owner is not a field. meta.name must be a non-empty string. "
        "meta.description must be a non-empty string. meta.phases[1] needs a title."
    )


async def test_meta_names_the_report_and_lists_its_phases_from_the_start():
    meta = {"name": "Audit", "description": "Checks the books", "phases": [{"title": "Later"}]}
    report = (await wf.run("return 1", meta=meta)).report
    assert report.startswith("# Audit: completed\n\nChecks the books")
    assert "| Later | 0 |" in report


async def test_args_must_be_json_and_the_script_gets_a_copy():
    mine = {"items": [1]}
    assert (await wf.run("args['items'].append(2)\nreturn args", args=mine)).value == {"items": [1, 2]}
    assert mine == {"items": [1]}
    with pytest.raises(wf.Refused, match=r"args must be JSON.*args\['f'\]"):
        await wf.run("return 1", args={"f": len})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", "--cal", "1"], "--cal is not an option. Did you mean --call?\nUsage: workflow-magics show [RUN]"),
        (["show", "--call"], "--call needs a value: --call N."),
        (["show", "--call=1", "\u2014call", "2"], "--call is given twice."),
        (["show", "--turns", "2"], "--turns is not an option."),
        (["show", "--all", "a", "b"], "That is too many runs."),
        (["prune", "--yes=no"], "--yes takes no value (got no)."),
        (["whatif", "a", "--turns", "2", "b"], "That is too many runs."),
        (["whatif", "--runtime", "1s", "--runtime-ms", "2"], "--runtime-ms is given twice."),
        (["run", "job.py", "--fresh=no"], "--fresh takes no value (got no)."),
    ],
)
def test_a_command_words_its_refusals_as_a_cell_does(capsys, words, message):
    assert cli.main(words) == 2
    assert message in capsys.readouterr().err


def test_a_quoted_word_or_a_variable_is_never_taken_for_a_flag(kernel):
    kernel.ok("%%workflow\nreturn 1")
    kernel.ok("word = '--yes'")
    for typed in ("'--yes'", "$word"):
        assert "There is no run --yes" in kernel.run(f"%workflow prune {typed}").stderr
    assert len(wf.runs()) == 1
