"""Reads a chat completion that holds only text and token counts, in far less time than pydantic-ai takes."""

from typing import Any

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from workflow_magics.providers.http import wire

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details", "completion_tokens_details")


def read_plain_replies(model: Model) -> None:
    """Takes over that part of an `OpenAIChatModel`'s work. It still reads any reply that has more in it."""
    in_full = model._process_response  # type: ignore[attr-defined]

    def read(completion: Any, **options: Any) -> ModelResponse:
        heard = wire.LISTENING.get()
        plain = _plain(heard.body, model.system) if heard and heard.body and not any(options.values()) else None
        return plain or in_full(completion, **options)

    model._process_response = read  # type: ignore[attr-defined]


def _plain(body: dict[str, Any], system: str) -> ModelResponse | None:
    match body:
        case {
            "choices": [{"finish_reason": "stop", "message": {"content": str(text)} as message} as choice],
            "usage": {"prompt_tokens": int(sent), "completion_tokens": int(received)} as usage,
        } if (
            text
            and _has_only(choice, "index", "finish_reason", "message")
            and _has_only(message, "role", "content")
            and _has_only(usage, *_COUNTS)
            and _has_only(usage.get("completion_tokens_details") or {})
            and _has_only(of_input := usage.get("prompt_tokens_details") or {}, "cached_tokens")
            and type(cached := of_input.get("cached_tokens") or 0) is int
        ):
            return ModelResponse(
                [TextPart(text)],
                usage=RequestUsage(input_tokens=sent, output_tokens=received, cache_read_tokens=cached),
                model_name=body["model"],
                provider_name=system,
                provider_details={"service_tier": tier} if (tier := body.get("service_tier")) else None,
                finish_reason="stop",
            )
    return None


def _has_only(data: Any, *names: str) -> bool:
    """Whether it is an object whose other fields are all empty or zero."""
    return isinstance(data, dict) and not [name for name, value in data.items() if value and name not in names]
