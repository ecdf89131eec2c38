"""Rows from JSON Lines, and from one JSON array. No I/O."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from fabrica.batch.tables.cells import as_text
from fabrica.batch.tables.header import LineError, Record, grid_records
from fabrica.batch.tables.template import Template

_SHAPES = "Give one whole object on each line, or one array of objects."


class _Object(dict[str, Any]):
    """Keeps its pairs, so that a key that is given twice is seen."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


_DECODER = json.JSONDecoder(object_pairs_hook=_Object, strict=False)


def line_records(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if line == "{":  # which may well be JSON
            raise LineError(number, f"an object is spread over several lines. {_SHAPES}")
        if line:
            yield _record(number, decode(line, number))


def array_records(items: list[Any], template: Template) -> Iterator[Record]:
    """An array of arrays is a table with a header. Empty items are skipped, as a table's empty rows are."""
    numbered = [(number, item) for number, item in enumerate(items, 1) if not _is_empty(item)]
    if numbered and all(isinstance(item, list) for _, item in numbered):
        return grid_records(((number, list(map(as_text, item))) for number, item in numbered), template, "item")
    return (_record(number, item) for number, item in numbered)


def decode(text: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}: column {error.colno}). {_SHAPES}"
        raise LineError(first_line + error.lineno - 1, problem) from None
    except (ValueError, RecursionError):
        raise LineError(first_line, "a number is too long, or the nesting too deep. Give it as a string.") from None


def _record(number: int, value: object) -> Record:
    if isinstance(value, str):
        return number, [("prompt", value)]
    if isinstance(value, _Object):
        return number, value.pairs
    raise LineError(number, f"this is not a JSON object. {_SHAPES}")


def _is_empty(item: object) -> bool:
    values = item.values() if isinstance(item, dict) else [item]
    return all(value in (None, "", []) for value in values)
