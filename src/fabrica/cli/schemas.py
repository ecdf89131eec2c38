"""The value of `--output-schema`: a JSON Schema, its file, or a short list of fields."""

import json
import os
import re
from typing import Any

from fabrica.core.errors import InputError
from fabrica.core.text import clip
from fabrica.system.files import read_text

_MAX_BYTES = 2**20
_TYPES = {
    **dict.fromkeys(("str", "string", "text"), "string"),
    **dict.fromkeys(("int", "integer"), "integer"),
    **dict.fromkeys(("float", "number"), "number"),
    **dict.fromkeys(("bool", "boolean"), "boolean"),
}
_FIELD = re.compile(r"(?P<name>\w[\w-]*+)(?P<optional>\?)?\s*+(?P<type>[^:]*+)(:(?P<note>.*))?")
_LIST = re.compile(r"list\[(\w+)]|(\w+)\[]|list")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_EXAMPLE = '"mood: positive|negative, score int, topics list, reason: in one line"'


def read_schema(value: str) -> dict[str, Any]:
    """The JSON Schema that `value` gives. A file of that name comes first."""
    text = value.strip()
    is_path = text.lower().endswith(".json") or not re.search(r"[\s,:{|]", text)
    if is_path or os.path.exists(value):
        return _decoded(read_text(value, max_bytes=_MAX_BYTES), value)
    if text.startswith("{"):
        return _decoded(text, "--output-schema")
    return short_schema(text)


def short_schema(text: str) -> dict[str, Any]:
    """An object's schema from fields such as `score int: from 1 to 5`, between commas or else on their own lines."""
    separator = "\n" if "\n" in text else ","
    entries = [entry.strip(" \t\r,") for entry in text.split(separator)]
    properties: dict[str, Any] = {}
    required = []
    may_go_on = False
    for entry in filter(None, entries):
        field = _FIELD.fullmatch(entry)
        if field is None:
            raise _refusal(entry, "does not start with a field's name")
        if field["name"] in properties:
            raise _refusal(entry, "repeats a field's name")
        if may_go_on and entry == field["name"]:  # `mood: good, bad`
            raise _refusal(entry, "may be a field or a choice. Give a field its type, and put | between choices")
        schema = _property(entry, field["type"].strip(), (field["note"] or "").strip())
        properties[field["name"]] = schema
        may_go_on = separator == "," and "description" in schema.get("items", schema)
        if not field["optional"]:
            required.append(field["name"])
    if not properties:
        raise _refusal(text, "has no field")
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _property(entry: str, type_name: str, note: str) -> dict[str, Any]:
    if not type_name and (note.lower() in _TYPES or _LIST.fullmatch(note.lower())):  # `score: int`, as in Python
        return _property(entry, note, "")
    if not note and "|" in type_name:  # `mood positive|negative`
        return _property(entry, "", type_name)
    if listed := _LIST.fullmatch(type_name.lower()):
        return {"type": "array", "items": _property(entry, listed[1] or listed[2] or "", note)}
    kind = _TYPES.get(type_name.lower() or "str")
    if kind is None:
        raise _refusal(entry, "has an unknown type. The types are str, int, float, bool, list and list[TYPE]")
    if "|" not in note:
        return {"type": kind, "description": note} if note else {"type": kind}
    choices = list(dict.fromkeys(choice.strip().strip("\"'") for choice in note.split("|")))
    if any(not choice or "," in choice for choice in choices):
        raise _refusal(entry, "has a choice that is empty or holds a comma")
    if all(map(_WHOLE_NUMBER.fullmatch, choices)) and (kind == "integer" or not type_name):
        return {"type": "integer", "enum": [int(choice) for choice in choices]}
    if kind != "string":
        raise _refusal(entry, "has choices, which must be all text or all whole numbers")
    return {"type": "string", "enum": choices}


def _refusal(entry: str, problem: str) -> InputError:
    return InputError(
        f"--output-schema: `{clip(entry, 80)}` {problem}. Give a JSON Schema file, or fields such as {_EXAMPLE}. "
        "If a description holds a comma, put each field on its own line."
    )


def _decoded(text: str, name: str) -> dict[str, Any]:
    try:
        schema = json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise InputError(f'{name} must hold a JSON Schema object, such as {{"type": "object", "properties": ...}}.')
    return schema
