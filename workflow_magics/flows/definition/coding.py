"""The fields of a phase that only a coding agent has: `cwd`, `thinking`, and the names of built-in tools."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from workflow_magics.providers.workspace import THINKING_LEVELS, Permissions

WORKTREE = "worktree"  # as a `cwd`
_NEEDS: dict[str, Permissions] = {
    **dict.fromkeys(("read", "find", "glob", "grep", "ls"), "read"),
    **dict.fromkeys(("edit", "multiedit", "write"), "edit"),
    "bash": "all",
}
_WEB_TOOLS = ("webfetch", "websearch")  # which no permission gives


class Ignored(NamedTuple):
    """A field that has no effect, unless it is `for_coding` and its phase's `model` is a coding agent."""

    name: str
    for_coding: bool = False
    model: Any = None


def is_built_in(tool: str) -> bool:
    return needed_by(tool) is not None or _plain(tool) in _WEB_TOOLS


def needed_by(tool: str) -> Permissions | None:
    return _NEEDS.get(_plain(tool))


def permissions_for(tools: Iterable[str]) -> Permissions:
    needed = set(map(needed_by, tools))
    if "all" in needed:
        return "all"
    return "edit" if "edit" in needed else "read"


def problem_with(cwd: Any, thinking: Any) -> str | None:
    if not (cwd is None or (isinstance(cwd, str) and cwd.strip())):
        return f'its cwd must be a folder\'s path, or "{WORKTREE}"'
    if thinking is not None and thinking not in THINKING_LEVELS:
        return f"its thinking must be one of {', '.join(THINKING_LEVELS)}"
    return None


def _plain(tool: str) -> str:
    return tool.lower().replace("_", "")
