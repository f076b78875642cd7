"""A phase's `context`: files and inline values, set before its task."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from workflow_magics.flows.placeholders import as_text

_PATH = re.compile(r"[^\s{}\[\]\"]{1,1000}")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}$")


def looks_like_a_path(entry: str) -> bool:
    return bool(
        _PATH.fullmatch(entry) and "://" not in entry and (re.search(r"[/\\]", entry) or _EXTENSION.search(entry))
    )


def inline(value: Any, limit: int, warn: Callable[[str], None], title: str = "Context") -> str:
    text = as_text(value)
    if len(text) > limit:
        warn(f"{title} was cut at {limit:,} characters. Raise contextLimit to send more.")
        text = f"{text[:limit]}\n[cut at {limit:,} characters]"
    return f"## {title}\n\n{text}"


def file(name: str, limit: int, warn: Callable[[str], None]) -> str:
    """Reads a context file, up to `limit`. Raises `OSError`."""
    with Path(name).expanduser().open(encoding="utf-8-sig", errors="replace") as opened:
        return inline(opened.read(limit + 1), limit, warn, f"File {name}")


def is_file(name: str, *, confined: bool) -> bool:
    """Whether it names a file. A name from an answer is `confined` to unhidden files in the working folder."""
    try:
        path = Path(name).expanduser().resolve()
        if confined and any(part.startswith(".") for part in path.relative_to(Path.cwd().resolve()).parts):
            return False
        return path.is_file()
    except (OSError, ValueError, RuntimeError):
        return False
