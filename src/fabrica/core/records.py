"""Dataclasses as plain data."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cache
from typing import Any, Literal


class Record:
    """Gives a dataclass Pydantic's `model_dump`, without the cost of importing Pydantic."""

    __slots__ = ()

    def model_dump(self, *, mode: Literal["python", "json"] = "python", exclude_none: bool = False) -> dict[str, Any]:
        """The fields as a dict. With `mode="json"` it holds only what JSON can."""
        fields = self._dumped_fields()
        data = {
            key: _plain(value, exclude_none) for key, value in fields.items() if value is not None or not exclude_none
        }
        return json_data(data) if mode == "json" else data

    def model_dump_json(self, *, indent: int | None = None, exclude_none: bool = False) -> str:
        """The fields as JSON text."""
        return to_json(self.model_dump(mode="json", exclude_none=exclude_none), indent=indent)

    def _dumped_fields(self) -> dict[str, Any]:
        return fields_of(self)


def fields_of(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def to_json(value: object, *, indent: int | None = None) -> str:
    """JSON for whatever a tool may return: plain data, dataclasses, Pydantic models, dates, paths, arrays."""
    try:
        return _encoder(indent).encode(value)
    except TypeError:  # keys that are not text, which `default` is never asked about
        return json.dumps(_by_pydantic(value), ensure_ascii=False, indent=indent)


def json_data(value: object) -> Any:
    """`value` as only what JSON can hold. That has no NaN or infinity, so they become None, as in Pydantic."""
    return json.loads(to_json(value), parse_constant=lambda _: None)


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, indent=indent, default=_jsonable)


def _plain(value: Any, exclude_none: bool) -> Any:
    if isinstance(value, Record):
        return value.model_dump(exclude_none=exclude_none)
    return [_plain(each, exclude_none) for each in value] if isinstance(value, tuple) else value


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
        return fields_of(value)
    return _by_pydantic(value)


def _by_pydantic(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=_unknown)


def _unknown(value: Any) -> Any:
    """The data in a number, array or frame of NumPy, pandas and their kin. Anything else is given as its text."""
    if hasattr(value, "astype") and getattr(getattr(value, "dtype", None), "kind", None) in ("M", "m"):
        value = value.astype(str)  # times, which would become counts of nanoseconds
    for method in ("to_dict", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)
