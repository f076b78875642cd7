"""The three protocols that the gateway speaks: what their requests hold, and how their replies are read.

Nothing here raises on a shape that it does not know. The agent and the server may both understand more than we do.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from workflow_magics.providers.http.wire import mended_usage
from workflow_magics.tools.base import ToolCall

Json = dict[str, Any]


@dataclass(slots=True)
class Reading:
    """One reply so far, whether it came whole or event by event. `calls` are keyed by their place in it."""

    text: str = ""
    reasoning: str = ""
    calls: dict[object, dict[str, str]] = field(default_factory=dict)
    usage: Json = field(default_factory=dict)
    searches: int = 0  # of the web, which OpenAI bills and leaves out of the usage
    model: str | None = None
    service_tier: str | None = None
    reason: str = ""  # why it ended
    ended: bool = False
    error: Any = None

    def add_call(self, place: object, call_id: Any, name: Any, arguments: Any, *, whole: bool = False) -> None:
        """Adds a tool call, or the next piece of one."""
        call = self.calls.setdefault(place, {"id": "", "name": "", "arguments": ""})
        call["id"], call["name"] = call["id"] or str(call_id or ""), call["name"] or str(name or "")
        written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        call["arguments"] = ("" if whole else call["arguments"]) + (written if arguments else "")

    def add_envelope(self, holder: Json) -> None:
        """Takes the fields that stand round a reply's content."""
        self.usage |= {name: value for name, value in as_object(holder.get("usage")).items() if value is not None}
        self.model = as_string(holder.get("model")) or self.model
        self.service_tier = as_string(holder.get("service_tier")) or self.service_tier
        error = holder.get("error")
        if any(error.values()) if isinstance(error, dict) else error:  # some servers send a blank one with each reply
            self.error = error

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [ToolCall(call["id"], call["name"], call["arguments"] or "{}") for call in self.calls.values()]

    @property
    def cut_off(self) -> bool:
        return "length" in self.reason.lower() or self.reason.lower().startswith("max_")


class Dialect:
    path: str
    limit_name: str
    usage_format: tuple[str, str]  # the provider and API flavor, as genai-prices names them

    def read(self, data: Json, reading: Reading) -> None:
        """Adds a whole reply, or one event of a stream, to the reading."""
        raise NotImplementedError

    def counts(self, usage: Json) -> Json | None:
        """Gives a reply's usage as genai-prices reads it, or `None` if that is not a whole count."""
        return usage if _is_count(usage.get("input_tokens")) and _is_count(usage.get("output_tokens")) else None

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        """Yields each tool result in a request: the id of its call, its text, and whether it is marked as failed."""
        raise NotImplementedError


class ChatCompletions(Dialect):
    path, limit_name, usage_format = "chat/completions", "max_tokens", ("openai", "chat")

    def read(self, data: Json, reading: Reading) -> None:
        reading.add_envelope(data)
        for choice in as_objects(data.get("choices")):
            message, number = as_object(choice.get("delta") or choice.get("message")), str(choice.get("index") or 0)
            for place, call in enumerate(as_objects(message.get("tool_calls"))):
                given = as_object(call.get("function") or call.get("custom"))
                key = self._place_of(call, (number, str(call.get("index", place))), reading)
                reading.add_call(key, call.get("id"), given.get("name"), given.get("arguments", given.get("input")))
            if number == "0":
                reading.text += text_of(message.get("content"))
                reading.reasoning += as_string(message.get("reasoning_content") or message.get("reasoning"))
                reading.reason = as_string(choice.get("finish_reason")) or reading.reason
                reading.ended |= bool(reading.reason)

    def counts(self, usage: Json) -> Json | None:
        return mended_usage(usage)

    def _place_of(self, call: Json, place: tuple[str, ...], reading: Reading) -> tuple[str, ...]:
        """Tells calls apart by their ids too, since Gemini's compatible route numbers every one of them 0."""
        known = reading.calls.get(place, {}).get("id")
        return (*place, str(call["id"])) if known and call.get("id") and call["id"] != known else place

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        for message in as_objects(request.get("messages")):
            if message.get("role") == "tool":
                yield message.get("tool_call_id"), text_of(message.get("content")), False


class Responses(Dialect):
    path, limit_name, usage_format = "responses", "max_output_tokens", ("openai", "responses")

    def read(self, data: Json, reading: Reading) -> None:
        kind = data.get("type")
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._read_item(as_object(data.get("item")), reading, done=kind.endswith("done"))
        elif kind == "response.output_text.delta":
            reading.text += as_string(data.get("delta"))
        elif kind == "error":
            reading.error = data.get("error") or data
        elif kind in (None, "response.completed", "response.done", "response.incomplete", "response.failed"):
            response = as_object(data.get("response", data))
            reading.add_envelope(response)
            reading.reason, reading.ended = as_string(as_object(response.get("incomplete_details")).get("reason")), True
            if output := as_objects(response.get("output")):
                reading.text, reading.reasoning, reading.searches = "", "", 0
                for item in output:
                    self._read_item(item, reading, done=True)

    def _read_item(self, item: Json, reading: Reading, *, done: bool) -> None:
        if call_id := as_string(item.get("call_id")):  # the provider's own tools have none, as the agent runs none
            arguments = next(filter(None, map(item.get, ("arguments", "input", "action", "operation"))), None)
            reading.add_call(call_id, call_id, item.get("name") or item.get("type"), arguments, whole=True)
        elif done and item.get("type") == "message":
            text = text_of(item.get("content"))
            reading.text += "" if reading.text.endswith(text) else text  # it may have come in pieces already
        elif done and item.get("type") == "reasoning":
            reading.reasoning += text_of(item.get("summary") or item.get("content"))
        elif done and item.get("type") == "web_search_call":
            reading.searches += as_object(item.get("action")).get("type") == "search"

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        for item in as_objects(request.get("input")):
            if as_string(item.get("type")).endswith("_output"):
                yield item.get("call_id"), text_of(item.get("output")), item.get("status") == "failed"


class Messages(Dialect):
    path, limit_name, usage_format = "messages", "max_tokens", ("anthropic", "default")

    def read(self, data: Json, reading: Reading) -> None:
        message, delta = as_object(data.get("message", data)), as_object(data.get("delta"))
        reading.add_envelope(message)
        for place, block in enumerate(as_objects(message.get("content"))):
            self._read_block(str(place), block, reading)
        self._read_block(str(data.get("index")), as_object(data.get("content_block")) or delta, reading)
        reading.reason = as_string(message.get("stop_reason") or delta.get("stop_reason")) or reading.reason
        reading.ended |= data.get("type") in ("message_delta", "message_stop")

    def counts(self, usage: Json) -> Json | None:
        """Adds the tokens of any compaction, which Anthropic bills and leaves out of its totals."""
        totals = dict(usage)
        for each in (each for each in as_objects(usage.get("iterations")) if each.get("type") == "compaction"):
            totals |= {name: totals.get(name, 0) + count for name, count in each.items() if _is_count(count)}
        return super().counts(totals)

    def _read_block(self, place: str, block: Json, reading: Reading) -> None:
        reading.text += as_string(block.get("text"))
        reading.reasoning += as_string(block.get("thinking"))
        if block.get("type") == "tool_use":
            reading.add_call(place, block.get("id"), block.get("name"), block.get("input"))
        elif place in reading.calls and "partial_json" in block:
            reading.add_call(place, None, None, block["partial_json"])

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        for message in as_objects(request.get("messages")):
            for block in as_objects(message.get("content")):
                if block.get("type") == "tool_result":
                    yield block.get("tool_use_id"), text_of(block.get("content")), bool(block.get("is_error"))


CHAT, RESPONSES, MESSAGES = ChatCompletions(), Responses(), Messages()
DIALECTS = {dialect.path: dialect for dialect in (CHAT, RESPONSES, MESSAGES)}


def parsed(content: bytes | str) -> Json | None:
    """Reads a JSON object, and gives `None` for anything else."""
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def text_of(content: Any) -> str:
    """Gives the text of a message's content, which may be a list of parts."""
    return as_string(content) or "".join(as_string(part.get("text")) for part in as_objects(content))


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0
