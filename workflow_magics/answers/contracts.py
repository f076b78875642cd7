"""What counts as an answer: text, one of some choices, or data that fits a schema."""

import contextlib
import functools
import inspect
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, Flag
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from workflow_magics.answers.choices import Choices, layers, offered, spelling
from workflow_magics.answers.decimals import DecimalFields, Written
from workflow_magics.answers.json_reader import Unreadable, read_json
from workflow_magics.answers.plain_types import FIELD, Wrapper, with_newer_typed_dicts
from workflow_magics.errors import Refused
from workflow_magics.identity import digest
from workflow_magics.json_data import NotJson, result_to_json, to_json

_PROBLEMS_SHOWN = 5
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Mismatch(Exception):
    """An answer does not fit its contract. The message says why, in words that the model can act on."""


class Contract:
    """What a call accepts as its answer. This base class accepts any nonblank text."""

    record: dict[str, Any] | None = None
    schema: dict[str, Any] | None = None  # for a model that can be held to one
    sample: dict[str, Any] | None = None  # what a simulation answers, where no schema binds a real model
    instruction = ""  # for a model that can only be told
    columns: tuple[str, ...] = ()  # the answer's fields, if a table is to have a column for each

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

    def plain(self, value: Any) -> Any:
        """Turns what the script gets into JSON data, for a table."""
        return value if isinstance(value, str) else result_to_json(value)


class Choice(Contract):
    """One of some strings, numbers, truth values or members of an enum."""

    def __init__(self, *options: Any) -> None:
        self._options = {spelling(offered(option)): option for option in options}
        listed = list(map(offered, options))
        self._choices = Choices(list(self._options))
        values = ((option.value if isinstance(option, Enum) else option, option) for option in options)
        self._numbered = {value: option for value, option in values if type(value) in (int, float)}
        kinds = {_JSON_TYPES[type(option)] for option in listed}
        if kinds == {"integer", "number"}:
            kinds = {"number"}
        typed = {"type": kinds.pop()} if len(kinds) == 1 else {}
        self.record = {"choice": listed}
        self.schema = {
            "type": "object",
            "properties": {"choice": typed | {"enum": listed}},
            "required": ["choice"],
            "additionalProperties": False,
        }
        self._listed = json.dumps(listed, ensure_ascii=False)
        self.instruction = f"Answer with exactly one of {self._listed}, and nothing else."

    def read(self, submitted: Any) -> Any:
        if isinstance(submitted, str):
            if (chosen := self._named_by(submitted)) is not None:
                return offered(chosen)
            try:
                submitted = read_json(submitted, only_objects=True, parse_float=str)  # "1.10" is not "1.1"
            except Unreadable:
                submitted = ""
        if isinstance(submitted, dict):
            submitted = submitted.get("choice", "")
        if isinstance(submitted, list) and len(submitted) == 1:
            [submitted] = submitted
        if not isinstance(submitted, dict | list) and (chosen := self._named_by(spelling(submitted))) is not None:
            return offered(chosen)
        raise Mismatch(f"the answer must be exactly one of {self._listed}")

    def value(self, data: Any) -> Any:
        return self._options.get(spelling(data), data)

    def plain(self, value: Any) -> Any:
        return offered(value)

    def _named_by(self, text: str) -> Any:
        if name := self._choices.named_by(text):
            return self._options[name]
        if not self._numbered:
            return None
        for layer in layers(text):
            with contextlib.suppress(ValueError):
                return self._numbered.get(float(layer))
        return None


class Shape(Contract):
    def __init__(self, schema: dict[str, Any]) -> None:
        if schema.get("type") != "object":
            raise Refused(
                'schema must have an object at its root: wrap it in {"type": "object", "properties": …}, '
                "or give a Python type such as list[str]."
            )
        self.schema, self.columns = schema, tuple(schema.get("properties") or ())
        self.record = {"schema": schema}
        self.instruction = f"Answer with one JSON object that fits this schema:\n{json.dumps(schema)}"


class TypeShape(Shape):
    """Any type that Pydantic validates. One that has no fields is asked for in a `Wrapper`, and recorded without it."""

    def __init__(self, kind: Any) -> None:
        self._adapter, schema = _adapted(kind)
        if reference := schema.pop("$ref", None):  # a recursive type points at its own definition
            schema |= resolve_reference(schema, reference)
        is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
        has_fields = schema.get("type") == "object" and (is_model or "properties" in schema)
        self._wrapper = None if has_fields else Wrapper(schema)
        self._decimals = DecimalFields.of(self._adapter)
        super().__init__(self._wrapper.schema if self._wrapper else schema)
        if self._wrapper:
            self.record, self.columns = {"type": schema}, ()
        elif names := getattr(kind, "model_fields", None):  # which the schema has under their aliases
            self.columns = tuple(names)

    def read(self, submitted: Any) -> Any:
        parse_float = Written.parse if self._decimals else None
        with _as_mismatch():
            if isinstance(submitted, str) and self._wrapper:
                submitted = self._wrapper.parsed(submitted, parse_float)
            elif isinstance(submitted, str):
                submitted = read_json(submitted, only_objects=True, parse_float=parse_float)
            data = self._wrapper.unwrapped(submitted) if self._wrapper else submitted
            return to_json(self._decimals.with_digits(data) if self._decimals else data, "answer")

    def value(self, data: Any) -> Any:
        try:
            return self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            around = (FIELD,) if self._wrapper else ()
            raise _misfit([((*around, *each["loc"]), each["msg"]) for each in error.errors()]) from None

    def plain(self, value: Any) -> Any:
        return self._adapter.dump_python(value, mode="json")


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

    def read(self, submitted: Any) -> Any:
        with _as_mismatch():
            data = read_json(submitted, only_objects=True) if isinstance(submitted, str) else submitted
            return to_json(data, "answer")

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


def contract_for(schema: Any, choice: Sequence[Any] | None) -> Contract:
    if isinstance(schema, Contract):
        return schema
    if schema is not None and choice is not None:
        raise Refused("takes schema or choice, not both.")
    if choice is not None:
        return _choice(*choice)
    if schema is None or schema is str:
        return TEXT
    if not isinstance(schema, dict):
        try:
            return _of_type(schema, repr(schema))
        except TypeError:
            if isinstance(schema, type):
                raise
            return _of_type.__wrapped__(schema, "")  # it holds something that has no hash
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
_choice = functools.lru_cache(maxsize=256, typed=True)(Choice)


@functools.lru_cache(maxsize=256)
def _of_type(kind: Any, _written: str) -> Contract:
    """Gives a type's contract. The cache goes by how it is written too, since equal types may differ in their order."""
    is_enum = isinstance(kind, type) and issubclass(kind, Enum) and not issubclass(kind, Flag)
    literals = get_args(kind) if get_origin(kind) is Literal else ()
    options = list(kind) if is_enum else literals
    if len(options) > 1 and all(type(offered(option)) in _JSON_TYPES for option in options):
        return Choice(*options)
    return TypeShape(kind)


def _adapted(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    """Gives a type's adapter and its JSON Schema."""
    is_type = isinstance(kind, type | TypeAdapter) or get_origin(kind) or type(kind).__module__.startswith("typing")
    if not is_type or inspect.isroutine(kind):
        raise Refused(
            f"schema must be a type such as int or list[str], a Pydantic model class or a JSON Schema dict "
            f"(got {kind!r:.60})."
        )
    try:
        swapped = with_newer_typed_dicts(kind) if sys.version_info < (3, 12) else kind
        adapter = kind if isinstance(kind, TypeAdapter) else TypeAdapter(swapped)
        return adapter, adapter.json_schema()
    except (PydanticUserError, NameError, RecursionError) as error:
        why = getattr(error, "message", str(error)).split("\n")[0].partition(" Set `arbitrary_types_allowed")[0]
        raise Refused(f"schema {kind.__name__ if isinstance(kind, type) else kind} has no JSON Schema: {why}") from None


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


def _misfit(problems: list[tuple[Sequence[str | int], str]]) -> Mismatch:
    described = [f"{'.'.join(map(str, place)) or 'the object'}: {what:.200}" for place, what in problems]
    return Mismatch(f"the answer does not fit the schema ({'; '.join(described[:_PROBLEMS_SHOWN])})")
