"""A cell's value as text: in a prompt, and in an output that repeats it. No I/O."""

import json
import re
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Number
from typing import Any, Self

from fabrica.batch.tables.number_format import FormattedNumber
from fabrica.core.errors import InputError
from fabrica.core.messages import Message, TextMessage
from fabrica.core.records import to_json

_NUMBER = re.compile(r"[+-]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?%?")
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[=+\-@＝＋－＠]")


class UnsavedFormula(str):
    """The text of a formula that no program has calculated. `address` is its cell, such as B2."""

    address: str

    def __new__(cls, text: str, address: str) -> Self:
        cell = super().__new__(cls, text)
        cell.address = address
        return cell


def plain_value(value: Any) -> object:
    """The value without NumPy's types, and None for each of the ways in which data frames spell an empty cell."""
    if value is None or isinstance(value, str | int):
        return value
    if type(value).__name__ == "NAType":  # of pandas, which refuses to be compared
        return None
    is_numpy = type(value).__module__ == "numpy"
    if is_numpy and value.ndim:
        return value.tolist()
    if (is_numpy or isinstance(value, Number | date)) and value != value:
        return None
    if not is_numpy:
        return value
    if value.dtype.kind == "f":
        return float(str(value))  # a float32 of 0.1 would become 0.10000000149
    return str(value) if value.dtype.kind in "mM" else value.item()


def messages_in(value: object) -> list[Message]:
    """The value, if it is a message or a list of them."""
    values = value if isinstance(value, list | tuple) else [value]
    messages = [each for each in values if isinstance(each, Message)]
    if messages and len(messages) < len(values):
        raise InputError("a list mixes messages and other values. Put its text in a TextMessage.")
    return messages


def as_text(value: object) -> str:
    """A value as it stands in a prompt. A message has no text there, since it is sent after the prompt."""
    value = plain_value(value)
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, str):
        return value
    if value is None or messages_in(value):
        return ""
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) < 100 else str(value)
    if isinstance(value, date | time | timedelta):
        return str(value)
    try:
        text = to_json(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"a {type(value).__name__} cannot go into a prompt. Convert it to text.") from None
    return str(json.loads(text)) if text.startswith('"') else text  # a path or a UUID, without JSON's quotes


def as_cell(value: object) -> str:
    """A value as an output table repeats it. Unlike a prompt, this takes anything: the prompt may not even use it."""
    if isinstance(value, TextMessage):
        return value.text
    with suppress(InputError):
        return as_text(value)
    return str(value)


def as_id(value: object) -> str | int | None:
    if isinstance(value, float) and value.is_integer():  # as a data frame writes a column of integers with a gap
        return int(value)
    if isinstance(value, bool | float | list | tuple | dict | Message):
        raise InputError("`id` must be text or a whole number.")
    if value is None or isinstance(value, int | FormattedNumber):
        return value
    return well_formed(as_text(value).strip()) or None


def guarded(text: str) -> str:
    """Text for a CSV cell. CSV has no types, so only an apostrophe keeps a spreadsheet from running it."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    """The text that `guarded` was given."""
    return text[1:] if text.startswith("'") and _needs_guard(text[1:]) else text


def well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, as in a post cut inside an emoji. UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _needs_guard(text: str) -> bool:
    """Text that only looks guarded needs one too, or its own apostrophe would be taken off."""
    return bool(_FORMULA.match(text.lstrip("'"))) and not _NUMBER.fullmatch(text.lstrip("'"))
