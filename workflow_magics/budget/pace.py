"""When requests may go to one provider: no faster than `--rpm`, fewer while it throttles, few while it is down."""

import asyncio
import contextlib
import math
from collections.abc import Callable

DEFAULT_PATIENCE_MS = 300_000
FAILURES_IN_AN_OUTAGE = 5
_FIRST_PAUSE_SECONDS = 0.5
_DOUBLINGS = 5
_FORGOTTEN_SECONDS = 60
_CAUTIOUS_GROWTH = 1 / 8  # of a slot for each answer, at widths that have been throttled
_ON_TIME_SECONDS = 1e-6  # a loop may fire a timer this early


def backoff(earlier_tries: int) -> float:
    """Gives the seconds to wait: half a second at first, doubling up to 16."""
    return _FIRST_PAUSE_SECONDS * (1 << min(earlier_tries, _DOUBLINGS))


class GaveUp(Exception):
    """The provider has been waited for long enough. `retry_after` is the wait that it asked for, if it named one."""

    def __init__(self, detail: str, retry_after: float | None = None) -> None:
        self.detail, self.retry_after = detail, retry_after


class Pace:
    """Lets one provider's requests go in turn, and learns from how they end. `patience` is in seconds; 0 is none.

    Requests are numbered as they leave. One that left before some news came in says nothing about what followed it.
    """

    def __init__(self, rpm: int | None, width: int, patience: float, on_outage: Callable[[bool], None]) -> None:
        self.patience = patience
        self._clock, self._on_outage = asyncio.get_running_loop().time, on_outage
        self._interval = 60 / rpm if rpm else 0.0  # providers also enforce a minute's limit over shorter spans
        self._line, self._changed = asyncio.Lock(), asyncio.Event()
        self._not_before = self._last_ended = -math.inf
        self._sent = self._in_flight = self._waiting = self._pauses = 0
        # Throttling
        self._full_width = width
        self._width = self._safe_width = float(width)
        self._narrowed_after = 0
        # Outages
        self.down = self._has_answered = False
        self._failing: set[int] = set()  # the calls that have failed in a row
        self._failing_after = self._back_after = 0
        self._next_probe = -math.inf
        # Patience
        self._deadline = math.inf
        self._last_try_left = False
        self._detail = ""
        self._gave_up: GaveUp | None = None
        self._gave_up_until = -math.inf

    @property
    def clear(self) -> bool:
        """Whether a request may go now without taking a turn."""
        if self._interval or self._waiting or self._deadline < math.inf:
            return False
        return self._in_flight < int(self._width) and max(self._not_before, self._gave_up_until) <= self._clock()

    async def take_turn(self) -> None:
        """Waits until a request may go, which must then leave at once. Raises `GaveUp`."""
        idle = self._clock() - max(self._last_ended, self._not_before)
        if idle > _FORGOTTEN_SECONDS and not (self._waiting or self._in_flight):
            self._stop_waiting()  # nobody has asked for a long while, so the patience begins anew
        self._waiting += 1
        try:
            async with self._line:
                while (delay := self._delay()) > _ON_TIME_SECONDS:
                    self._changed.clear()
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(delay if delay < math.inf else None):
                            await self._changed.wait()
                self._not_before = self._clock() + self._interval
        finally:
            self._waiting -= 1

    async def line_passed(self) -> None:
        """Waits for everybody who is now in line."""
        async with self._line:
            pass

    def leaving(self) -> int:
        """Counts a request as in flight until `ended`, and gives its number."""
        self._sent += 1
        self._in_flight += 1
        if self._deadline < math.inf:
            now = self._clock()
            self._last_try_left = now >= self._deadline - _ON_TIME_SECONDS
            if self.down:
                self._next_probe = min(now + self._longer_pause(), self._deadline)
        return self._sent

    def ended(self) -> None:
        self._in_flight -= 1
        self._last_ended = self._clock()
        self._changed.set()

    def replied(self, number: int, *, answered: bool) -> None:
        """Notes that the provider dealt with a request, if only to reject it, and so is neither down nor throttling."""
        self._has_answered |= answered
        if self._width < self._full_width and number > self._narrowed_after:
            growth = 1 if self._width < self._safe_width else _CAUTIOUS_GROWTH
            self._width = min(self._width + growth, self._full_width)
        if number > self._failing_after:
            self._failing.clear()
            self._back_after = self._sent if self.down else self._back_after
        if not (self.down and self._failing):
            self._stop_waiting()

    def throttled(self, number: int, detail: str, retry_after: float | None) -> float:
        """Halves the width and holds requests back, for as long as was asked or else longer each time.

        Gives the seconds. Raises `GaveUp` if the provider asks for more than is left of the patience.
        """
        now = self._clock()
        left = min(self._deadline - now, self.patience or DEFAULT_PATIENCE_MS / 1000)
        if retry_after and retry_after > left:
            raise self._give_up(GaveUp(detail, retry_after))
        self._start_waiting(detail)
        if number > self._narrowed_after:
            self._width, self._narrowed_after = max(1, self._width / 2), self._sent
            self._safe_width = self._safe_width if self._pauses else self._width
            self._longer_pause()
        # A `retry_after` of zero, as from a date that a fast clock has passed, would have us ask without rest.
        seconds = retry_after or max(0, min(backoff(max(0, self._pauses - 1)), left))
        self._not_before = max(self._not_before, now + seconds)
        return seconds

    def failed(self, number: int, call: int, detail: str) -> bool:
        """Notes a 5xx or a failed connection, and says whether it is part of an outage, which is waited out."""
        if not (self.patience and self._has_answered):
            return False
        if number <= self._back_after:
            return True
        if not self._failing:
            self._failing_after = self._sent
        self._failing.add(call)
        if len(self._failing) >= FAILURES_IN_AN_OUTAGE:
            self._start_waiting(detail)
            if not self.down:
                self.down, self._next_probe = True, min(self._clock() + self._longer_pause(), self._deadline)
                self._on_outage(True)
        return self.down

    def _start_waiting(self, detail: str) -> None:
        self._detail = detail
        if self.patience:
            self._deadline = min(self._deadline, self._clock() + self.patience)

    def _stop_waiting(self) -> None:
        self._pauses, self._deadline, self._last_try_left = 0, math.inf, False
        if self.down:
            self.down, self._next_probe = False, -math.inf
            self._failing.clear()
            self._on_outage(False)

    def _longer_pause(self) -> float:
        self._pauses += 1
        return backoff(self._pauses - 1)

    def _delay(self) -> float:
        """Gives the seconds until the first in line may go, which is infinite if a request must end first."""
        now = self._clock()
        if self._last_try_left and not self._in_flight:
            self._give_up(GaveUp(self._detail))
        if self._gave_up and now < self._gave_up_until:
            raise GaveUp(self._gave_up.detail, self._gave_up.retry_after)
        if self._last_try_left or self._in_flight >= int(self._width):
            return math.inf
        return max(self._not_before, self._next_probe) - now

    def _give_up(self, why: GaveUp) -> GaveUp:
        """Turns requests away for a while. One that comes later than that begins a new wait."""
        self._gave_up, self._gave_up_until = why, self._clock() + (why.retry_after or backoff(_DOUBLINGS))
        self._stop_waiting()
        self._changed.set()
        return why
