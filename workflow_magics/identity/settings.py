"""The part of a model's settings that can change an answer."""

import re
from collections.abc import Mapping
from typing import Any

# Each may follow a vendor's prefix. Google's `cached_content` is not one of them: the model reads it.
_UNMATCHED = re.compile(
    r"((anthropic|bedrock|google|google_cloud|groq|mistral|openai|openrouter|xai)_)?(prompt_)?("
    r"cache(_(control|instructions|messages|tool_definitions|key|retention|options|diagnostics|prompt|salt))?"
    r"|service_tier|store(_messages)?|extra_headers|timeout|max_retries)"
)


def matched_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the settings for caching, tier, storage, headers and waiting, and writes `0.0` as `0`."""
    matched = {name: _numbers(value) for name, value in settings.items() if not _UNMATCHED.fullmatch(str(name))}
    if isinstance(body := matched.get("extra_body"), dict):  # where the same are given to a compatible server
        matched["extra_body"] = matched_settings(body)
        if not matched["extra_body"]:
            del matched["extra_body"]
    return matched


def _numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _numbers(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_numbers(each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
