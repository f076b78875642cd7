"""Small helps with words: names that are nearly right, counts, and where texts part."""

import difflib
import re
from collections.abc import Iterable, Sequence


def snake_case(name: str) -> str:
    """`totalAgents`, `total-agents` and `total_agents` are one name."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).replace("-", "_").lower()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no known name is close."""
    by_spelling = {snake_case(each).strip("_"): each for each in known}
    close = difflib.get_close_matches(snake_case(name).strip("_"), by_spelling, n=1, cutoff=0.7)
    return f" Did you mean {by_spelling[close[0]]}?" if close else ""


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def common_length(*sequences: Sequence[object]) -> int:
    """How far they all begin alike."""
    differing = (
        at for at, (first, *rest) in enumerate(zip(*sequences, strict=False)) if any(each != first for each in rest)
    )
    return next(differing, min(map(len, sequences)))
