"""Builds pydantic-ai models whose clients never retry, never time out, and carry only the key meant for them."""

import contextlib
import importlib
import os
from typing import Any, cast

import httpx2
import pydantic_ai
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers import Provider, infer_provider_class

from workflow_magics.errors import Advice, Option
from workflow_magics.failures import CannotStart
from workflow_magics.providers.hosted.plain import read_plain_replies
from workflow_magics.providers.http.endpoint import Endpoint
from workflow_magics.providers.http.transport import Transport
from workflow_magics.spelling import did_you_mean

pydantic_ai.BANNER_ENABLED = False  # it would check online for a newer version

_NO_KEY = "not-set"
_COMMON_PROVIDERS = ("openai", "openai-chat", "anthropic", "ollama", "google", "groq", "mistral", "openrouter")
_OLLAMA_URL = "http://localhost:11434/v1"
# What llama.cpp, Ollama and vLLM all take.
_COMPATIBLE = OpenAIModelProfile(
    supports_json_schema_output=True,
    supports_json_object_output=True,
    openai_supports_batch_api=True,
    openai_chat_supports_max_completion_tokens=False,
)


def provider_class(name: str) -> Any:
    try:
        return infer_provider_class(name)
    except ValueError:
        hint = did_you_mean(name, _COMMON_PROVIDERS) or Advice(
            " For a server of your own, add ", Option("base_url"), "."
        )
        raise CannotStart(Advice(f'no subagent provider registered for "{name}".', hint)) from None
    except ImportError as error:
        raise CannotStart(f'the provider "{name}" needs a package that is not installed: {error}') from None


def import_sdk(endpoint: Endpoint) -> None:
    """Imports the vendor's SDK ahead of time. A missing one is left for `build_model` to report."""
    importlib.import_module("workflow_magics.providers.hosted.chat")
    vendor = "openai" if endpoint.vendor == "ollama" else endpoint.vendor
    with contextlib.suppress(ImportError):
        importlib.import_module(f"pydantic_ai.models.{vendor}")
        importlib.import_module(f"{vendor}.resources")


def build_model(endpoint: Endpoint) -> Model:
    key = None
    if endpoint.api_key_env and not (key := _key_in(endpoint.api_key_env)):
        raise CannotStart(
            Advice(f"the variable {endpoint.api_key_env}, named by ", Option("api_key_env"), ", is not set")
        )
    try:
        provider = _own_server(endpoint, key or _NO_KEY) if endpoint.base_url else _vendor(endpoint, key)
        model = infer_model(f"{endpoint.provider}:{endpoint.model}", lambda _: provider)
    except (UserError, ImportError) as error:
        raise CannotStart(str(error)) from None
    if hasattr(provider.client, "max_retries"):
        provider.client.max_retries, provider.client.timeout = 0, None
        _use_aiohttp(provider.client)
        if endpoint.vendor == "anthropic":  # its own spans would count each request again beside those of `--trace`
            provider.client._set_open_telemetry(False)
    elif endpoint.provider == "bedrock":
        service = "bedrock-runtime"  # boto3 has no option for this on a client that is already built
        provider.client.meta.events.unregister(f"needs-retry.{service}", unique_id=f"retry-config-{service}")
    if type(model).__name__ == "OpenAIChatModel":
        read_plain_replies(model)
    return model


def _use_aiohttp(client: Any) -> None:
    """Replaces the transport for direct connections. Giving httpx one at the start would make it ignore proxies."""
    if not isinstance(http := getattr(client, "_client", None), httpx2.AsyncClient):
        return
    direct = http._transport_for_url(client.base_url) is http._transport
    if direct and type(client).__name__ == "AsyncOpenAI" and client.api_key:  # and not a token that must be renewed
        from workflow_magics.providers.hosted.lean import LeanTransport

        http._transport = LeanTransport(client)
    else:
        http._transport = Transport()


def _key_in(variable: str) -> str:
    """Reads a key from an environment variable, less the spaces or quotes that pasting or a file may have added."""
    key = os.environ.get(variable, "").strip().strip("\"'")
    if not (key.isascii() and key.isprintable()):
        raise CannotStart(f"the key in {variable} has a line break or an invisible character in it. Copy it again")
    return key


def _vendor(endpoint: Endpoint, key: str | None) -> Provider[Any]:
    name = endpoint.provider or ""
    make = provider_class(name)
    variables = make.credential_env_vars
    key = key or next(filter(None, map(_key_in, variables)), None)
    instead = Advice("name another variable with ", Option("api_key_env"), ", or try ", Option("model", "sim"))
    needs_key = CannotStart(Advice(f"{endpoint.name} needs a key. Set {' or '.join(variables)}, ", instead))
    if not key and any(variable in os.environ for variable in variables):  # set, but blank
        raise needs_key
    arguments = {"api_key": key} if key else {}
    if name == "ollama":
        arguments["base_url"] = endpoint.address or _OLLAMA_URL
    try:
        return cast(Provider[Any], make(**arguments))
    except UserError:
        if variables and not key:
            raise needs_key from None
        raise


def _own_server(endpoint: Endpoint, key: str) -> Provider[Any]:
    provider: Provider[Any]
    if endpoint.provider == "anthropic":
        from pydantic_ai.providers.anthropic import AnthropicProvider

        # This SDK adds /v1 itself.
        provider = AnthropicProvider(base_url=endpoint.address.removesuffix("/v1"), api_key=key)
    else:
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

        provider = OpenAICompatibleProvider("compatible", base_url=endpoint.address, api_key=key, profile=_COMPATIBLE)
        provider.client.organization = provider.client.project = None
    # Both SDKs fill this from a *_CUSTOM_HEADERS variable, which is meant for the vendor and may hold a key.
    provider.client._custom_headers = {}
    return provider
