"""`wf.loop`: rounds that each build on the one before."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.runtime.branches.branch import enter
from workflow_magics.runtime.branches.context import observed
from workflow_magics.runtime.branches.items import arity, count, item_name, outcome
from workflow_magics.runtime.primitives.group import ArgumentCheck, contained
from workflow_magics.runtime.primitives.progress import log
from workflow_magics.runtime.script import tracebacks


async def loop(
    body: Callable[..., Any],
    until: Callable[[Any], Any] | None = None,
    max_iterations: int = 10,
    *,
    start: Any = None,
    converge: bool = True,
) -> Any:
    """Call `body(previous)` until `until(result)`, two equal results in a row or the limit. Gives the last result.

    The first `previous` is `start`. A round that gives `None` ends the loop, and one that raises is an error,
    unless the body takes `(previous, failure)`: then the next round is told what went wrong.
    """
    async with ArgumentCheck("wf.loop()", body, until) as parent:
        for name, function in (("body", body), ("until", until or bool)):
            if not callable(function):
                raise Refused(f"{name} must be a function, such as lambda text: … (got {reprlib.repr(function)}).")
        if (taken := arity(body, 2)) is None:
            raise Refused("body must take (previous) or (previous, failure).")
        if until and arity(until, 1) is None:
            raise Refused("until must take (result).")
        rounds = _Rounds(body, taken == 2, until, count("max_iterations", max_iterations), converge)
    await contained(parent, "loop", lambda: rounds.run(start))
    return rounds.latest


@dataclass
class _Rounds:
    body: Callable[..., Any]
    feeds_failures: bool
    until: Callable[[Any], Any] | None
    limit: int
    converge: bool
    latest: Any = None  # outlives a round that a stop cuts short

    async def run(self, previous: Any) -> None:
        failure: str | None = None
        name: str | None = None
        for number in range(1, self.limit + 1):
            branch = await enter("wf.loop()")
            result, failure = await self._round(previous, failure)
            if failure is None:
                previous = self.latest = result
                # Compared by name, since a body may change its `previous` in place and give that back.
                last_name, name = name, item_name(result)
                if self.until and await outcome(self.until, result):
                    return
                if self.converge and name and name == last_name:
                    return
            elif branch.stopping:
                return
            else:
                log(f"wf.loop(): round {number} failed. {failure}")
                if not self.feeds_failures:
                    return

    async def _round(self, previous: Any, failure: str | None) -> tuple[Any, str | None]:
        """Runs the body once. Gives its result, or else what went wrong."""
        arguments = (previous, failure) if self.feeds_failures else (previous,)
        with observed() as calls:
            try:
                result = await outcome(self.body, *arguments)
            except Exception as error:
                if not self.feeds_failures:
                    raise
                return None, tracebacks.headline(error)
        if result is not None:
            return result, None
        failed = [f"{call.cause}: {call.detail}" for call in calls if call.status == "failed"]
        return None, failed[-1] if failed else "It gave no result."
