"""The wire formats of OpenAI chat completions, OpenAI Responses and Anthropic messages."""

import json


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _openai_usage(sent, received, usage, cached):
    return {
        f"{sent}_tokens": usage[0],
        f"{sent}_tokens_details": {"cached_tokens": cached},
        f"{received}_tokens": usage[1],
        "total_tokens": sum(usage),
    }


class Chat:
    def read(self, body):
        """The system prompt, what the model was told in order, the tools' names and the output limit."""
        messages = body["messages"]
        return (
            "\n".join(_text(each["content"]) for each in messages if each["role"] in ("system", "developer")),
            [_text(each["content"]) for each in messages if each["role"] in ("user", "tool")],
            [tool["function"]["name"] for tool in body.get("tools", ())],
            body.get("max_completion_tokens", body.get("max_tokens")),
        )

    def write(self, say, number, usage):
        calls = [
            {"id": f"call_{number}_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for index, (name, a) in enumerate(say.tools)
        ]
        message = {"role": "assistant", "content": say.text} | ({"tool_calls": calls} if calls else {})
        finish = "length" if say.truncated else "tool_calls" if calls else "stop"
        return {
            "id": f"chat_{number}",
            "object": "chat.completion",
            "created": 1,
            "model": "loopback",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": usage and _openai_usage("prompt", "completion", usage, say.cached),
        }


class Responses:
    def read(self, body):
        items = body["input"]
        return (
            body.get("instructions") or "",
            [
                _text(each.get("output") or each["content"])
                for each in items
                if each.get("role") == "user" or each.get("type") == "function_call_output"
            ],
            [tool["name"] for tool in body.get("tools", ())],
            body.get("max_output_tokens"),
        )

    def write(self, say, number, usage):
        output = [
            {"type": "function_call", "call_id": f"call_{number}_{index}", "name": name, "arguments": json.dumps(a)}
            for index, (name, a) in enumerate(say.tools)
        ]
        if say.text is not None:
            content = [{"type": "output_text", "text": say.text, "annotations": []}]
            output.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
        return {
            "id": f"resp_{number}",
            "object": "response",
            "created_at": 1,
            "model": "loopback",
            "status": "incomplete" if say.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if say.truncated else None,
            "output": output,
            "usage": usage and _openai_usage("input", "output", usage, say.cached),
        }


class Messages:
    def read(self, body):
        parts = [part for each in body["messages"] if each["role"] == "user" for part in each["content"]]
        return (
            _text(body.get("system")),
            [part.get("text") or _text(part["content"]) for part in parts],
            [tool["name"] for tool in body.get("tools", ())],
            body["max_tokens"],
        )

    def write(self, say, number, usage):
        content = [] if say.text is None else [{"type": "text", "text": say.text}]
        content += [
            {"type": "tool_use", "id": f"call_{number}_{index}", "name": name, "input": arguments}
            for index, (name, arguments) in enumerate(say.tools)
        ]
        sent, received = usage or (0, 0)
        return {
            "id": f"msg_{number}",
            "type": "message",
            "role": "assistant",
            "model": "loopback",
            "content": content,
            "stop_reason": "max_tokens" if say.truncated else "tool_use" if say.tools else "end_turn",
            "usage": {
                "input_tokens": sent - say.cached,
                "cache_read_input_tokens": say.cached,
                "output_tokens": received,
            },
        }

    def stream(self, message):
        """Anthropic's client streams whenever the output limit is large."""
        opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            events += [
                {"type": "content_block_start", "index": index, "content_block": block | empty},
                {"type": "content_block_delta", "index": index, "delta": delta},
                {"type": "content_block_stop", "index": index},
            ]
        events += [
            {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
            {"type": "message_stop"},
        ]
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


BY_PATH = {"/v1/chat/completions": Chat(), "/v1/responses": Responses(), "/v1/messages": Messages()}
