"""Estimates a child's tokens from recorded calls that are like it, allowing for the length of its prompt."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from workflow_magics.estimates.history import PastCall

USUAL_TOKENS_A_CHARACTER = 1 / 4
_FEWEST_FOR_A_SLOPE = 5
_CLEAR_SLOPE = 3  # standard errors from zero
_PRECISE_RATE = 0.03  # the standard error of a measured number of tokens a character
_LONG_PROMPT = 400  # characters, beside which the tokens that frame a message hardly count
_ROUNDING = 0.3  # tokens; no fit is better than this, though a few points may seem to be


class Line(NamedTuple):
    """A straight line through the mean of some points. `spread` is their standard deviation around it."""

    x: float
    y: float
    slope: float
    spread: float

    @classmethod
    def through(cls, xs: Sequence[float], ys: Sequence[float], slope: float = 0.0) -> "Line":
        rest = [y - slope * x for x, y in zip(xs, ys, strict=True)]
        return cls(statistics.fmean(xs), statistics.fmean(ys), slope, statistics.stdev(rest) if len(rest) > 1 else 0.0)

    def at(self, x: float) -> float:
        return max(0.0, self.y + self.slope * (x - self.x))


class Forecast:
    """What some calls say of another. `others` are more calls to its model, which may show how that counts text."""

    def __init__(self, calls: Sequence[PastCall], others: Sequence[PastCall], *, has_tools: bool) -> None:
        told, prompts = [call.characters for call in calls], [call.prompt_characters for call in calls]
        sent, written, cached = (
            [sum(getattr(usage, name) or 0 for usage in call.usage) for call in calls]
            for name in ("input_tokens", "output_tokens", "cache_read_tokens")
        )
        self.requests = statistics.fmean(len(call.usage) for call in calls)
        rates = (_measured_rate(calls), None if has_tools else _rate_of_long(calls), _measured_rate(others))
        rate = next((each for each in rates if each is not None), USUAL_TOKENS_A_CHARACTER)
        self.input = Line.through(told, sent, rate * self.requests)
        slope, error = _slope(prompts, written)
        self.output = Line.through(prompts, written, slope if slope > _CLEAR_SLOPE * error else 0.0)
        self.cached_share = sum(cached) / (sum(sent) or 1)
        self.answer_characters = statistics.fmean(len(str(call.answer)) for call in calls)
        self._shortest, self._longest = min(prompts), max(prompts)

    def covers(self, prompt_characters: int) -> bool:
        """Whether a prompt is near enough in length to the recorded ones for them to say how long its answer is."""
        return self._shortest / 2 <= prompt_characters <= self._longest * 2


def _slope(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, float]:
    """Gives the slope of the line that fits best, and its standard error."""
    if len(xs) < _FEWEST_FOR_A_SLOPE or len(set(xs)) < 2:
        return 0.0, math.inf
    slope = statistics.linear_regression(xs, ys).slope
    spread = max(Line.through(xs, ys, slope).spread, _ROUNDING)
    return slope, spread / math.sqrt(statistics.variance(xs) * (len(xs) - 2))


def _measured_rate(calls: Sequence[PastCall]) -> float | None:
    slope, error = _slope([call.characters for call in calls], [call.usage[0].input_tokens or 0 for call in calls])
    return max(slope, 0.0) if error < _PRECISE_RATE else None


def _rate_of_long(calls: Sequence[PastCall]) -> float | None:
    characters = statistics.fmean(call.characters for call in calls)
    tokens = statistics.fmean(call.usage[0].input_tokens or 0 for call in calls)
    return tokens / characters if characters >= _LONG_PROMPT else None
