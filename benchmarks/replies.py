"""The server's replies in each protocol: an answer, or a call of the tool."""

import json
from typing import Any

from benchmarks.probes.shapes import ANSWER, MODELS, TOOL_RESULT
from benchmarks.server import Respond, ok

_ARGUMENTS = {"topic": "refunds"}
_FUNCTION = {"name": "look_up", "arguments": json.dumps(_ARGUMENTS)}


def answering(protocol: str, shape: str) -> Respond:
    """Answers every request. With tools it first asks for one, so that no client can answer a row in one turn."""
    reply = {"chat": _chat, "responses": _responses, "messages": _messages}[protocol]
    answer, tool_call = ok(reply(calls_tool=False)), ok(reply(calls_tool=True))

    def respond(body: bytes) -> bytes:
        if shape == "tools" and TOOL_RESULT.encode() not in body:
            return tool_call
        return answer

    return respond


def _chat(calls_tool: bool) -> dict[str, Any]:
    if calls_tool:
        message = {"content": None, "tool_calls": [{"id": "call", "type": "function", "function": _FUNCTION}]}
    else:
        message = {"content": ANSWER}
    finish_reason = "tool_calls" if calls_tool else "stop"
    return {
        "id": "reply",
        "object": "chat.completion",
        "created": 1,
        "model": MODELS["chat"],
        "choices": [{"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}],
        "usage": {
            "prompt_tokens": 20,
            "completion_tokens": 9,
            "total_tokens": 29,
            "prompt_tokens_details": {"cached_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _responses(calls_tool: bool) -> dict[str, Any]:
    if calls_tool:
        item = {"type": "function_call", "call_id": "call", **_FUNCTION}
    else:
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        item = {"type": "message", "role": "assistant", "content": [text]}
    return {
        "id": "reply",
        "object": "response",
        "created_at": 1,
        "model": MODELS["responses"],
        "status": "completed",
        "output": [{"id": "item", "status": "completed", **item}],
        "usage": {
            "input_tokens": 20,
            "output_tokens": 9,
            "total_tokens": 29,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _messages(calls_tool: bool) -> dict[str, Any]:
    if calls_tool:
        block = {"type": "tool_use", "id": "call", "name": "look_up", "input": _ARGUMENTS}
    else:
        block = {"type": "text", "text": ANSWER}
    return {
        "id": "reply",
        "type": "message",
        "role": "assistant",
        "model": MODELS["messages"],
        "content": [block],
        "stop_reason": "tool_use" if calls_tool else "end_turn",
        "usage": {"input_tokens": 20, "output_tokens": 9},
    }
