"""From what a user passed as the model to its provider. One of each a run, so that connections are shared."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from workflow_magics.providers.base import CannotStart, Provider
from workflow_magics.providers.endpoint import Endpoint
from workflow_magics.providers.function import FunctionProvider, check_signature
from workflow_magics.providers.hosted import HostedProvider
from workflow_magics.providers.sim import Sim, SimProvider
from workflow_magics.providers.tools import Tool

NO_MODEL = (
    "no model was chosen. Use --model sim to try it for free, or a real one such as "
    "--model openai:gpt-6-luna. `%workflow defaults --model …` or WORKFLOW_MODEL sets one for later cells"
)


@dataclass
class Providers:
    """The run's own model options are the defaults of its calls."""

    model: Any = None
    provider: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    max_output_tokens: int | None = None
    # Keyed by id, since models need not be hashable. Holding the model keeps its id from being reused.
    _made: dict[object, tuple[Any, Provider]] = field(default_factory=dict)
    _tools: dict[tuple[int, str], Tool] = field(default_factory=dict)

    def get(self, model: Any = None, provider: str | None = None) -> Provider:
        model = self.model if model is None else model
        key = (model, provider) if isinstance(model, str) else (id(model), provider)
        if key not in self._made:
            self._made[key] = model, self._make(model, provider)
        return self._made[key][1]

    def tool(self, function: Callable[..., Any]) -> Tool:
        """Describing a function to a model is slow, so calls that share a tool share its description."""
        tool = Tool(function)
        return self._tools.setdefault((id(function), tool.digest), tool)

    def check(self) -> None:
        """Find what is wrong with the run's own model before there is a run."""
        if self.model is not None:
            self.get()
        if self.provider not in (None, "sim") and not self.base_url:
            _check_registered(self.provider)

    async def close(self) -> None:
        for _, provider in self._made.values():
            await provider.close()

    def _make(self, model: Any, provider: str | None) -> Provider:
        if model is None and (provider or self.provider) != "sim":
            raise CannotStart(NO_MODEL)
        if model is None or isinstance(model, str):
            name = self._full_name(model or "sim", provider)
            return SimProvider(Sim()) if name.partition(":")[0] == "sim" else HostedProvider(self._endpoint(name))
        if provider:
            raise CannotStart("provider goes with a model's name, not with a model object")
        return _for_object(model)

    def _full_name(self, model: str, provider: str | None) -> str:
        """A call's own provider is part of the name. The run's fills in only where a name has none."""
        model = model.strip()
        if not provider and model != "sim" and (":" not in model or model == self.model):
            provider = self.provider
        if not provider or model.startswith(f"{provider}:"):
            return model
        if provider != "sim":
            _check_registered(provider)
        return f"{provider}:{model}"

    def _endpoint(self, name: str) -> Endpoint:
        endpoint = Endpoint.parse(name, self.base_url)
        if not endpoint.provider or not endpoint.model:
            raise CannotStart(
                f"the model {name!r} needs a provider and a name, as in openai:gpt-6-luna. For a server of "
                "your own add --base-url, and for a model in a notebook variable write $variable"
            )
        if not self.base_url:
            _check_registered(endpoint.provider)
        return replace(endpoint, api_key_env=self.api_key_env) if self._key_is_for(endpoint) else endpoint

    def _key_is_for(self, endpoint: Endpoint) -> bool:
        """A call that names another vendor must not be sent the run's key."""
        if self.base_url:
            return True
        own = self.provider or (self.model.partition(":")[0] if isinstance(self.model, str) else "")
        return own.partition("-")[0] == (endpoint.provider or "").partition("-")[0]


def _for_object(model: Any) -> Provider:
    if isinstance(model, Sim):
        return SimProvider(model)
    models = sys.modules.get("pydantic_ai.models")  # whoever holds a Model has imported this
    if models and isinstance(model, models.Model):
        return HostedProvider(model)
    if callable(model) and not isinstance(model, type):
        check_signature(model)
        return FunctionProvider(model)
    raise CannotStart(
        f"a model is a name, a wf.Sim(), a pydantic-ai Model or an async function (got {type(model).__name__})"
    )


def _check_registered(provider: str) -> None:
    if provider not in ("openai", "openai-chat", "anthropic"):  # always installed, so a replay need not import them
        from workflow_magics.providers.clients import provider_class

        provider_class(provider)
