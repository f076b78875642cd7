"""Asks a vendor to cache what later requests will send again, where it has to be asked."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.settings import CacheConfig, ModelSettings

from workflow_magics.providers.base import Prompt
from workflow_magics.providers.http.extras import body_of

_OWN_CHOICE = re.compile(r"cache(?!_(key|retention|diagnostics|salt)$)")


def may_ask(model: Model, prompt: Prompt, settings: Mapping[str, Any]) -> bool:
    """Whether a call's requests may be marked for caching. The user's own cache settings stand."""
    reuse = prompt.reuse
    if not (reuse and (reuse.conversation or reuse.opens_long) and model.profile.get("supports_cache")):
        return False
    if any(map(_OWN_CHOICE.search, [*settings, *body_of(settings)])):
        return False
    # OpenAI caches a conversation unasked.
    return reuse.opens_long or not model.profile.get("openai_supports_prompt_cache_breakpoints")


def marks(prompt: Prompt) -> ModelSettings:
    """Gives the settings that mark a request. A write costs extra, so what will not be sent again is left unmarked."""
    reuse = prompt.reuse
    assert reuse
    if reuse.conversation:
        return ModelSettings(cache=True)
    shares = reuse.shares_system or reuse.shares_history  # a history gets its mark among the messages
    return ModelSettings(cache=CacheConfig(messages=False)) if shares else ModelSettings()
