"""An agent's own output limit, and how ours is put in its place. A request may spell the limit in several ways."""

from collections.abc import Mapping
from typing import Any

from workflow_magics.providers.http.extras import OUTPUT_LIMITS


def own_limit(request: Mapping[str, Any], names: set[str]) -> int | None:
    """Gives the limit that holds whichever spelling the server reads. One of `names`, which it knows, must be there."""
    given = {name: _count(request[name]) for name in OUTPUT_LIMITS if request.get(name) is not None}
    return max(given.values()) if names & given.keys() and all(given.values()) else None


def if_lower(ours: int | None, own: int | None) -> int | None:
    return ours if ours and (own is None or ours < own) else None


def lowered(request: Mapping[str, Any], limit: int) -> dict[str, int]:
    """Gives each spelling that the request has, with a value that is at most `limit`."""
    return {name: min(limit, _count(request[name]) or limit) for name in OUTPUT_LIMITS if request.get(name) is not None}


def _count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 1 <= value < 2**53 else 0
