"""`--tpm`: spreads requests by their tokens, and keeps every minute's total under the limit."""

import math
from collections import deque

from workflow_magics.budget.pacing.estimates import Request

_AIM = 0.93  # of the limit
_MINUTE = 60.5  # seconds. A request reaches the provider a little after it leaves
_ERRORS_ALLOWED_FOR = 4  # typical errors of the estimates that are outstanding
_MOST_MARGIN = 0.1  # of the limit


class TokenRate:
    """Counts each request at its estimate as it leaves, and at its real use once that is known."""

    def __init__(self, tpm: int) -> None:
        self._limit, self._per_second = tpm, _AIM * tpm / 60
        self._paid_until = -math.inf  # when the tokens so far would have been used, at an even rate
        self._minute: deque[Request] = deque()
        self._in_minute = 0.0

    def due(self, now: float, tokens: float, error: float) -> float:
        """Gives when a request of these tokens may leave. With those in flight, it may be off by about `error`.

        One that is larger than the limit goes once the minute is empty, and the provider decides.
        """
        self._forget(now)
        margin = min(_ERRORS_ALLOWED_FOR * error, _MOST_MARGIN * self._limit)
        due, over = self._paid_until, self._in_minute + tokens + margin - self._limit
        for earlier in self._minute:
            if over <= 0:
                break
            due, over = max(due, earlier.left_at + _MINUTE), over - earlier.tokens.total
        return due

    def leaving(self, request: Request) -> None:
        seconds = request.tokens.total / self._per_second
        # One that is late may make some of that up, or late timers and corrections would only ever slow the rate.
        began = max(self._paid_until, request.left_at - seconds) if self._minute else request.left_at
        self._paid_until = began + seconds
        self._minute.append(request)
        self._in_minute += request.tokens.total

    def correct(self, request: Request, tokens: float) -> None:
        """Swaps a request's estimate for what it used. Call it while `request.tokens` is still the estimate."""
        more = tokens - request.tokens.total
        self._paid_until += more / self._per_second
        if self._minute and request.number >= self._minute[0].number:
            self._in_minute += more

    def _forget(self, now: float) -> None:
        while self._minute and self._minute[0].left_at + _MINUTE <= now:
            self._in_minute -= self._minute.popleft().tokens.total
