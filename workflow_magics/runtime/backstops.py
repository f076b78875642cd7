"""Limits on runaway work. Unlike a budget, reaching one is an error."""

from dataclasses import dataclass

from workflow_magics.spelling import counted

DEFAULT_MAX_ITEMS = 4096
DEFAULT_SLICE_MS = 5000
OPENING_CALLS = 20


@dataclass(frozen=True)
class Backstops:
    max_items: int = DEFAULT_MAX_ITEMS
    slice_ms: int = DEFAULT_SLICE_MS
    max_failures: int | None = None


class FailureWatch:
    def __init__(self, allowed: int | None) -> None:
        self._allowed = allowed
        self._started = 0
        self._failures = 0

    def call_started(self) -> bool:
        """Whether it is one of the run's opening calls."""
        self._started += 1
        return self._started <= OPENING_CALLS

    def failed(self, detail: str, *, opening: bool = False) -> str | None:
        """The fault, if this failure is one too many."""
        if self._allowed is None:
            self._failures += opening
            if opening and self._failures == OPENING_CALLS:
                return (
                    f"the first {OPENING_CALLS} fresh calls all failed, the last with {detail}\n"
                    "Fix the cause, or allow failures with --max-failures N."
                )
            return None
        self._failures += 1
        if self._failures <= self._allowed:
            return None
        return f"{counted(self._failures, 'failure')} passed --max-failures {self._allowed}, the last with {detail}"
