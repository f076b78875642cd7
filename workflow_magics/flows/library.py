"""What a flow can name that is not in it. A layer above this one keeps these."""

from typing import Any, NamedTuple, Protocol


class SavedFlow(NamedTuple):
    """`args` are those that it was saved with."""

    body: str | dict[str, Any]
    args: dict[str, Any]


class Library(Protocol):
    def read(self, name: str) -> SavedFlow | None:
        """`None` for a saved workflow that is not a flow. Raises `Refused`."""

    def enter(self, name: str, invoked: tuple[str, ...]) -> tuple[str, ...]:
        """The saved workflows that are under way once this one has begun. Raises `Refused`."""

    async def invoke(self, name: str, args: Any) -> Any:
        """`wf.invoke`."""

    def tool(self, name: str) -> Any:
        """The notebook's function or toolset of this name, if it has one."""
