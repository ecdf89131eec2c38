"""Whether an answer equals what was expected. No I/O."""

import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

from fabrica.batch.tables.cells import as_text
from fabrica.batch.tables.number_format import FormattedNumber

_FINAL_PUNCTUATION = ".,;:!?…。、؟।"  # not `+`, `-` or `#`, which tell `A-` from `A` and `C#` from `C`
_NUMBER = re.compile(
    r"(?P<sign>[+\-−]?)(?P<currency>[$€£¥]?)"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?P<exponent>e[+-]?\d{1,3})? ?(?P<percent>%?)"
)
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}  # NFKC would also make 10² equal 102
_BOOLEANS = {True: ("true", "yes", "1"), False: ("false", "no", "0")}


def matches(answer: object, expected: object) -> bool:
    """Case, outer spaces and final punctuation are ignored, and numbers are compared as numbers."""
    if isinstance(answer, dict):
        fields = parsed(expected)
        if not isinstance(fields, dict) or fields.keys() != answer.keys():
            return False
        return all(matches(answer[name], value) for name, value in fields.items())
    if isinstance(answer, list):
        items = _items(expected)
        return len(answer) == len(items) and all(map(matches, answer, items))
    if isinstance(answer, bool):
        return _plain(expected) in _BOOLEANS[answer]
    if isinstance(expected, FormattedNumber) and matches(answer, expected.number):  # 0.15, shown as 15%
        return True
    return _plain(answer) == _plain(expected) or _is_same_number(_plain(answer), _plain(expected))


def parsed(cell: object) -> Any:
    """A cell's JSON as data. Any other cell stays as it is."""
    try:
        return json.loads(cell) if isinstance(cell, str) else cell
    except (ValueError, RecursionError):
        return cell


def _items(expected: object) -> list[object]:
    """A list, from JSON or from text such as `price, delivery`."""
    items = parsed(expected)
    if isinstance(items, list | tuple):
        return list(items)
    return [item for item in re.split(r"[,;|\n]", as_text(expected)) if item.strip()]


def _plain(value: object) -> str:
    text = unicodedata.normalize("NFC", as_text(value).translate(_NARROW).casefold())
    text = " ".join(text.split())
    return text.rstrip(_FINAL_PUNCTUATION).rstrip() or text


def _is_same_number(first: str, second: str) -> bool:
    """A currency or a percent sign may be missing on one side, but not be different."""
    one = _NUMBER.fullmatch(first)
    other = _NUMBER.fullmatch(second)
    if not one or not other:
        return False
    units = {found["currency"] + found["percent"] for found in (one, other)}
    if len(units - {""}) > 1:
        return False
    if _value(one) == _value(other):
        return True
    has_fraction = any(_value(found) != _value(found).to_integral_value() for found in (one, other))
    return has_fraction and math.isclose(_value(one), _value(other), rel_tol=1e-14)  # a float's last digits


def _value(found: re.Match[str]) -> Decimal:
    return Decimal(found["sign"].replace("−", "-") + found["digits"].replace(",", "") + (found["exponent"] or ""))
