"""From the columns of a row to its id and its prompt. No I/O."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from fabrica.core.errors import InputError
from fabrica.core.messages import Message, TextMessage
from fabrica.core.records import to_json
from fabrica.core.text import clip

MAX_ROW_CHARS = 16 * 2**20
_MAX_ID_CHARS = 1000
# Braces around anything but a name stay as they are, so that a prompt can hold JSON. `{{name}}` gives `{name}`.
_NAME = r'\w[^{}":\n]{0,200}'
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


Attachment = str | Message  # a path in the workspace, or a message that Python code gave
_Cells = Mapping[str, list[tuple[str, object]]]  # by `column_key`: each column of that name, and its value


@dataclass(frozen=True, slots=True)
class Row:
    line: int  # where it is in the input, for messages
    id: str | int | None
    prompt: str
    cells: Sequence[tuple[object, object]] = ()  # pairs of column and value, for an output that repeats them
    attachments: Sequence[Attachment] = ()
    digest: str = ""  # of the attachments' content
    is_skipped: bool = False


class Template:
    """`--prompt` and `--attach`. Without a text, a row's `prompt` column is its prompt."""

    def __init__(self, text: str | None = None, attach: Sequence[str] = ()) -> None:
        self._text = text
        self._attach = list(attach)
        self._placeholders = ["prompt"] if text is None else [name for _, name in _PLACEHOLDER.findall(text) if name]
        if not self.columns:
            raise InputError(
                "The prompt has no {column} placeholder, so every row would ask the same. "
                'Name a column in single braces: --prompt "Translate: {text}"'
            )

    @property
    def columns(self) -> list[str]:
        """Those that every row needs."""
        return list(dict.fromkeys([*self._placeholders, *self._attach]))

    def row(self, line: int, record: Iterable[tuple[object, object]], *, skip_empty: bool = False) -> Row:
        """`record` is pairs of column and value. An error does not say where it is: the caller knows that."""
        pairs = list(record)
        cells: dict[str, list[tuple[str, object]]] = {}
        for column, value in pairs:
            cells.setdefault(column_key(str(column)), []).append((str(column), value))
        id = _as_id(_cell(cells, "id"))
        texts = {name: as_text(_cell(cells, name)) for name in self._placeholders}
        attachments = self._attachments(cells, [value for _, value in pairs])
        is_empty = not attachments and not any(text.strip() for text in texts.values())
        if is_empty and skip_empty:
            return Row(line, id, "", pairs, is_skipped=True)
        if absent := [name for name in self.columns if column_key(name) not in cells]:
            raise InputError(self.lacking(absent[0], [each[0][0] for each in cells.values()]))
        if is_empty:
            raise InputError(f"`{self.columns[0]}` is empty. Fill it in, or add --skip-empty to leave such rows out.")
        if self._text is None and texts.get("prompt") and isinstance(_cell(cells, "prompt"), list | dict):
            raise InputError('`prompt` must be text. To send it as JSON, add --prompt "{prompt}".')
        prompt = self._render(texts)
        if len(prompt) > MAX_ROW_CHARS:
            raise InputError(f"the prompt is over {MAX_ROW_CHARS:,} characters, more than any model can read.")
        return Row(line, id, well_formed(prompt), pairs, attachments)

    def _attachments(self, cells: _Cells, values: Iterable[object]) -> list[Attachment]:
        """The files that `attach` names, then every message among the values."""
        attachments: list[Attachment] = []
        for name in self._attach:
            value = _cell(cells, name)
            for path in value if isinstance(value, list | tuple) else [value]:
                if isinstance(path, str | os.PathLike):
                    attachments.append(os.fspath(path).strip())
                elif path is not None and not isinstance(path, Message):
                    raise InputError(f"`{name}` must be the path of an image or a PDF, or a list of paths.")
        attachments += [message for value in values for message in messages_in(value)]
        return list(filter(None, attachments))

    def lacking(self, name: str, columns: Iterable[str]) -> str:
        found = clip(", ".join(filter(None, columns)), 300) or "none"
        return f"there is no column `{name}` (found: {found}). {self._fix(name)}"

    def _fix(self, absent: str) -> str:
        if absent not in self._placeholders:
            return "Correct --attach."
        if self._text is None:
            return 'Add one, or build the prompt from others: --prompt "Translate: {column}"'
        return f"Correct --prompt, or write {{{{{absent}}}}} to keep the braces."

    def _render(self, texts: Mapping[str, str]) -> str:
        if self._text is None:
            return texts["prompt"]
        return _PLACEHOLDER.sub(lambda found: found[1] or texts[found[2]], self._text)


class InputsTemplate(Template):
    """For a fabric agent. The prompt is its input `input`, columns are its other inputs, and together they are JSON."""

    def __init__(self, text: str | None, inputs: Sequence[str]) -> None:
        super().__init__(text)
        self._named = [name for name in inputs if name != "input"]
        self._has_prompt = text is not None or "input" in inputs or not inputs
        self._placeholders = [*(self._placeholders if self._has_prompt else ()), *self._named]

    def _fix(self, absent: str) -> str:
        return "Add one: the fabric agent has an input of that name." if absent in self._named else super()._fix(absent)

    def _render(self, texts: Mapping[str, str]) -> str:
        prompt = {"input": super()._render(texts)} if self._has_prompt else {}
        return to_json(prompt | {name: texts[name] for name in self._named})


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Spellings that people take for the same column: `First Name`, `first_name`, ` FIRST-NAME `."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" \ufeff\u200b")


def _cell(cells: _Cells, name: str) -> object:
    alike = cells.get(column_key(name))
    if alike is None:
        return None
    matches = alike if len(alike) == 1 else [each for each in alike if each[0] == name]
    if len(matches) != 1:
        raise InputError(f"more than one column is named `{name}`. Rename all but one.")
    value = matches[0][1]
    return None if isinstance(value, float) and math.isnan(value) else value  # a data frame's empty cell


def messages_in(value: object) -> list[Message]:
    """The value, if it is a message or a list of them."""
    values = value if isinstance(value, list | tuple) else [value]
    messages = [each for each in values if isinstance(each, Message)]
    if messages and len(messages) < len(values):
        raise InputError("a list mixes messages and other values. Put its text in a TextMessage.")
    return messages


def as_text(value: object) -> str:
    """A value as it stands in a prompt. A message has no text there, since it is sent after the prompt."""
    if isinstance(value, str):
        return value
    if value is None or messages_in(value):
        return ""
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"a {type(value).__name__} cannot go into a prompt. Convert it to text.") from None


def as_cell(value: object) -> str:
    """A value as an output table repeats it. Unlike a prompt, this takes anything: the prompt may not even use it."""
    if isinstance(value, float) and math.isnan(value):
        return ""
    if isinstance(value, TextMessage):
        return value.text
    if value is None or isinstance(value, bool | list | tuple | dict | Message):
        with suppress(InputError):
            return as_text(value)
    return str(value)


def _as_id(value: object) -> str | int | None:
    if isinstance(value, float) and value.is_integer():  # as a data frame writes a column of integers with a gap
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError("`id` must be text or a whole number.")
    if len(str(value)) > _MAX_ID_CHARS:
        raise InputError(f"`id` is over {_MAX_ID_CHARS:,} characters. Shorten it.")
    return well_formed(value.strip()) or None if isinstance(value, str) else value


def well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, as in a post cut inside an emoji. UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
