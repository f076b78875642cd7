"""Keeps every digit of the numbers that Pydantic reads as `Decimal`.

Pydantic and the journal both read a JSON number as a float. So such a number is recorded as a string of its digits,
which is also how Pydantic writes one.
"""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from workflow_magics.answers.json_reader import exact_number

_FORMAT = "workflow-magics-decimal"


class Written(float):
    """A number that remembers its digits."""

    digits: str
    is_decimal = False

    @classmethod
    def parse(cls, digits: str) -> float:
        number = exact_number(digits)
        if isinstance(number, int) or (repr(number) == digits and not number.is_integer()):
            return number
        written = cls(number)
        written.digits = digits
        return written


class _MarkingDecimals(GenerateJsonSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": ["number", "string"], "format": _FORMAT}


class DecimalFields:
    """The places in a type's data that are read as `Decimal`."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema

        formats = jsonschema.FormatChecker(())
        formats.checks(_FORMAT)(_mark)
        self._validator = jsonschema.Draft202012Validator(schema, format_checker=formats)

    @classmethod
    def of(cls, adapter: TypeAdapter[Any]) -> "DecimalFields | None":
        schema = adapter.json_schema(schema_generator=_MarkingDecimals)
        return cls(schema) if _FORMAT in repr(schema) else None

    def with_digits(self, data: Any) -> Any:
        """Copies the data, with a string for each `Written` number that is in such a place."""
        for _ in self._validator.iter_errors(data):  # this walk marks them. Pydantic is the judge of errors.
            pass
        return _spelled(data)


def _mark(value: object) -> bool:
    if isinstance(value, Written):
        value.is_decimal = True
    return True


def _spelled(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _spelled(value) for key, value in data.items()}
    if isinstance(data, list):
        return list(map(_spelled, data))
    return data.digits if isinstance(data, Written) and data.is_decimal else data
