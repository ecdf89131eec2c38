"""Typed answers: a schema for the model, and the check of what it wrote."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from fabrica.core.errors import InputError
from fabrica.core.records import to_json
from fabrica.core.schema import StrictSchema, parse_json
from fabrica.core.text import clip
from fabrica.core.validation import problems_in
from fabrica.engine.strategy import Answer


class OutputType:
    """From a type that Pydantic can validate, or from a JSON Schema."""

    def __init__(self, kind: object) -> None:
        self.schema, self._validate = _from_schema(kind) if isinstance(kind, Mapping) else _from_type(kind)
        self.strict = StrictSchema(self.schema)

    def parse(self, text: str) -> Answer:
        """Raises `InputError`, worded for the model."""
        return self.check(parse_json(text, self.strict))

    def check(self, value: Any) -> Answer:
        text = to_json(value)
        return Answer(text, self._validate(text))


def _from_type(kind: Any) -> tuple[Mapping[str, Any], Callable[[str], object]]:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter: TypeAdapter[object] = TypeAdapter(kind)
        schema = adapter.json_schema()
    except (PydanticUserError, NameError):
        raise InputError(
            f"The output type {kind!r} has no JSON Schema. Use a Pydantic model, a dataclass or a list of them."
        ) from None

    def validate(text: str) -> object:
        try:
            return adapter.validate_json(text)
        except ValidationError as error:
            raise InputError(problems_in(error)) from None
        except Exception as error:  # from one of the type's own validators
            raise InputError(f"{type(error).__name__}: {error}") from error

    return schema, validate


def _from_schema(schema: Mapping[str, Any]) -> tuple[Mapping[str, Any], Callable[[str], object]]:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = dict(schema)
    dialect = validator_for(schema, default=Draft202012Validator)
    try:
        dialect.check_schema(schema)
    except SchemaError as error:
        raise InputError(f"The output schema is not valid at {error.json_path}: {clip(error.message, 300)}") from None
    validator = dialect(schema, registry=Registry())  # an empty registry: no reference is ever fetched

    def validate(text: str) -> object:
        value = json.loads(text)
        if error := best_match(validator.iter_errors(value)):
            raise InputError(f"{error.json_path}: {clip(error.message, 500)}")
        return value

    return schema, validate
