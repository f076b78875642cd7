"""Reads the counts in a reply's usage, under the names that the price table has for them."""

from typing import Any

from pydantic_ai.models import Model
from pydantic_ai.usage import RequestUsage

from workflow_magics.providers.http.dialects.base import Dialect, Reading
from workflow_magics.providers.http.dialects.shapes import as_object, is_count


def tokens_used(dialect: Dialect, reading: Reading, model: Model) -> RequestUsage | None:
    """Gives the counts, or `None` if the server made none."""
    if not (counts := dialect.counts(reading.usage)):
        return None
    if any(_has_figures(value) for name, value in counts.items() if name not in (*dialect.totals, "total_tokens")):
        used = _in_detail(dialect, counts, model)
    else:
        sent, received = dialect.totals
        used = RequestUsage(input_tokens=counts[sent], output_tokens=counts[received])
    if reading.searches:
        setattr(used, "web_searches", reading.searches)  # noqa: B010  it takes any of the price table's counts
    return used if used.input_tokens or used.output_tokens else None


def _in_detail(dialect: Dialect, counts: dict[str, Any], model: Model) -> RequestUsage:
    """Has the price table's library read a usage, since it knows each vendor's names for cached and other tokens."""
    fallback, flavor = dialect.usage_format
    used = RequestUsage.extract(
        {"model": model.model_name, "usage": _whole(counts)},
        provider=model.system,
        provider_url=model.base_url or "",
        provider_fallback=fallback,
        api_flavor=flavor,
    )
    of_input = as_object(counts.get("prompt_tokens_details") or counts.get("input_tokens_details"))
    if is_count(of_input.get("cache_write_tokens")):
        used.cache_write_tokens = of_input["cache_write_tokens"]
    return used


def _whole(value: Any) -> Any:
    """Turns a count such as 100.0 into an integer."""
    if isinstance(value, dict):
        return {name: _whole(each) for name, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _has_figures(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_figures, value.values()))
    return bool(value) and not (isinstance(value, str) and value.isidentifier())  # such as the name of a tier
