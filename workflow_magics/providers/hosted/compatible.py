"""Any OpenAI-compatible server, most of which follow that API only roughly."""

from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel
from pydantic_ai.profiles.openai import OpenAIModelProfile

# What llama.cpp, Ollama and vLLM all take. Small models also need the schema spelt out.
PROFILE = OpenAIModelProfile(
    supports_json_schema_output=True,
    default_structured_output_mode="native",
    native_output_requires_schema_in_instructions=True,
    openai_chat_supports_max_completion_tokens=False,
)


class CompatibleChatModel(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        """Parses a completion leniently, so that a paid answer is kept although the fields around it are missing."""
        reply = response.model_dump(warnings=False)
        envelope = {"id": "", "model": self.model_name, "object": "chat.completion", "usage": _mended(reply["usage"])}
        return LenientChatCompletion.model_validate(reply | envelope)


def _mended(usage: Any) -> dict[str, Any] | None:
    """Repairs a server's usage, or drops half a count. Some bill reasoning as output but show it only in the total."""
    match usage:
        case {"prompt_tokens": int(sent), "completion_tokens": int(received)} if min(sent, received) >= 0:
            total = usage.get("total_tokens")
            if isinstance(total, int) and total > sent + received:
                return {**usage, "completion_tokens": total - sent, "completion_tokens_details": None}
            return {**usage, "total_tokens": sent + received}
    return None
