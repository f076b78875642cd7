"""The folder that a call gives a coding agent, and what the agent may do there."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Permissions = Literal["read", "edit", "all"]
THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh")


@dataclass(frozen=True, slots=True)
class Workspace:
    """A call's `cwd`, `permissions` and `worktree`, and its `thinking` setting, which goes to the program."""

    cwd: Path
    permissions: Permissions = "read"
    worktree: bool = False
    thinking: str | None = None

    @property
    def edits_in_place(self) -> bool:
        return self.permissions != "read" and not self.worktree

    @property
    def settings(self) -> dict[str, Any]:
        """The part that belongs to a call's setup."""
        thinking = {"thinking": self.thinking} if self.thinking else {}
        return {"permissions": self.permissions, "worktree": self.worktree} | thinking
