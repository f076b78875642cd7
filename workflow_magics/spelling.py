"""Helpers for text: matching names that are nearly right, wording counts, and finding a common prefix."""

import difflib
import re
from collections.abc import Iterable, Sequence


def snake_case(name: str) -> str:
    """Converts a name to snake case: `totalAgents` and `total-agents` both give `total_agents`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).replace("-", "_").lower()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Gives a sentence that suggests the closest known name, to append to a message. Empty if none is close."""
    by_spelling = {snake_case(each).strip("_"): each for each in known}
    close = difflib.get_close_matches(snake_case(name).strip("_"), by_spelling, n=1, cutoff=0.7)
    return f" Did you mean {by_spelling[close[0]]}?" if close else ""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def common_length(*sequences: Sequence[object]) -> int:
    """Gives the length of the prefix that all the sequences share."""
    differing = (
        at for at, (first, *rest) in enumerate(zip(*sequences, strict=False)) if any(each != first for each in rest)
    )
    return next(differing, min(map(len, sequences)))
