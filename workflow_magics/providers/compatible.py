"""Any OpenAI-compatible server, most of which follow that API only roughly."""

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
        """A paid answer is kept although the fields around it are missing. Half a count is no count."""
        reply = response.model_dump(warnings=False)
        usage = reply["usage"] if isinstance(reply["usage"], dict) else {}
        counts = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
        counted = [count for count in counts if isinstance(count, int) and count >= 0]
        reply["usage"] = usage | {"total_tokens": sum(counted)} if counted == counts else None
        envelope = {"id": "", "model": self.model_name, "object": "chat.completion"}
        return LenientChatCompletion.model_validate(reply | envelope)
