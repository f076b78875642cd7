"""Help for names that are nearly right."""

import difflib
import re
from collections.abc import Iterable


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
