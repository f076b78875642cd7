"""The digests that replay matches a model, a tool or a step on."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from workflow_magics.identity.edits import Watched
from workflow_magics.identity.functions import Describer


class Scheme(Protocol):
    """One way to hash the things that are not JSON. No two schemes give the same hash."""

    def function(self, function: Any) -> str:
        """Hashes a function's source, less comments and layout, and the data that it was built with."""

    def tool(self, function: Callable[..., Any], definition: str) -> str:
        """Hashes a function, with the `definition` that a model is given of it."""

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
        """Hashes a function with its arguments. Raises `NotData`."""

    def model_settings(self, settings: Mapping[str, Any]) -> Any:
        """Gives the settings of a pydantic-ai `Model` as JSON data."""


class Digests(NamedTuple):
    """What a request, or a function in it, is matched on. A fresh answer is filed under `now`.

    `first` differs if its functions' `data` was edited in place since this kernel first saw it.
    """

    now: str
    first: str
    data: tuple[Watched, ...] = ()


class Fingerprint:
    """The identity of something that holds functions. `describe` gives its digest under any scheme."""

    def __init__(self, describe: Callable[[Scheme], str]) -> None:
        self.describe = describe
        self._fixed: Digests | None = None

    def read(self) -> Digests:
        if self._fixed:
            return self._fixed
        describer = Describer()
        now = first = self.describe(describer)
        if any(each.edited for each in describer.watched):
            first = self.describe(Describer(as_first_seen=True))
        digests = Digests(now, first, tuple(describer.watched))
        self._fixed = None if describer.may_change else digests
        return digests

    @functools.cached_property
    def digest(self) -> str:
        """Its digest when it was first asked for."""
        return self.read().now
