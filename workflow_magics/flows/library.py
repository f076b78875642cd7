"""What a flow can name that is not in it. A layer above this one keeps these."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    from workflow_magics.flows.plan import Plan


class SavedFlow(NamedTuple):
    """`args` are those that it was saved with."""

    body: str | dict[str, Any]
    args: dict[str, Any]


class Library(Protocol):
    def read(self, name: str) -> SavedFlow | None:
        """`None` for a saved workflow that is not a flow. Raises `Refused`."""

    def enter(self, name: str, invoked: tuple[str, ...]) -> tuple[str, ...]:
        """The saved workflows that are under way once this one has begun. Raises `Refused`."""

    async def invoke(self, name: str, args: Any, run_flow: Callable[["Plan"], Awaitable[None]]) -> Any:
        """As `wf.invoke`, except that a workflow that is a flow is handed to `run_flow`."""

    def tools(self) -> dict[str, Any]:
        """The notebook's functions and toolsets, by name."""
