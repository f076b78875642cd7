"""Untidy replies and errors, in real servers' words, and what each one means."""

import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import workflow_magics as wf
from tests.support.conversations import converse, opened
from tests.support.dialects import BY_PATH
from tests.support.server import KEY, Say
from workflow_magics.answers.reasoning import TAGS, part_reasoning
from workflow_magics.failures import CannotStart, ChildFailed, LimitRefused, Throttled, Unavailable


def outcome(server, chat, say, limit=None):
    """Gives the turn that a reply makes, or the failure."""
    server.respond = lambda _: say
    try:
        return converse(chat, [None], limit)[0]
    except (ChildFailed, CannotStart) as failure:
        return failure


def ending(reason, text="The three causes are", **more):
    return Say(text, edit=lambda reply: reply["choices"][0].update(finish_reason=reason), **more)


@pytest.fixture
def chat(server):
    return opened("m", base_url=server.url)


@pytest.mark.parametrize(
    ("text", "answer", "reasoning"),
    [
        ("<think>Maybe Lyon.</think>\n\nParis", "Paris", "Maybe Lyon."),
        ("\n<think>\n\n</think>\n\nParis\n", "Paris\n", None),
        ("<think>a</think><think>b</think>Paris", "Paris", "a\n\nb"),
        ("[THINK]Maybe Lyon.[/THINK]Paris", "Paris", "Maybe Lyon."),
        ("\ufeff<think>a</think>\n\n    return 1", "    return 1", "a"),
        ("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>Paris", "Paris", "a"),
        ("Maybe Lyon. No.</think>\n\nParis", "Paris", "Maybe Lyon. No."),
        ("Maybe Lyon.\r\n</think> \r\nParis", "Paris", "Maybe Lyon."),
        ("Maybe Lyon.</think>", "", "Maybe Lyon."),
        ("<think>a</think>End it with\n</think>\nlike so.", "End it with\n</think>\nlike so.", "a"),
        *(
            (text, text, None)
            for text in [
                "Wrap it in <think>a</think> tags.",
                "Like so: <think>a</think>\nand go on.",
                "The tag </think> ends it.",
                "It ends with:\n```\n</think>\n```",
                "  <thinker>René</thinker>",
            ]
        ),
    ],
)
def test_reasoning_in_the_text_is_parted_from_the_answer(text, answer, reasoning):
    assert part_reasoning(text) == (answer, reasoning, False)


@given(
    st.text("ab <>/\n", min_size=1).map(str.strip).filter(bool),
    st.text("ab <>/\n"),
    st.sampled_from(list(TAGS)),
    st.booleans(),
)
def test_an_answer_after_any_reasoning_reads_as_itself(answer, thought, tag, is_opened):
    assert part_reasoning(f"{tag * is_opened}{thought}{TAGS[tag]}\n{answer}").answer == answer


async def test_a_functions_reasoning_is_not_its_answer():
    replies = {"closed": "<think>Maybe Lyon.</think>\nParis", "open": "<think>Maybe Lyon"}

    async def model(prompt):
        return replies[prompt]

    run = await wf.run('return [await agent("closed"), await agent("open")]', model=model)
    assert (run.value, run.calls[1].cause) == (["Paris", None], "truncated")


def test_reasoning_from_a_field_or_from_the_text_goes_to_the_turn(server, client):
    turn = outcome(server, opened(client), Say("<think>Or Nice.</think>Paris, not <think>x</think>.", thinking="Lyon?"))
    assert (turn.answer, turn.reasoning) == ("Paris, not <think>x</think>.", "Lyon?\n\nOr Nice.")
    turn = outcome(server, opened(client), Say("<think>Maybe Lyon"))
    assert (turn.answer, turn.reasoning, turn.truncated) == ("", "Maybe Lyon", True)


def test_a_reply_is_an_answer_only_if_it_ended_by_itself(server, chat):
    for reason in [None, "", " ", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "COMPLETE", "tool_use"]:
        assert outcome(server, chat, ending(reason)).truncated is False, reason
    for reason in ["null", "FINISH_REASON_STOP"]:
        assert outcome(server, chat, ending(reason)).truncated is False, reason
    for reason in ["length", "LENGTH", "MAX_TOKENS", "model_length", "max_output_tokens"]:
        assert outcome(server, chat, ending(reason)).truncated, reason
    for reason in [
        "insufficient_system_resource",
        "abort",
        "error",
        "SAFETY",
        "sensitive",
        "repetition",
        "content_filter",
    ]:
        failure = outcome(server, chat, ending(reason))
        assert (type(failure), failure.detail.endswith(reason), failure.usage.output_tokens) == (ChildFailed, True, 20)


def test_a_reply_that_the_limit_ended_is_cut_off_whatever_the_server_calls_it(server, chat):
    def half_a_call(reply):
        reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = '{"text": "The fir'

    says = [
        Say(tools=[("note", {})], usage=(9, 256), edit=half_a_call),
        Say(thinking="Let me see", usage=(9, 256)),
        Say("Could not finish the message because max_tokens or model output limit was reached.", status=400),
    ]
    assert [outcome(server, chat, say, 256).truncated for say in says] == [True] * 3
    assert not outcome(server, chat, Say("Just fits", usage=(9, 256)), 256).truncated
    llama = Say("I was a young", usage=(9, 256), edit=lambda reply: reply.pop("incomplete_details"))
    assert outcome(server, opened("openai-responses:m", base_url=server.url), llama, 256).truncated


def test_the_name_that_answered_is_the_servers_own_or_none(server, client):
    named = outcome(server, opened(client), Say("a", edit=lambda reply: reply.update(model="another-2026")))
    unnamed = outcome(server, opened(client), Say("a", edit=lambda reply: reply.pop("model")))
    assert (named.answered_by, unnamed.answer, unnamed.answered_by) == ("another-2026", "a", None)


class Bill(BaseModel):
    total: Decimal


def test_tool_arguments_that_come_as_an_object_keep_their_digits(server, client):
    def as_an_object(reply):
        for call in [
            *reply.get("output", ()),
            *(each["message"]["tool_calls"][0]["function"] for each in reply.get("choices", ())),
        ]:
            call["arguments"] = {"total": 0.5}

    def respond(request):
        reply = BY_PATH[request.path].write(Say(tools=[("final_result", {"total": 0.5})]), 1, (1, 1))
        as_an_object(reply)
        return Say(raw=json.dumps(reply).replace("0.5", "12345678901234567.89"))

    server.respond = respond
    assert converse(opened(client, schema=Bill), [None])[0].answer == '{"total":12345678901234567.89}'


def test_the_commentary_before_a_final_answer_is_not_part_of_it(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)

    def with_commentary(reply):
        (message,) = reply["output"]
        aside = [{"type": "output_text", "text": "Let me look.", "annotations": []}]
        reply["output"] = [message | {"phase": "commentary", "content": aside}, message | {"phase": "final_answer"}]

    assert outcome(server, opened("openai:loopback"), Say("Paris", edit=with_commentary)).answer == "Paris"


def test_an_error_inside_a_200_is_that_error(server, client):
    cases = [
        ({"code": 429, "message": "Slow down"}, Throttled, False),
        ({"code": "rate_limit_exceeded", "message": "Slow down"}, Throttled, False),
        ({"type": "overloaded_error", "message": "Overloaded"}, Throttled, False),
        ({"code": 502, "message": "Provider returned error"}, Unavailable, True),
        ({"code": "server_error", "message": "It broke"}, Unavailable, True),
        ({"code": 401, "message": "No auth credentials found"}, CannotStart, None),
        ({"code": "insufficient_quota", "message": "Pay up"}, CannotStart, None),
        ({"message": "It broke"}, ChildFailed, True),
    ]
    chat = opened(client)
    for error, kind, billed in cases:
        failure = outcome(server, chat, Say(raw=json.dumps({"error": error})))
        assert (type(failure), getattr(failure, "billed", None), error["message"] in str(failure)) == (
            kind,
            billed,
            True,
        )


def test_a_blank_error_beside_an_answer_is_none(server, client):
    say = Say("an answer", edit=lambda reply: reply.update(error={"code": 0, "message": ""}))
    assert outcome(server, opened(client), say).answer == "an answer"


def test_an_error_after_half_an_answer_is_a_failure_with_its_usage(server, chat):
    error = {"code": 429, "message": "Upstream gave up"}
    failure = outcome(server, chat, Say("The first", edit=lambda reply: reply["choices"][0].update(error=error)))
    assert (type(failure), failure.detail, failure.usage.output_tokens) == (
        ChildFailed,
        "HTTP 429: Upstream gave up",
        9,
    )


def test_a_stream_that_opens_with_overloaded_is_throttling(server):
    event = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    say = Say(raw=f"event: error\ndata: {json.dumps(event)}\n\n")
    assert type(outcome(server, opened("anthropic:m", base_url=server.url), say, 32_768)) is Throttled


TPM = "on tokens per min (TPM): Limit 30000,"
GEMINI = "You exceeded your current quota. Quota exceeded for metric: generate_content_free_tier_requests, limit:"
ERRORS = [
    (429, f"Rate limit reached for gpt-5 {TPM} Used 28770, Requested 7592. Please try again in 976ms.", Throttled),
    (429, f"Request too large for gpt-5 {TPM} Requested 546.", Throttled),
    (429, f"Request too large for gpt-5 {TPM} Requested 31538.", LimitRefused),
    (413, f"Request too large for model `llama` {TPM} Requested 31538, please reduce your message size", LimitRefused),
    (429, "Rate limit of 50000 per 60s exceeded for UserByModelByMinuteUncachedInputTokens.", Throttled),
    (
        429,
        "This request would exceed the rate limit for your organization of 20,000 input tokens per minute.",
        Throttled,
    ),
    (429, f"{GEMINI} 10, model: gemini-3-flash. Please retry in 57.2s.", Throttled),
    (429, f"{GEMINI} 0, model: gemini-3-pro. Please retry in 57.2s.", CannotStart),
    (429, f"{GEMINI} 20. quotaId: GenerateRequestsPerDayPerProjectPerModel-FreeTier", CannotStart),
    (429, "Request too large for gpt-5 on tokens per min (TPM): Limit 0, Requested 20.", CannotStart),
    (429, "Rate limit exceeded: free-models-per-day. Add 10 credits to unlock 1000 free model requests", CannotStart),
    (402, "This request requires more credits, or fewer max_tokens. You can only afford 3919.", LimitRefused),
    (402, "This request requires more credits, or fewer max_tokens. You can only afford 0.", CannotStart),
    (402, "Insufficient credits", CannotStart),
    (403, 'gpt-5 requires moderation on OpenRouter. Your input was flagged for "harassment".', ChildFailed),
    (403, "Key limit exceeded (total limit).", CannotStart),
    (400, "max_tokens is too large: 32768. This model supports at most 16384 completion tokens.", LimitRefused),
    (400, "max_tokens: 32768 > 8192, which is the maximum allowed number of output tokens", LimitRefused),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", LimitRefused),
    (400, "This model's maximum context length is 8192 tokens. However, you requested 32800 tokens", LimitRefused),
    (400, "Unsupported value: 'temperature' does not support 0 with this model.", ChildFailed),
    (500, "It broke", Unavailable),
    (502, "Bad gateway", Unavailable),
]


def test_what_each_error_means(server, client):
    chat = opened(client)
    meanings = [(status, text, type(outcome(server, chat, Say(text, status=status)))) for status, text, _ in ERRORS]
    assert meanings == ERRORS


def test_an_error_in_the_shape_that_aws_uses_gives_its_words(server, chat):
    body = {"Error": {"Message": "Too long", "Code": "ValidationException"}, "ResponseMetadata": {"RetryAttempts": 0}}
    assert outcome(server, chat, Say(raw=json.dumps(body), status=400)).detail == "HTTP 400: Too long"


def test_geminis_error_in_a_list_gives_its_words_and_its_pause(server, chat):
    body = [{"error": {"code": 429, "message": "Please retry in 57.2s.", "status": "RESOURCE_EXHAUSTED"}}]
    failure = outcome(server, chat, Say(raw=json.dumps(body), status=429))
    assert (failure.detail, failure.retry_after) == ("HTTP 429: Please retry in 57.2s.", 57.2)
