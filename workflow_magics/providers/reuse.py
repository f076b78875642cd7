"""Tells which part of a call's input later requests will send again, and so is worth a place in a vendor's cache."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

# No vendor caches fewer than about a thousand tokens. One that is asked to ignores that, and bills nothing for it.
LONG_SYSTEM_BYTES = 3000


@dataclass(frozen=True, slots=True)
class Reuse:
    """In a `conversation`, each request repeats the one before. A system prompt may become shared as a call waits."""

    conversation: bool
    long_system: bool
    system_is_shared: Callable[[], bool]


class SystemPrompts:
    """Counts one run's calls by their model and long system prompt."""

    def __init__(self) -> None:
        self._calls = Counter[int]()

    def reuse(self, model: str, system: str | None, *, conversation: bool) -> Reuse | None:
        """Counts one more call, and says what it will have in common with other requests, if anything."""
        is_long = system is not None and len(system.encode(errors="replace")) >= LONG_SYSTEM_BYTES
        if not (is_long or conversation):
            return None
        self._calls[key := hash((model, system if is_long else None))] += is_long
        return Reuse(conversation, is_long, lambda: self._calls[key] > 1)
