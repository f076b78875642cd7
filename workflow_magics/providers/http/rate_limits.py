"""Reads the headers in which OpenAI, Anthropic and the servers that follow them report their rate limits."""

import contextlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from workflow_magics.budget.pacing.allowances import Allowance, Unit

_NAMES: tuple[tuple[str, tuple[Unit, ...]], ...] = (
    ("x-ratelimit-{figure}-{unit}", ("requests", "tokens")),
    ("anthropic-ratelimit-{unit}-{figure}", ("requests", "tokens", "input-tokens", "output-tokens")),
)
_HEADERS = [
    (unit, [name.format(unit=unit, figure=figure) for figure in ("limit", "remaining", "reset")])
    for name, units in _NAMES
    for unit in units
]
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|h|m|s|$)")


def allowances(headers: Mapping[str, str]) -> list[Allowance]:
    """Gives the limits that are reported with a time to their reset.

    One that makes no sense, such as Azure's -1, is left out.
    """
    given, found = dict(headers.items()), []
    for unit, (limit, remaining, reset) in _HEADERS:
        if remaining in given:
            with contextlib.suppress(KeyError, ValueError, TypeError):
                left = int(given[remaining])
                found.append(Allowance(unit, int(given.get(limit, left)), left, _seconds(given[reset], given)))
    return [each for each in found if 0 <= each.remaining <= each.limit]


def _seconds(reset: str, headers: Mapping[str, str]) -> float:
    """Reads a duration such as `6m0s`, or a time. That is set against the server's clock, since ours may be wrong."""
    if (parts := _PART.findall(reset)) and "".join(map("".join, parts)) == reset:
        return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    now = datetime.now(UTC)
    if "date" in headers:
        second = parsedate_to_datetime(headers["date"])
        now = now if 0 <= (now - second).total_seconds() < 2 else second  # ours is finer, where the two agree
    return max(0.0, (datetime.fromisoformat(reset) - now).total_seconds())
