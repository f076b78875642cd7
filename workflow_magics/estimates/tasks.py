"""Tells apart the different tasks that one line of a script asks for, as a helper such as `ask(prompt)` does.

Calls are parted only where a phrase in their prompts goes with answers of a clearly different length.
"""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

from workflow_magics.estimates.history import PastCall, prompt_ends

Phrases = frozenset[tuple[str, ...]]

_LEAST_RATIO = 2  # between the two sides' usual output
_CLEAR = 6  # standard errors. It is high because many phrases are tried
_LEAST_SPREAD = 0.1  # of the logarithm; a few calls may agree better than this by chance
_MOST_LEVELS = 6


class Tasks:
    """Recorded calls, and if they differ clearly, their two sides. Each side has the phrases that only it uses."""

    def __init__(self, calls: Sequence[PastCall], phrases: list[Phrases] | None = None, level: int = 0) -> None:
        self.calls = calls
        self._sides: list[tuple[Phrases, Tasks]] = []
        phrases = phrases or [_phrases(call.prompt_ends) for call in calls]
        if level < _MOST_LEVELS and (one := _clearest_side(calls, phrases)):
            other = set(range(len(calls))) - one
            for side, rest in ((one, other), (other, one)):
                theirs = [phrases[n] for n in sorted(side)]
                own = frozenset.intersection(*theirs).difference(*(phrases[n] for n in rest))
                self._sides.append((own, Tasks([calls[n] for n in sorted(side)], theirs, level + 1)))

    def like(self, prompt: str) -> "Tasks":
        """Gives the calls that asked for what this prompt does. Where it fits neither side, that is both."""
        return self._like(_phrases(prompt_ends(prompt))) if self._sides else self

    def _like(self, phrases: Phrases) -> "Tasks":
        # A side with no phrases of its own is "all the rest", and takes a prompt that has under half of the other's.
        fits = [(len(own & phrases) / len(own) if own else 0.5, side) for own, side in self._sides]
        fit, side = max(fits, key=lambda each: each[0], default=(0, self))
        return side._like(phrases) if fit else self


def _phrases(text: str) -> Phrases:
    """Gives each run of three words. All numbers count as one word, and so do the start and the end."""
    words = ["", "", *re.findall(r"\w+", re.sub(r"\d+", "0", text.casefold())), "", ""]
    return frozenset(zip(words, words[1:], words[2:], strict=False))


def _clearest_side(calls: Sequence[PastCall], phrases: list[Phrases]) -> frozenset[int] | None:
    """Gives the numbers of the calls that share the phrase which best explains their output, if one clearly does."""
    sizes = [math.log1p(sum(usage.output_tokens or 0 for usage in call.usage)) for call in calls]
    count, mean = len(sizes), statistics.fmean(sizes)
    squares = sum((size - mean) ** 2 for size in sizes)
    having: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for number, each in enumerate(phrases):
        for phrase in each:
            having[phrase].append(number)

    def clarity(side: tuple[int, ...]) -> float:
        weight = len(side) * (count - len(side)) / count
        gap = abs(sum(sizes[n] - mean for n in side)) / weight
        spread = math.sqrt(max(0.0, squares - weight * gap**2) / (count - 2))
        return gap * math.sqrt(weight) / max(spread, _LEAST_SPREAD) if gap >= math.log(_LEAST_RATIO) else 0.0

    sides = sorted({tuple(side) for side in having.values() if 1 < len(side) < count})
    best = max(sides, key=clarity, default=None)
    return frozenset(best) if best and clarity(best) > _CLEAR else None
