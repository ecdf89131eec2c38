"""Checking a value against a JSON Schema that may come from anywhere, in bounded time."""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import regex
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from fabrica.core.errors import FabricaError, InputError
from fabrica.core.text import clip

_MAX_SECONDS = 2  # of CPU, for one value
_MAX_PATTERN_SIZE = 20_000  # with its counts written out, as `regex` compiles it; no timeout covers that
_PATTERN_TOKEN = re.compile(r"\\.|\[(?>(?:\\.|[^]\\])*)\]|\{([\d\s]+)(?:,[\d\s]*)?\}|.", re.DOTALL)
_NO_KEYWORD = (
    "The output schema has no keyword such as `type`, so any answer fits it. If it is an example of an answer, or "
    'wraps a schema, give the schema itself: {"type": "object", "properties": {"name": {"type": "string"}}}.'
)


class SchemaValidator:
    """Python's `re` cannot be stopped and holds up every thread, so patterns go to `regex`, which has a timeout."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self._schema = schema
        try:
            self._dialect = validators.validator_for(schema, default=Draft202012Validator)
            self._dialect.check_schema(dict(schema))
        except SchemaError as error:
            problem = f"{error.json_path}: {clip(error.message, 300)}"
            raise InputError(f"The output schema is not valid at {problem}") from None
        except (TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"The output schema is not valid: {clip(str(error), 300)}") from None
        if schema and not schema.keys() & self._dialect.VALIDATORS.keys():
            logging.getLogger("fabrica").warning(_NO_KEYWORD)

    def check(self, value: Any) -> None:
        """Raises `InputError`, worded for the model."""
        clock = _Clock()
        keywords = {word: clock.timed(keyword) for word, keyword in self._dialect.VALIDATORS.items()}
        keywords["pattern"] = clock.pattern
        dialect = validators.extend(self._dialect, keywords)  # type: ignore[no-untyped-call]
        schema = _prepared(self._schema, set(_keys_in(value)), clock)
        validator = dialect(schema, registry=Registry())  # an empty registry: no reference is ever fetched
        try:
            mismatch = best_match(validator.iter_errors(value))
        except RecursionError:
            raise InputError("it is nested too deeply.") from None
        except OverflowError:
            raise InputError("a number in it is too large.") from None
        except Unresolvable as error:
            message = f"The output schema's $ref {clip(error.ref, 200)!r} points to nothing in the schema. Inline it."
            raise FabricaError(message, code=InputError.code) from None
        if mismatch:
            raise InputError(f"{mismatch.json_path}: {clip(mismatch.message, 500)}")


class _Clock:
    def __init__(self) -> None:
        self._deadline = time.thread_time() + _MAX_SECONDS

    def matches(self, pattern: str, text: str) -> bool:
        if _size_of(pattern) > _MAX_PATTERN_SIZE:
            message = f"The output schema's pattern {clip(pattern, 200)} repeats too much. Use `minLength` instead."
            raise FabricaError(message, code="schema_too_slow")
        try:
            return bool(regex.search(pattern, text, timeout=self._seconds_left(), concurrent=True))
        except TimeoutError:
            raise _too_slow(f"its pattern {clip(pattern, 200)}") from None
        except (regex.error, RecursionError) as error:  # older drafts do not check the keys of `patternProperties`
            message = f"The output schema's pattern {clip(pattern, 200)} cannot be used: {error}."
            raise FabricaError(message, code=InputError.code) from None

    def pattern(self, _validator: object, pattern: str, value: object, _schema: object) -> Iterator[ValidationError]:
        if isinstance(value, str) and not self.matches(pattern, value):
            yield ValidationError(f"{value!r} does not match {pattern!r}")

    def timed(self, keyword: Any) -> Any:
        """References and alternatives that branch can multiply the work at every level."""

        def check(*arguments: object) -> Any:
            self._seconds_left()
            return keyword(*arguments)

        return check

    def _seconds_left(self) -> float:
        seconds = self._deadline - time.thread_time()
        if seconds <= 0:
            raise _too_slow("its patterns and references")
        return seconds


@lru_cache(maxsize=256)
def _size_of(pattern: str) -> int:
    """About how long the pattern would be with each `{n}` written out."""
    groups = [0]  # the size so far of each group that is open
    last = 0  # of what a count would repeat
    for token in _PATTERN_TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[1]:
            count = int("".join(token[1].split())[:10] or 0)
            groups[-1] += last * max(count - 1, 0)
        else:
            last = groups.pop() if token[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _too_slow(culprit: str) -> FabricaError:
    message = f"Checking the answer against the output schema took over {_MAX_SECONDS} s. Simplify {culprit}."
    return FabricaError(message, code="schema_too_slow")


def _prepared(node: Any, keys: set[str], clock: _Clock) -> Any:
    """The schema with nothing left that would reach `re` as its author wrote it.

    Three keywords read `patternProperties`, so each pattern there becomes a list of the keys that it matches.
    `$schema` goes, because jsonschema switches back to its own keywords wherever it meets one.
    """
    if isinstance(node, list):
        return [_prepared(each, keys, clock) for each in node]
    if not isinstance(node, Mapping):
        return node
    prepared = {}
    for word, value in node.items():
        if word in ("const", "enum") and not _is_schema(value):
            prepared[word] = value
        elif word == "patternProperties" and isinstance(value, Mapping) and all(map(_may_be_schema, value.values())):
            prepared[word] = {
                _literal_pattern([key for key in keys if clock.matches(pattern, key)], at): _prepared(each, keys, clock)
                for at, (pattern, each) in enumerate(value.items())
            }
        elif word != "$schema" or not isinstance(value, str):
            prepared[word] = _prepared(value, keys, clock)
    return prepared


def _is_schema(value: object) -> bool:
    """A property may be named like a keyword."""
    return isinstance(value, Mapping) and not value.keys().isdisjoint(("type", "$ref"))


def _may_be_schema(value: object) -> bool:
    return isinstance(value, Mapping | bool)


def _literal_pattern(keys: list[str], number: int) -> str:
    """The number keeps two patterns that match the same keys apart."""
    alternatives = "|".join(map(re.escape, keys)) if keys else "(?!)"
    return rf"(?#{number})\A(?:{alternatives})\Z"


def _keys_in(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield from node
            stack += node.values()
        elif isinstance(node, list):
            stack += node
