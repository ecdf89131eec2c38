"""Dataclasses as plain data."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from typing import Any, Literal


class Record:
    """Gives a dataclass Pydantic's `model_dump`, without the cost of importing Pydantic."""

    __slots__ = ()

    def model_dump(self, *, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
        data = _fields_of(self)
        return json.loads(to_json(data)) if mode == "json" else data


def to_json(value: object, *, indent: int | None = None) -> str:
    """JSON for whatever a tool may return: plain data, dataclasses, Pydantic models, dates, paths."""
    try:
        return json.dumps(value, ensure_ascii=False, indent=indent, default=_jsonable)
    except TypeError:  # keys that are not text, which `default` is never asked about
        from pydantic_core import to_jsonable_python

        return json.dumps(to_jsonable_python(value), ensure_ascii=False, indent=indent)


def _fields_of(record: Any) -> dict[str, Any]:
    return {field.name: _plain(getattr(record, field.name)) for field in fields(record) if field.repr}


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value.model_dump()
    return [_plain(each) for each in value] if isinstance(value, tuple) else value


def _jsonable(value: Any) -> Any:
    if isinstance(value, Record):
        return value.model_dump()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}

    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)
