"""YAML files as plain data whose text remembers where it stood, so that any later check can name file and line."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from fabrica.fabric.errors import ManifestError, choices
from fabrica.system.files import read_text

MAX_FILE_BYTES = 2**20
MAX_ENTRIES = 500  # agents, tasks, or fabric agents in a manifest
_MAX_EXPANDED = 8 * MAX_FILE_BYTES  # characters, counting an alias as what it stands for
_MAX_DEPTH = 20
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Text(str):
    where = ""  # "file:line"


def problem(at: object, message: str) -> ManifestError:
    """An error about a key or a value, with its place if it came from a file."""
    return ManifestError(located(at, message))


def located(at: object, message: str) -> str:
    return f"{at.where}: {message}" if isinstance(at, Text) else message


def shown(path: Path) -> str:
    """A path as the user would type it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_document(path: Path) -> dict[str, Any]:
    name = shown(path)
    return parse_document(read_text(path, max_bytes=MAX_FILE_BYTES, name=name), name)


def parse_document(source: str, name: str) -> dict[str, Any]:
    """Built from the parser's events: the loader would turn `no` and `1.10` into other things, and lose the lines."""
    import yaml

    source = _unpasted(source)
    try:
        builder = _Builder(getattr(yaml, "CBaseLoader", yaml.BaseLoader)(source).get_event, name)
        documents = builder.documents()
    except yaml.MarkedYAMLError as error:
        marks = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
        context = f" {error.context} from line {marks[-1]}" if error.context and marks[-1] != marks[0] else ""
        raise ManifestError(
            f"{name}:{marks[0]}: this is not valid YAML: {error.problem}{context}. "
            "Indent with spaces, not tabs, and put quotes around text that holds `: ` or starts with `{`, `[` or `*`."
        ) from None
    except (yaml.YAMLError, UnicodeError):
        found = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", source)
        line = source.count("\n", 0, found.start() if found else 0) + 1
        raise ManifestError(f"{name}:{line}: there is a control character. Remove it.") from None
    if len(documents) > 1 or not all(isinstance(each, dict) for each in documents):
        raise ManifestError(f"{name}:1: the file must be one YAML document of `name: value` entries.")
    return documents[0] if documents else {}


def _unpasted(source: str) -> str:
    """Without what a web page or a chat adds: no-break spaces, and a code fence. Every line keeps its number."""
    source = source.replace("\xa0", " ").replace("\ufeff", "")
    body = source.lstrip()
    if body.startswith("```") and body.rstrip().endswith("\n```"):
        return source[: -len(body)] + body[body.index("\n") : body.rindex("```")]
    return source


class _Builder:
    def __init__(self, following: Callable[[], Any], name: str) -> None:
        self._following, self._name = following, name
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def documents(self) -> list[Any]:
        values = []
        while event := self._following():
            if _kind(event) == "DocumentStart":
                values.append(self._value(self._following(), 0))
        return [value for value in values if value is not None]

    def _value(self, event: Any, depth: int, *, is_key: bool = False) -> Any:
        value: Any
        kind, before = _kind(event), self._size
        place = Text(getattr(event, "value", ""))
        place.where = f"{self._name}:{event.start_mark.line + 1}"
        self._size += len(place) + 1
        if kind == "Alias":
            if event.anchor not in self._anchors:
                raise problem(place, f"`*{event.anchor}` names no anchor above it. If it is text, put it in quotes.")
            value, size = self._anchors[event.anchor]
            self._size += size
            if self._size > _MAX_EXPANDED:
                raise problem(place, f"aliases expand the file past {_MAX_EXPANDED:,} characters. Use fewer.")
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise problem(place, "YAML tags are not read. If text starts with `!`, put it in quotes.")
        if kind == "Scalar":
            value = place if is_key or not event.implicit[0] else _typed(place)
        elif depth >= _MAX_DEPTH:
            raise problem(place, f"values are nested more than {_MAX_DEPTH} deep.")
        elif kind == "MappingStart":
            value = self._mapping(place, depth)
        else:
            value = []
            while _kind(each := self._following()) != "SequenceEnd":
                value.append(self._value(each, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _mapping(self, place: Text, depth: int) -> dict[str, Any]:
        table: dict[str, Any] = {}
        while _kind(event := self._following()) != "MappingEnd":
            key = self._value(event, depth + 1, is_key=True)
            if not isinstance(key, str):
                raise problem(place, "a key must be text. If this is text that starts with `{`, put it in quotes.")
            if key in table:
                raise problem(key, f"`{key}` appears twice. Keep one.")
            table[key] = self._value(self._following(), depth + 1)
        merged = table.pop("<<", [])
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise problem(place, "`<<` takes an alias of a mapping.")
            for key, value in defaults.items():
                table.setdefault(key, value)
        return table


def _kind(event: object) -> str:
    return type(event).__name__.removesuffix("Event")


def _typed(text: Text) -> object:
    """Only what reads back as the same text gets a type."""
    if text in ("", "~", "null", "Null", "NULL"):
        return None
    if text in ("true", "false"):
        return text == "true"
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text


class Fields:
    """Typed reading of one entry, from a file or a hand-made dict. `label` is what errors call it."""

    def __init__(self, table: object, at: object, label: str) -> None:
        if not isinstance(table, Mapping | None):
            raise problem(at, f"{label} must be a set of `key: value` lines.")
        self.table: Mapping[str, Any] = table or {}
        self.at, self.label = at, label

    def place(self, key: str) -> object:
        return next((each for each in self.table if each == key), self.at)

    def wrong(self, key: str, kind: str) -> ManifestError:
        return problem(self.place(key), f"`{key}` of {self.label} must be {kind}.")

    def text(self, key: str, *, required: bool = False) -> str:
        """Stripped, and still knowing its place."""
        value = self.table.get(key)
        if isinstance(value, Mapping | list):
            raise self.wrong(key, "text. Put quotes around text that holds `: ` or starts with `{` or `[`")
        text = as_text(value, self.place(key))
        if required and not text:
            raise problem(self.place(key), f"{self.label} needs `{key}`.")
        return text

    def names(self, key: str) -> tuple[str, ...]:
        """A list of texts, without repeats. One text alone will do."""
        return tuple(dict.fromkeys(self.texts(key)))

    def texts(self, key: str) -> list[str]:
        value = self.table.get(key)
        values = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(each, Mapping | list) for each in values):
            raise self.wrong(key, "a list of names")
        return [text for each in values if (text := as_text(each, self.place(key)))]

    def flag(self, key: str) -> bool:
        if (value := _FLAGS.get(self.text(key).lower() or "false")) is None:
            raise self.wrong(key, "true or false")
        return value

    def number(self, key: str, default: int, most: int) -> int:
        text = self.text(key) or str(default)
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise self.wrong(key, f"a whole number from 1 to {most:,}")
        return int(text)

    def entries(self, key: str, kind: str) -> dict[str, "Fields"]:
        table = Fields(self.table.get(key), self.place(key), f"`{key}` of {self.label}").table
        if len(table) > MAX_ENTRIES:
            raise problem(list(table)[MAX_ENTRIES], f"there are more than {MAX_ENTRIES} {kind}s. Split them up.")
        entries: dict[str, Fields] = {}
        for written, entry in table.items():
            if not (name := as_text(written, written)) or name in entries:
                raise problem(written, f"each {kind} needs a name of its own, and `{name}` is not that.")
            entries[name] = Fields(entry, name, f"the {kind} `{name}`")
        return entries

    def warn_of_others(self, known: Collection[str], *, harmless: Collection[str] = ()) -> None:
        """Files written for a framework hold keys of its own, so an unknown key is no error."""
        for key, value in self.table.items():
            if key not in known and key not in harmless and value not in (None, False):
                hint = choices(str(key), known)
                message = f"`{key}` of {self.label} is ignored. {hint if hint.endswith('?') else ''}"
                logging.getLogger("fabrica").warning("%s", located(key, message.strip()))


def as_text(value: object, at: object) -> str:
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value).strip()
    if not isinstance(place := value if isinstance(value, Text) else at, Text):
        return text
    kept = Text(text)
    kept.where = place.where
    return kept
