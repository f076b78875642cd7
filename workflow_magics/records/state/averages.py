"""What a call of one kind takes on average, for projecting what the rest of a run will take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workflow_magics.budget.kinds import KindUsage
from workflow_magics.budget.usage import Bound, Usage

# Until prompts' lengths have varied by about this many characters, a token is taken to be four of them.
_TELLING_SPREAD = 100
_TOKENS_PER_CHARACTER = 0.25


class Need(NamedTuple):
    """What some calls take. `seconds` is their time in a slot, and `tokens` are those that a cap counts."""

    usd: float = 0.0
    tokens: float = 0.0
    seconds: float = 0.0

    def plus(self, other: "Need") -> "Need":
        return Need(*(one + more for one, more in zip(self, other, strict=True)))

    def less(self, other: "Need") -> "Need":
        return Need(*(max(0.0, one - part) for one, part in zip(self, other, strict=True)))

    def times(self, number: float) -> "Need":
        return Need(*(number * amount for amount in self))


@dataclass(slots=True)
class Average:
    """Sums over the ended calls of one kind. `stored` is what earlier runs measured, which serves until there are any.

    The last five sums fit a line to the first request's input tokens, against the prompt's characters.
    """

    stored: KindUsage | None = None
    calls: int = 0
    usd: float = 0.0
    tokens: int = 0
    seconds: float = 0.0
    requests: int = 0
    characters: int = 0
    usd_per_input_token: float = 0.0
    fitted: int = 0
    x: int = 0
    y: int = 0
    xx: int = 0
    xy: int = 0

    def add(self, characters: int, usages: Sequence[Usage | None], seconds: float, bound: Bound | None) -> None:
        self.calls += 1
        self.characters += characters
        self.seconds += seconds
        self.requests += len(usages)
        for usage in usages:
            if usage:
                self.usd += float(usage.cost or 0)
                self.tokens += usage.uncached_tokens or 0
        if usages and usages[0] and (sent := usages[0].input_tokens) is not None:
            self.fitted += 1
            self.x += characters
            self.y += sent
            self.xx += characters * characters
            self.xy += characters * sent
        if bound and bound.price and not self.usd_per_input_token:
            self.usd_per_input_token = float(bound.price.input) / 10**6

    def need(self, characters: float | None = None) -> Need | None:
        """Gives what one more call would take, with a prompt of this length if that is known."""
        if not self.calls:
            if self.stored and self.stored.finished:
                return Need(*(float(amount) / self.stored.finished for amount in self.stored.finished_total))
            return None
        longer = 0 if characters is None else characters - self.characters / self.calls
        more = longer * self._tokens_per_character * self.requests  # every request holds the prompt again
        usd = self.usd and max(0.0, self.usd + more * self.usd_per_input_token)
        return Need(usd, self.tokens and max(0.0, self.tokens + more), self.seconds).times(1 / self.calls)

    @property
    def _tokens_per_character(self) -> float:
        if not self.fitted:
            return 0.0
        prior = _TELLING_SPREAD**2
        covariance, variance = self.xy - self.x * self.y / self.fitted, self.xx - self.x**2 / self.fitted
        return min(1.0, max(0.0, (covariance + prior * _TOKENS_PER_CHARACTER) / (variance + prior)))
