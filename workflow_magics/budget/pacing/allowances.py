"""What a provider's replies say is left of its rate limits, and when that will cover another request."""

import math
from typing import Literal, NamedTuple

from workflow_magics.budget.pacing.estimates import Request, Tokens

Unit = Literal["requests", "tokens", "input-tokens", "output-tokens"]

_ROUNDING_SECONDS = 1.0  # Anthropic gives the time of a reset in whole seconds


class Allowance(NamedTuple):
    """One rate limit as a reply reports it. `reset` is the seconds until it is whole again."""

    unit: Unit
    limit: int
    remaining: int
    reset: float


def amount(unit: Unit, requests: int, tokens: Tokens) -> float:
    """Gives what so many requests, with so many tokens in all, count against a limit."""
    if unit == "requests":
        return requests
    if unit == "tokens":
        return tokens.total
    return tokens.input if unit == "input-tokens" else tokens.output


class Remaining:
    """Follows one limit from reply to reply.

    Some limits refill steadily, and others all at once. It assumes the latter, which is safe for both, until the time
    to a reset is seen to grow as the limit is used up.
    """

    def __init__(self, first: Allowance, now: float) -> None:
        self._latest = self._fullest = first
        self._heard_at = now
        self._may_be_steady = True

    def hear(self, allowance: Allowance, request: Request, now: float) -> None:
        """Takes in the reply to a request. Replies cross, so among those that overlap, the lowest is believed."""
        if allowance.remaining >= self._fullest.remaining or allowance.limit != self._fullest.limit:
            self._fullest = allowance
        is_newer = request.left_at >= self._heard_at or now > self._heard_at + self._latest.reset
        if is_newer or (allowance.remaining < self._left(now) and now < request.left_at + allowance.reset):
            self._latest, self._heard_at = allowance, now

    def throttled(self) -> None:
        self._may_be_steady = False

    def due(self, needed: float, in_flight: float) -> float:
        """Gives when there will be enough for one more request. It is infinite if only a reply can tell."""
        latest, short = self._latest, needed + in_flight - self._latest.remaining
        if short <= 0:
            return -math.inf
        used = latest.limit - latest.remaining
        if self._is_steady and short <= used:
            return self._heard_at + latest.reset * short / used
        return math.inf if in_flight else self._heard_at + latest.reset

    @property
    def _is_steady(self) -> bool:
        return self._may_be_steady and self._latest.reset > 1.25 * self._fullest.reset + _ROUNDING_SECONDS

    def _left(self, now: float) -> float:
        latest = self._latest
        refilled = min(1, (now - self._heard_at) / latest.reset) if self._is_steady else 0
        return latest.remaining + refilled * (latest.limit - latest.remaining)
