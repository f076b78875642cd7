"""One row in each protocol, as a user would write it on the vendor's client. Each gives the answer's text."""

import json
from typing import Any

from benchmarks.probes.shapes import MESSAGES_LIMIT, MODELS, Label, look_up

_SCHEMA = Label.model_json_schema()
_FORMAT = {"name": "Label", "schema": _SCHEMA}
_TOOL = {"name": "look_up", "description": look_up.__doc__}
_PARAMETERS = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}

_CHAT_OPTIONS = {
    "text": {},
    "schema": {"response_format": {"type": "json_schema", "json_schema": _FORMAT}},
    "tools": {"tools": [{"type": "function", "function": {**_TOOL, "parameters": _PARAMETERS}}]},
}
_RESPONSES_OPTIONS = {
    "text": {},
    "schema": {"text": {"format": {"type": "json_schema", **_FORMAT}}},
    "tools": {"tools": [{"type": "function", **_TOOL, "parameters": _PARAMETERS}]},
}
_MESSAGES_OPTIONS = {
    "text": {},
    "schema": {"output_config": {"format": {"type": "json_schema", "schema": _SCHEMA}}},
    "tools": {"tools": [{**_TOOL, "input_schema": _PARAMETERS}]},
}


async def chat(client: Any, shape: str, prompt: str) -> str:
    history = [{"role": "user", "content": prompt}]
    while True:
        reply = await client.chat.completions.create(model=MODELS["chat"], messages=history, **_CHAT_OPTIONS[shape])
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        (call,) = message.tool_calls
        result = await look_up(**json.loads(call.function.arguments))
        history += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]


async def responses(client: Any, shape: str, prompt: str) -> str:
    history = [{"role": "user", "content": prompt}]
    while True:
        reply = await client.responses.create(model=MODELS["responses"], input=history, **_RESPONSES_OPTIONS[shape])
        (item,) = reply.output
        if item.type != "function_call":
            return reply.output_text
        result = await look_up(**json.loads(item.arguments))
        history += [item, {"type": "function_call_output", "call_id": item.call_id, "output": result}]


async def messages(client: Any, shape: str, prompt: str) -> str:
    history = [{"role": "user", "content": prompt}]
    while True:
        reply = await client.messages.create(
            model=MODELS["messages"], max_tokens=MESSAGES_LIMIT, messages=history, **_MESSAGES_OPTIONS[shape]
        )
        (block,) = reply.content
        if block.type != "tool_use":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": await look_up(**block.input)}
        history += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


ASK = {"chat": chat, "responses": responses, "messages": messages}
