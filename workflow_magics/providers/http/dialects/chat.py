"""OpenAI's chat completions, which most other servers follow, though only roughly."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai.models import Model

from workflow_magics.answers.reasoning import TAGS
from workflow_magics.providers.http.dialects.base import Dialect, Reading, error_in, logprobs_of, merge
from workflow_magics.providers.http.dialects.shapes import Json, as_object, as_objects, as_string, has_only, text_of

_NEW_LIMIT_NAME = "max_completion_tokens"
_LONG = 100_000  # characters, past which pydantic-ai's search for think tags would hold up the loop


class ChatCompletions(Dialect):
    path, limit_name, content, usage_format = "chat/completions", "max_tokens", "choices", ("openai", "chat")
    totals = ("prompt_tokens", "completion_tokens")

    def with_limit(self, body: Json, limit: int, model: Model, *, renamed: bool) -> Json:
        if renamed:
            body = {name: value for name, value in body.items() if name != self.limit_name}
        elif self.has_old_limit_name(body) or not _knows_new_limit_name(model):
            return super().with_limit(body, limit, model, renamed=renamed)
        return body | {_NEW_LIMIT_NAME: body.get(_NEW_LIMIT_NAME) or limit}

    def has_old_limit_name(self, body: Json) -> bool:
        return body.get(self.limit_name) is not None

    def _read_content(self, reply: Json, reading: Reading) -> None:
        choice, message = _choice(reply), _message(reply)
        reading.text, reading.refusal = text_of(message.get("content")), as_string(message.get("refusal"))
        thoughts = "".join(text_of(part.get("thinking")) for part in as_objects(message.get("content")))
        reading.reasoning = as_string(message.get("reasoning_content") or message.get("reasoning")) or thoughts
        reading.reason = str(choice.get("finish_reason") or "").strip()
        reading.logprobs = logprobs_of(as_object(choice.get("logprobs")).get("content"))
        reading.error = reading.error or error_in(choice)
        reading.is_plain = (
            has_only(message, "role", "content", "tool_calls")
            and not isinstance(message.get("content"), list)
            and all(has_only(call, "id", "index", "type", "function") for call in _calls(message))
        )

    def calls(self, reply: Json) -> Iterator[tuple[Any, Any, Any]]:
        for choice in as_objects(reply.get("choices")):
            for call in _calls(choice.get("message")):
                given = as_object(call.get("function") or call.get("custom"))
                yield call.get("id"), given.get("name"), given.get("arguments", given.get("input"))

    def join(self, reply: Json, event: Json) -> bool:
        reply |= {name: value for name, value in event.items() if value and name != "choices"}
        if usage := as_object(event.get("x_groq")).get("usage"):
            reply["usage"] = usage
        choices = as_objects(event.get("choices"))
        for choice in choices:
            piece = {"message" if name == "delta" else name: value for name, value in choice.items()}
            reply.setdefault("choices", [])
            merge(reply, {"choices": [piece | {"index": choice.get("index") or 0}]})
        return bool(error_in(event) or any(each.get("finish_reason") or error_in(each) for each in choices))

    def shown(self, event: Json) -> str:
        choice = _choice(event)
        return "" if choice.get("index") else text_of(as_object(choice.get("delta")).get("content"))

    def events(self, reply: Json) -> Iterator[Json]:
        envelope = reply | {"object": "chat.completion.chunk", "usage": None}
        for index, choice in enumerate(as_objects(reply.get("choices"))):
            delta = dict(as_object(choice.get("message")))
            if calls := _calls(delta):
                delta["tool_calls"] = [call | {"index": place} for place, call in enumerate(calls)]
            yield envelope | {"choices": [{"index": index, "delta": delta, "finish_reason": None}]}
            yield envelope | {"choices": [{"index": index, "delta": {}, "finish_reason": choice.get("finish_reason")}]}
        if reply.get("usage"):
            yield envelope | {"choices": [], "usage": reply["usage"]}

    def saying(self, text: str, input_tokens: int, output_tokens: int) -> Json:
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
        usage = self.counts({"prompt_tokens": input_tokens, "completion_tokens": output_tokens})
        return {
            "id": "sim",
            "object": "chat.completion",
            "created": 0,
            "model": "sim",
            "choices": [choice],
            "usage": usage,
        }

    def calling(self, name: str, arguments: str) -> Json:
        call = {"id": "call_sim", "type": "function", "function": {"name": name, "arguments": arguments}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {"choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]}

    def mend(self, reply: Json, reading: Reading) -> None:
        """Also takes out text in which pydantic-ai would look for think blocks, since it cuts them out anywhere."""
        super().mend(reply, reading)
        choice, message = _choice(reply), _message(reply)
        reply |= {"id": str(reply.get("id") or ""), "model": str(reply.get("model") or ""), "created": 0}
        reply |= {"object": "chat.completion", "choices": [choice], "usage": self.counts(as_object(reply.get("usage")))}
        choice |= {"index": 0, "finish_reason": str(choice.get("finish_reason") or "").strip() or None}
        choice |= {"message": message, "error": None}
        message["role"] = "assistant"
        if len(text := as_string(message.get("content"))) > _LONG or any(tag in text for tag in TAGS):
            message["content"], reading.text_is_withheld = None, True
        for given, call in zip(_calls(message), reading.calls, strict=False):
            given["id"], as_object(given.get("function"))["arguments"] = call.id, call.arguments

    def counts(self, usage: Json) -> Json | None:
        """Some servers bill reasoning as output, but show it only in the total."""
        match usage:
            case {"prompt_tokens": int(sent), "completion_tokens": int(received)} if min(sent, received) >= 0:
                total = usage.get("total_tokens")
                if isinstance(total, int) and total > sent + received:
                    return {**usage, "completion_tokens": total - sent, "completion_tokens_details": None}
                return {**usage, "total_tokens": sent + received}
        return None

    def reasoning_details(self, reply: Json) -> Any:
        """Gives the signed reasoning in OpenRouter's reply, without which Gemini refuses the results of its tools."""
        return _message(reply).get("reasoning_details")

    def with_reasoning_details(self, request: Json, details: list[Any]) -> Json:
        """Gives each message that called tools the next of these `details`, unless it has its own."""
        messages, unused = as_objects(request.get("messages")), iter(details)
        for place, message in enumerate(messages):
            if _calls(message) and (own := next(unused, None)):
                messages[place] = {"reasoning_details": own} | message
        return request | {"messages": messages}

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        for message in as_objects(request.get("messages")):
            if message.get("role") == "tool":
                yield message.get("tool_call_id"), text_of(message.get("content")), False


def _knows_new_limit_name(model: Model) -> bool:
    return model.system != "anthropic" and bool(model.profile.get("openai_chat_supports_max_completion_tokens", True))


def _choice(reply: Json) -> Json:
    return next(iter(as_objects(reply.get("choices"))), {})


def _message(reply: Json) -> Json:
    return as_object(_choice(reply).get("message"))


def _calls(message: Any) -> list[Json]:
    return as_objects(as_object(message).get("tool_calls"))


CHAT = ChatCompletions()
