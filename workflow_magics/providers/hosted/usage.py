"""What a hosted request may use at most, and what it did use."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic_ai import messages
from pydantic_ai.models import ModelRequestParameters

from workflow_magics.budget.prices import Listing, cost_at
from workflow_magics.budget.usage import Bound, Price, Usage
from workflow_magics.providers.base import Feedback, Prompt

# No token is shorter than a byte. These allow, in tokens, for what a server adds to the bytes that we send.
CHAT_TEMPLATE = 256
TOOL_PROMPT = 1024  # a vendor's own instructions for tools or a schema
FRAMING = 32  # round each message, tool and tool call

# The settings that choose a dearer or cheaper service, and the price table's names for them.
_VARIANTS = {"service_tier": "service_tier", "openai_service_tier": "service_tier", "anthropic_speed": "speed"}


class UsageReader:
    """Bounds and reads the usage of one conversation's requests, each of which sends the earlier messages again."""

    def __init__(
        self,
        prompt: Prompt,
        parameters: ModelRequestParameters,
        settings: Mapping[str, Any],
        tariff: Price | Listing | None,
    ) -> None:
        self._tariff = tariff
        self._variant = {key: str(settings[name]) for name, key in _VARIANTS.items() if name in settings}
        described = [[tool.name, tool.description, tool.parameters_json_schema] for tool in parameters.function_tools]
        if schema := prompt.contract.schema:
            described += [[schema], [schema]]  # some models get it in their instructions as well
        self._so_far = CHAT_TEMPLATE + (TOOL_PROMPT if described else 0)
        self._so_far += _most(prompt.system, prompt.text, settings.get("extra_body"), *described)

    def bound(self, feedback: Feedback) -> Bound:
        tokens, tariff = self._input(feedback), self._tariff
        return Bound(tokens, None, tariff.ceiling(tokens, self._variant) if isinstance(tariff, Listing) else tariff)

    def add(self, feedback: Feedback, response: messages.ModelResponse) -> None:
        """Counts a request and its response as part of what later requests send."""
        used = response.usage
        # The reply is split into tokens afresh when it is sent back, and its hidden reasoning may go with it.
        self._so_far = ((_counted(response) and used.input_tokens) or self._input(feedback)) + used.output_tokens
        self._so_far += _most(*map(_written, response.parts))

    def read(self, response: messages.ModelResponse, sent: datetime) -> Usage | None:
        """Gives a response's usage and cost, or `None` if the server did not count."""
        used = response.usage
        if not _counted(response):
            return None
        if isinstance(self._tariff, Listing):
            variant = response.provider_details or {}  # the service that was given, which may not be that asked for
            cost = used.cost if used.cost is not None else self._tariff.cost(used, variant, sent)
        else:
            cost = cost_at(self._tariff, used.input_tokens, used.output_tokens) if self._tariff else used.cost
        return Usage(used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens, cost)

    def _input(self, feedback: Feedback) -> int:
        if feedback is None or isinstance(feedback, str):
            return self._so_far + _most(feedback)
        return self._so_far + _most(*([each.call.id, each.call.name, each.content] for each in feedback))


def _counted(response: messages.ModelResponse) -> bool:
    used = response.usage
    return bool(used.input_tokens or used.output_tokens) and not used.unmeasured_requests


def _written(part: messages.ModelResponsePart) -> Any:
    if isinstance(part, messages.BaseToolCallPart):
        return [part.tool_call_id, part.tool_name, part.args]
    return getattr(part, "content", None)


def _most(*parts: Any) -> int:
    texts = (part if isinstance(part, str) else json.dumps(part, default=str) for part in parts if part)
    return sum(len(text.encode(errors="surrogatepass")) + FRAMING for text in texts)
