"""A model that pydantic-ai talks to. Importing that takes a second, so it waits for the first fresh call."""

from typing import TYPE_CHECKING

from workflow_magics.fingerprint import digest, function_digest
from workflow_magics.providers.base import Brief, Conversation
from workflow_magics.providers.endpoint import Endpoint

if TYPE_CHECKING:
    from pydantic_ai.models import Model


class HostedProvider:
    simulated = False
    lacks: frozenset[str] = frozenset()

    def __init__(self, source: "Endpoint | Model") -> None:
        self._source = source
        self._built: Model | None = None
        if isinstance(source, Endpoint):
            self.name = source.name
            self.identity = digest(source.provider, source.model, source.address)
        else:
            self.name = f"{source.system}:{source.model_name}"
            settings = {name: repr(value) for name, value in (source.settings or {}).items() if name != "extra_headers"}
            function = getattr(source, "function", None)  # a FunctionModel's name says nothing of what it does
            self.identity = digest(
                type(source).__name__, self.name, source.base_url, settings, function and function_digest(function)
            )

    def open(self, brief: Brief, sample: int, failures: int) -> Conversation:
        from workflow_magics.providers.clients import build_model
        from workflow_magics.providers.hosted_chat import Chat

        if not isinstance(self._source, Endpoint):
            return Chat(self._source, brief)
        self._built = self._built or build_model(self._source)
        return Chat(self._built, brief)

    async def close(self) -> None:
        """Only a client that we built: a user's `Model` outlives the run."""
        if self._built:
            async with self._built:  # leaving it is pydantic-ai's way to close its connections
                pass
