"""What counts as an answer: text, one of some choices, or data that fits a schema."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError

from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest
from workflow_magics.json_data import NotJson, to_json
from workflow_magics.providers.choices import Choices
from workflow_magics.providers.decimals import DecimalFields, Written
from workflow_magics.providers.json_reader import Unreadable, read_json

_PROBLEMS_SHOWN = 5


class Mismatch(Exception):
    """An answer does not fit its contract. The message says why, in words that the model can act on."""


class Contract:
    """What a call accepts as its answer. This base class accepts any nonblank text."""

    record: dict[str, Any] | None = None
    schema: dict[str, Any] | None = None  # for a model that can be held to one
    sample: dict[str, Any] | None = None  # what a simulation answers, where no schema binds a real model
    instruction = ""  # for a model that can only be told

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the contract. The order of fields counts, since a model writes them in that order."""
        order = [list(node["properties"]) for node in _objects(self.schema) if isinstance(node.get("properties"), dict)]
        return digest(self.record, sorted(order))

    def read(self, submitted: Any) -> Any:
        """Turns what the model submitted into the JSON data to record. Raises `Mismatch`."""
        if not isinstance(submitted, str):
            raise Mismatch(f"the answer must be text, not {type(submitted).__name__}")
        return submitted

    def value(self, data: Any) -> Any:
        """Turns recorded data into what the script gets, for a fresh answer and a replayed one alike."""
        return data


class Choice(Contract):
    def __init__(self, options: Sequence[str]) -> None:
        self.options = list(options)
        self._choices = Choices(self.options)
        self.record = {"choice": self.options}
        self.schema = {
            "type": "object",
            "properties": {"choice": {"type": "string", "enum": self.options}},
            "required": ["choice"],
            "additionalProperties": False,
        }
        self._listed = json.dumps(self.options, ensure_ascii=False)
        self.instruction = f"Answer with exactly one of {self._listed}, and nothing else."

    def read(self, submitted: Any) -> Any:
        if isinstance(submitted, str):
            if chosen := self._choices.named_by(submitted):
                return chosen
            try:
                submitted = read_json(submitted, only_objects=True, parse_float=str)  # 1.10 is not 1.1
            except Unreadable:
                submitted = ""
        if isinstance(submitted, dict):
            submitted = submitted.get("choice", "")
        if isinstance(submitted, list) and len(submitted) == 1:
            [submitted] = submitted
        if not isinstance(submitted, dict | list) and (chosen := self._choices.named_by(_spelling(submitted))):
            return chosen
        raise Mismatch(f"the answer must be exactly one of {self._listed}")


class Shape(Contract):
    def __init__(self, schema: dict[str, Any]) -> None:
        if schema.get("type") != "object":
            raise Refused('schema must have an object at its root: wrap it in {"type": "object", "properties": …}.')
        self.schema = schema
        self.record = {"schema": schema}
        self.instruction = f"Answer with one JSON object that fits this schema:\n{json.dumps(schema)}"

    def read(self, submitted: Any) -> Any:
        with _as_mismatch():
            return to_json(self._parsed(submitted) if isinstance(submitted, str) else submitted, "answer")

    def _parsed(self, text: str) -> Any:
        return read_json(text, only_objects=True)


class ModelShape(Shape):
    def __init__(self, model: type[BaseModel]) -> None:
        try:
            schema = model.model_json_schema()
        except PydanticUserError as error:
            raise Refused(f"schema {model.__name__} has no JSON Schema: {error.message}") from None
        if reference := schema.pop("$ref", None):  # a recursive model points at its own definition
            schema |= resolve_reference(schema, reference)
        super().__init__(schema)
        self._model, self._decimals = model, DecimalFields.of(model)

    def _parsed(self, text: str) -> Any:
        if not self._decimals:
            return super()._parsed(text)
        return self._decimals.with_digits(read_json(text, only_objects=True, parse_float=Written.parse))

    def value(self, data: Any) -> Any:
        try:
            return self._model.model_validate_json(json.dumps(data))
        except ValidationError as error:
            raise _misfit([(each["loc"], each["msg"]) for each in error.errors()]) from None


class Checker:
    """Checks data against any JSON Schema that needs nothing from the network."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema
        import referencing

        validator = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
        try:
            validator.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise Refused(f"schema is not valid JSON Schema, at {error.json_path}: {error.message}.") from None
        for reference in _references(schema):
            resolve_reference(schema, reference)
        self._validator = validator(schema, registry=referencing.Registry())  # an empty registry fetches nothing

    def check(self, data: Any) -> None:
        if errors := list(self._validator.iter_errors(data)):
            raise _misfit([(error.absolute_path, error.message) for error in errors])


class SchemaShape(Shape):
    def __init__(self, schema: dict[str, Any]) -> None:
        super().__init__(schema)
        self._checker = Checker(schema)

    def value(self, data: Any) -> Any:
        self._checker.check(data)
        return to_json(data)  # a copy, so that a script that edits it cannot edit the record


TEXT = Contract()


@dataclass(slots=True)
class Answer:
    data: Any  # as recorded
    value: Any = None  # as the script gets it
    error: Exception | None = None

    @classmethod
    def under(cls, contract: Contract, data: Any) -> "Answer":
        """Checks `data`, and raises `Mismatch`. A bug in a user's validator is kept, for `deliver` to raise."""
        try:
            return cls(data, contract.value(data))
        except Mismatch:
            raise
        except Exception as error:
            return cls(data, error=error)

    def deliver(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def contract_for(schema: Any, choice: Sequence[str] | None) -> Contract:
    if isinstance(schema, Contract):
        return schema
    if schema is not None and choice is not None:
        raise Refused("takes schema or choice, not both.")
    if choice is not None:
        return _choice(tuple(choice))
    if schema is None:
        return TEXT
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return _model_shape(schema)
    if not isinstance(schema, dict):
        raise Refused(f"schema must be a Pydantic model class or a JSON Schema dict (got {schema!r:.60}).")
    try:
        return _schema_shape(json.dumps(to_json(schema, "schema")))
    except NotJson as error:
        raise Refused(f"schema is not JSON: {error}") from None


def resolve_reference(root: dict[str, Any], reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        raise Refused(f"schema may not use the remote $ref {reference!r}: copy that part into $defs.")
    found: Any = root
    try:
        for step in reference.split("/")[1:]:
            found = found[int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise Refused(f"schema has a $ref to {reference!r}, which it does not define.") from None
    return found


# A fan-out asks for the same contract thousands of times.
_choice = functools.lru_cache(maxsize=256)(Choice)
_model_shape = functools.lru_cache(maxsize=256)(ModelShape)


@functools.lru_cache(maxsize=256)
def _schema_shape(text: str) -> SchemaShape:
    return SchemaShape(json.loads(text))


def _references(schema: dict[str, Any]) -> Iterator[str]:
    return (node[key] for node in _objects(schema) for key in ("$ref", "$dynamicRef") if isinstance(node.get(key), str))


def _objects(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for part in node:
            yield from _objects(part)


def json_in(text: str) -> Any:
    """Gives the one JSON value in a model's text. Raises `Mismatch`."""
    with _as_mismatch():
        return to_json(read_json(text), "answer")


@contextlib.contextmanager
def _as_mismatch() -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Mismatch(str(error)) from None
    except (NotJson, RecursionError) as error:
        raise Mismatch(f"the answer is not valid JSON ({error})") from None


def _spelling(scalar: Any) -> str:
    return scalar if isinstance(scalar, str) else json.dumps(scalar)


def _misfit(problems: list[tuple[Sequence[str | int], str]]) -> Mismatch:
    described = [f"{'.'.join(map(str, place)) or 'the object'}: {what:.200}" for place, what in problems]
    return Mismatch(f"the answer does not fit the schema ({'; '.join(described[:_PROBLEMS_SHOWN])})")
