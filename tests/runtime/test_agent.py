"""The arguments of `agent()`. A bad one is a fault, found before anything is spent."""

import asyncio
import threading

import pytest

import workflow_magics as wf

PROMPT = "agent() requires a non-empty prompt string"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", PROMPT),
        ("' \\n'", PROMPT),
        ("None", PROMPT),
        ("['a']", PROMPT),
        ("'a', {'label': 'x'}", "takes its options as keywords"),
        ("'a', lable='x'", "has no option lable. Did you mean label?"),
        ("'a', temperature=0", 'Write settings={"temperature"'),
        ("'a', max_tokens=9", "Did you mean max_output_tokens?"),
        ("'Sum up <coroutine object agent at 0x7f01>'", "Put `await` before that agent("),
        ("'a', maxTurns=2", "Did you mean max_turns?"),
        *[
            (f"'a', {name}=1", f"{name} is deferred, and not supported by this engine")
            for name in ("effort", "isolation", "agentType", "agent_type")
        ],
        *[
            (f"'a', {name}=1", f"{name} was removed")
            for name in ("repair", "maxAnswerChars", "max_answer_chars", "maxItemChars", "schemaMaxLength")
        ],
        *[
            (f"'a', {name}=0", f"{name} must be a whole number")
            for name in ("attempts", "timeout_ms", "max_turns", "max_tool_calls")
        ],
        ("'a', attempts=1.5", "attempts must be a whole number"),
        ("'a', choice=['only']", "two or more"),
        ("'a', choice=['same', 'same']", "two or more"),
        ("'a', choice='yes,no'", "must be a list of strings"),
        ("'a', choice=['y', 'n'], schema={'type': 'object'}", "schema or choice, not both"),
        ("'a', schema={'type': 'array'}", "an object at its root"),
        ("'a', schema={'type': 'object', 'required': 'x'}", "not valid JSON Schema"),
        ("'a', schema={'type': 'object', 'properties': {'x': {'$ref': 'other.json'}}}", "remote $ref"),
        ("'a', schema={'type': 'object', 'properties': {'x': {'$ref': '#/$defs/x'}}}", "does not define"),
        ("'a', schema='int'", "Pydantic model class or a JSON Schema"),
        ("'a', tools=len", "must be a list of functions"),
        ("'a', tools=[lambda: 1]", "use `def`"),
        ("'a', tools=[len]", "cannot honour tools"),
        ("'a', settings={'max_tokens': 5}", "use the option max_output_tokens"),
        ("'a', key=object()", "key must be JSON"),
        ("'a', model='x', provider='opnai'", 'no subagent provider registered for "opnai". Did you mean openai?'),
    ],
)
async def test_a_bad_argument_ends_the_run_even_if_caught(model, arguments, message):
    run = await wf.run(f"try: await agent({arguments})\nexcept BaseException: return 'fine'", model=model)
    assert (run.status, model.requests) == ("error", 0)
    assert run.error.startswith("agent() ")
    assert message in run.error


async def test_a_fault_in_one_branch_ends_the_whole_run(model):
    run = await wf.run('await parallel([agent("fine"), agent("")])', model=model)
    assert (run.status, run.error.startswith(PROMPT), model.running) == ("error", True, 0)
    assert "in branch 1 of its fan-out" in run.error


async def test_with_no_model_it_says_how_to_choose_one_sim_first():
    run = await wf.run('await agent("a")')
    assert run.error.startswith("agent() could not start a child: no model was chosen. Use --model sim")


async def test_a_deployment_may_set_the_model_and_a_call_may_override_it(model, monkeypatch):
    monkeypatch.setenv("WORKFLOW_MODEL", "sim")

    async def script():
        await wf.agent("a")
        await wf.agent("b", model=model)

    assert [call.model for call in (await wf.run(script)).calls] == ["sim", "function:Fake"]


async def test_children_are_leaves(model):
    async def delegating(prompt):
        return await wf.agent(prompt, model=model)

    run = await wf.run('await agent("a")', model=delegating)
    assert (run.status, "Children are leaves" in run.error, model.requests) == ("error", True, 0)


async def test_outside_a_run_it_says_where_it_works():
    with pytest.raises(wf.Refused, match="only during a run"):
        await wf.agent("a")


@pytest.mark.parametrize(
    ("answer", "chosen"), [("no", "no"), (" no\n", "no"), ('"no"', "no"), ("No", "no"), ("no, sadly", None)]
)
async def test_a_choice_must_be_a_member(answer, chosen):
    run = await wf.run('return await agent("Ship?", choice=["yes", "no"])', model=wf.Sim(reply=lambda _: answer))
    assert run.value == chosen


async def test_json_in_a_code_fence_is_read():
    sim = wf.Sim(reply=lambda _: 'Here you are:\n```json\n{"n": 1}\n```')
    assert (await wf.run('return await agent("a", schema={"type": "object"})', model=sim)).value == {"n": 1}


async def test_a_model_function_is_told_the_system_prompt_the_contract_and_the_correction(model):
    await wf.run('await agent("Ship?", system="Be brief", choice=["yes", "no"])', model=model)
    first, second = model.prompts
    assert first.startswith('Be brief\n\nShip?\n\nAnswer with exactly one of ["yes", "no"]')
    assert second.startswith(first)
    assert "That was not accepted" in second


async def test_a_call_records_what_happened_to_it():
    sim = wf.Sim(latency=2, input_tokens=1000, output_tokens=100, price=(1, 10), reply=str.upper)
    [call] = (await wf.run('await agent("hello", label="greet", phase="open")', model=sim)).calls
    assert (call.label, call.phase, call.prompt, call.answer, call.model) == ("greet", "open", "hello", "HELLO", "sim")
    assert (call.status, call.cause, call.replayed) == ("completed", None, False)
    assert (call.attempts, call.turns, call.tool_calls, call.tokens, float(call.cost)) == (1, 1, 0, 1100, 0.002)


def test_a_model_function_that_is_not_async_still_runs_at_the_full_width():
    together = threading.Barrier(40, timeout=30)
    script = "return await parallel(agent(str(n)) for n in range(40))"
    run = asyncio.run(wf.run(script, model=lambda _: str(together.wait()), concurrency=40))
    assert sorted(map(int, run.value)) == list(range(40))


async def test_usage_that_makes_no_sense_is_not_recorded_and_the_answer_is_kept():
    async def model(prompt):
        return wf.Reply("paid", input_tokens=-3, output_tokens=2, cost=float("nan"))

    run = await wf.run('return await agent("a")', model=model)
    assert (run.value, run.tokens, run.cost) == ("paid", None, None)
