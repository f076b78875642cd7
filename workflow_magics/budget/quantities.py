"""Counts and durations, read as a person writes them."""

import numbers
import re
from decimal import Decimal
from typing import Annotated

from pydantic import PlainValidator

from workflow_magics.budget.axes import MAX_SAFE_INTEGER

_QUANTITY = re.compile(r"\+?(?P<number>[0-9][0-9_,]*(?:\.[0-9]+)?(?:e[0-9]{1,2})?|\.[0-9]+) ?(?P<unit>[a-zA-Z]*)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_POINT_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_MULTIPLES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}
_MILLISECONDS = {"": 1, "ms": 1, "s": 1000, "sec": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}


def parse_count(value: object, minimum: int = 1) -> int:
    return _whole(value, _MULTIPLES, minimum, "a whole number", "like 8, 10,000 or 2M")


def parse_duration(value: object, minimum: int = 1) -> int:
    """In milliseconds."""
    value = value.lower() if isinstance(value, str) else value
    return _whole(value, _MILLISECONDS, minimum, "a whole number of milliseconds", "or a time like 30s or 10m")


def _whole(value: object, units: dict[str, int], minimum: int, kind: str, examples: str) -> int:
    amount = _amount(value, units)
    if amount is None or amount != amount.to_integral_value() or amount < minimum:
        raise ValueError(f"must be {kind}, {minimum} or more, {examples} (got {_shown(value)})")
    if amount > MAX_SAFE_INTEGER:
        raise ValueError(f"must be at most {MAX_SAFE_INTEGER:,} (got {_shown(value)})")
    return int(amount)


def _amount(value: object, units: dict[str, int]) -> Decimal | None:
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
        amount = Decimal(int(value)) if isinstance(value, numbers.Integral) else Decimal(float(value))
        return amount if amount.is_finite() else None
    match = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) and len(value) < 64 else None
    if not match or match["unit"] not in units:
        return None
    number = match["number"]
    if ("," in number and not _THOUSANDS.fullmatch(number)) or _POINT_THOUSANDS.fullmatch(match[0]):
        raise ValueError(f"is ambiguous as {value}: write thousands like 10,000 or 10_000, and decimals like 0.5")
    return Decimal(number.replace(",", "").replace("_", "")) * units[match["unit"]]


def _shown(value: object) -> str:
    return "null" if value is None else (value if isinstance(value, str) else repr(value))[:40] or "nothing"


# PlainValidator would hand its `info` to a second parameter, hence the lambdas.
Count = Annotated[int, PlainValidator(lambda value: parse_count(value))]
CountOrZero = Annotated[int, PlainValidator(lambda value: parse_count(value, minimum=0))]
Duration = Annotated[int, PlainValidator(lambda value: parse_duration(value))]
DurationOrZero = Annotated[int, PlainValidator(lambda value: parse_duration(value, minimum=0))]
