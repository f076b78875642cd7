"""What the code around a call has arranged for it. Branches inherit it from where they were opened."""

import contextlib
import contextvars
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from workflow_magics.budget.axes import Budget
from workflow_magics.budget.gate import Gate
from workflow_magics.errors import Refused
from workflow_magics.providers.registry import Providers
from workflow_magics.records import events
from workflow_magics.records.call import Call
from workflow_magics.runtime.backlog import Backlog

if TYPE_CHECKING:
    from workflow_magics.runtime.panel import Panel


@dataclass(frozen=True, slots=True)
class Ambient:
    gate: Gate
    budget: Budget  # the run's, as tightened by subflows
    providers: Providers
    args: Any
    subflow: int | None = None
    invoked: tuple[str, ...] = ()  # the saved workflows that led here
    fresh: bool = False
    max_age: float | None = None  # seconds; an older answer does not replay
    retry: Callable[[events.AgentEnd], float | None] | None = None  # seconds until another attempt, if any
    before_fresh: Callable[[], Awaitable[None]] | None = None
    observers: tuple[list[Call], ...] = ()
    backlogs: tuple[Backlog, ...] = ()
    race: object = None
    panel: "Panel | None" = None


AMBIENT: contextvars.ContextVar[Ambient] = contextvars.ContextVar("workflow ambient")


def ambient() -> Ambient:
    try:
        return AMBIENT.get()
    except LookupError:
        raise Refused("This works only during a run. Put %%workflow at the top of the cell, or use wf.run().") from None


@contextlib.contextmanager
def adjusted(**fields: Any) -> Iterator[None]:
    token = AMBIENT.set(replace(ambient(), **fields))
    try:
        yield
    finally:
        AMBIENT.reset(token)


@contextlib.contextmanager
def observed() -> Iterator[list[Call]]:
    """Collects the calls that the block makes, however they end."""
    calls: list[Call] = []
    with adjusted(observers=(*ambient().observers, calls)):
        yield calls


def racing() -> contextlib.AbstractContextManager[None]:
    """Under `serial` admission, the block's requests do not wait for one another."""
    return adjusted(race=ambient().race or object())
