"""How often one provider is asked: no faster than `--rpm`, and not while it has asked for a pause."""

import asyncio

_FIRST_PAUSE_SECONDS = 0.5
_ON_TIME_SECONDS = 1e-6  # a loop may fire a timer this early


class Pace:
    """Spaces one provider's requests evenly, since providers also enforce a minute's limit over shorter spans."""

    def __init__(self, rpm: int | None) -> None:
        self._clock = asyncio.get_running_loop().time
        self._interval = 60 / rpm if rpm else 0.0
        self._not_before = float("-inf")
        self._line = asyncio.Lock()

    @property
    def clear(self) -> bool:
        """Whether a request may go now without taking a turn."""
        return not self._interval and self._not_before <= self._clock()

    async def take_turn(self) -> None:
        async with self._line:
            while (delay := self._not_before - self._clock()) > _ON_TIME_SECONDS:  # noqa: ASYNC110
                await asyncio.sleep(delay)
            self._not_before = self._clock() + self._interval

    def pause(self, retry_after: float | None, resends: int) -> float:
        """Holds requests back for as long as the provider asked, or else twice as long each time. Gives the seconds.

        A `retry_after` of zero, as from a date that a fast clock has passed, is ignored: it would use up every resend.
        """
        seconds: float = retry_after or _FIRST_PAUSE_SECONDS * 2**resends
        self._not_before = max(self._not_before, self._clock() + seconds)
        return seconds
