"""Limits on runaway work. Unlike a budget, reaching one is an error."""

from workflow_magics.runtime.lifecycle.active_run import ActiveRun, Stage
from workflow_magics.spelling import counted

DEFAULT_MAX_ITEMS = 4096
DEFAULT_SLICE_MS = 5000
EARLY_CALLS = 20


class FailureLimit:
    """Fails the run at one failure more than `allowed`. With no such limit, it does so if its early calls all fail."""

    def __init__(self, run: ActiveRun, allowed: int | None) -> None:
        self._run, self._allowed = run, allowed
        self._early: set[int] = set()
        self._failures = 0

    def call_started(self, call: int) -> None:
        if len(self._early) < EARLY_CALLS:
            self._early.add(call)

    def excuse(self, call: int) -> None:
        """Keeps a failure that cost nothing, such as a batch's expired line, from counting as an early one."""
        self._early.discard(call)

    def add(self, detail: str, call: int | None = None) -> None:
        """Counts a failed call, or a branch that raised."""
        if self._run.stage is not Stage.RUNNING or (self._allowed is None and call not in self._early):
            return
        self._failures += 1
        if self._allowed is None and self._failures == EARLY_CALLS:
            self._run.fail(
                f"the first {EARLY_CALLS} fresh calls all failed, the last with {detail}\n"
                "Fix the cause, or allow failures with --max-failures N."
            )
        elif self._allowed is not None and self._failures > self._allowed:
            self._run.fail(
                f"{counted(self._failures, 'failure')} passed --max-failures {self._allowed}, the last with {detail}"
            )
