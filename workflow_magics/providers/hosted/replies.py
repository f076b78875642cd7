"""The one reader from a hosted model's reply to a turn."""

import json
import re
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart

from workflow_magics.answers.reasoning import joined, part_reasoning
from workflow_magics.budget.usage import Usage
from workflow_magics.failures import ChildFailed, Unavailable
from workflow_magics.providers.base import Turn
from workflow_magics.providers.http.wire import Wire
from workflow_magics.tools.base import ToolCall

# The finish reasons that pydantic-ai does not know on every client, in lower case and without separators.
_ENDED = re.compile(
    r"stop(ped|sequence|word|string)?|eos(token|found)?|end(of)?(turn|text)|completed?|finished|normal"
    r"|tool(use|calls?)|functioncall|null|none"  # the last two are a missing reason, written as text
)
_CUT_OFF = re.compile(r"(max|model)?length|max(output|completion|new)?tokens|tokenlimit")
_IMPOSSIBLE = -9999.0


def as_sent(response: ModelResponse, wire: Wire) -> ModelResponse:
    """Gives the reply with the text and the tool arguments that the server sent, where an SDK would change them."""
    parts = [
        replace(part, args=wire.arguments[part.tool_call_id])
        if type(part) is ToolCallPart and part.tool_call_id in wire.arguments
        else part
        for part in response.parts
    ]
    return replace(response, parts=parts if wire.text is None else [*parts, TextPart(wire.text)])


def turn_of(
    response: ModelResponse, wire: Wire, usage: Usage | None, limit: int | None, answers: list[ToolCallPart]
) -> Turn:
    """Reads a reply, in which the tool calls `answers` carry the answer. Raises `ChildFailed` if it did not finish."""
    cut_off = _was_cut_off(response, usage)
    texts = [part for part in response.parts if isinstance(part, TextPart)]
    final = [part for part in texts if (part.provider_details or {}).get("phase") == "final_answer"]
    text = part_reasoning("".join(part.content for part in final) or response.text or "")
    turn = Turn(
        "\n".join(dict.fromkeys(map(_arguments, answers))) or text.answer,  # the contract will not pick one of two
        usage,
        [
            ToolCall(call.tool_call_id, call.tool_name, _arguments(call))
            for call in response.tool_calls
            if call not in answers
        ],
        reasoning=joined(response.thinking, text.reasoning),
        logprobs=_logprobs(response, final or texts),
    )
    # vLLM and others call a reply finished although the limit ended it in a tool call, or before any answer.
    at_limit = bool(limit and usage and (usage.output_tokens or 0) >= limit)
    whole = wire.tells_cut_off and all(map(_is_whole, response.tool_calls)) and (turn.tool_calls or not turn.is_blank)
    turn.truncated = cut_off or (at_limit and not whole) or (text.unclosed and not response.tool_calls)
    return turn


def answered_by(response: ModelResponse, wire: Wire, asked: str) -> str | None:
    """Gives the model's name in the reply. Where that has none, pydantic-ai fills in the name that was asked for."""
    name = wire.model if wire.seen else response.model_name
    return name if isinstance(name, str) and name.strip() and (wire.seen or name != asked) else None


def _logprobs(response: ModelResponse, texts: list[TextPart]) -> Any:
    """Gives the logprobs of a reply, which the Responses API has on each of its texts."""
    found = (response.provider_details or {}).get("logprobs")
    found = found or [token for part in texts for token in (part.provider_details or {}).get("logprobs", ())]
    # JSON has no infinity, so an impossible token gets the figure that OpenAI gives one.
    return json.loads(json.dumps(found), parse_constant=lambda _: _IMPOSSIBLE) if found else None


def _was_cut_off(response: ModelResponse, usage: Usage | None) -> bool:
    """Tells a reply that reached a length limit from one that ended by itself. Raises for any other ending."""
    details = response.provider_details or {}
    reason = details.get("finish_reason")
    spelling = "".join(filter(str.isalnum, str(reason or ""))).lower().removeprefix("finishreason")
    if response.finish_reason in ("content_filter", "error"):
        why = details.get("refusal") or reason or response.finish_reason
        raise ChildFailed("provider-error", f"the provider ended the reply: {why}", usage)
    if response.finish_reason == "length" or _CUT_OFF.fullmatch(spelling):
        return True
    if response.state == "suspended" or not (response.finish_reason or not spelling or _ENDED.fullmatch(spelling)):
        raise ChildFailed("provider-error", f"the provider left the reply unfinished: {reason}", usage)
    if response.state != "complete" and not response.finish_reason and not spelling:
        raise Unavailable("transport", "the reply broke off")  # and the usage so far is not its bill
    return False


def _arguments(call: ToolCallPart) -> str:
    return (
        (call.args.strip() or "{}") if isinstance(call.args, str) else json.dumps(call.args or {}, ensure_ascii=False)
    )


def _is_whole(call: ToolCallPart) -> bool:
    try:
        json.loads(_arguments(call))
    except (ValueError, RecursionError):
        return False
    return True
