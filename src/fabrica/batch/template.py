"""From the columns of a row to its id and its prompt. No I/O."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from fabrica.core.errors import InputError
from fabrica.core.records import to_json
from fabrica.core.text import clip

MAX_ROW_CHARS = 16 * 2**20
_MAX_ID_CHARS = 1000
# Braces around anything but a name stay as they are, so that a prompt can hold JSON. `{{name}}` gives `{name}`.
_NAME = r'\w[^{}":\n]{0,200}'
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{({_NAME})\}}")


@dataclass(frozen=True, slots=True)
class Row:
    line: int  # where it is in the input, for messages
    id: str | int | None
    prompt: str


class Template:
    """`--prompt`. Without one, a row's `prompt` column is its prompt."""

    def __init__(self, text: str | None = None) -> None:
        self._text = text
        self.columns = ["prompt"] if text is None else [name for _, name in _PLACEHOLDER.findall(text) if name]
        self.columns = list(dict.fromkeys(self.columns))
        if not self.columns:
            raise InputError(
                "The prompt has no {column} placeholder, so every row would ask the same. "
                'Name a column in single braces: --prompt "Translate: {text}"'
            )

    def row(self, line: int, record: Iterable[tuple[object, object]]) -> Row:
        """`record` is pairs of column and value. An error does not say where it is: the caller knows that."""
        cells: dict[str, list[tuple[str, object]]] = {}
        for column, value in record:
            cells.setdefault(column_key(str(column)), []).append((str(column), value))
        if absent := [name for name in self.columns if column_key(name) not in cells]:
            raise InputError(self.lacking(absent[0], [each[0][0] for each in cells.values()]))
        texts = {name: _as_text(_cell(cells, name)) for name in self.columns}
        if not any(text.strip() for text in texts.values()):
            raise InputError(f"`{self.columns[0]}` is empty. Fill it in, or remove the row.")
        if self._text is None and "prompt" in texts and isinstance(_cell(cells, "prompt"), list | dict):
            raise InputError('`prompt` must be text. To send it as JSON, add --prompt "{prompt}".')
        prompt = self._render(texts)
        if len(prompt) > MAX_ROW_CHARS:
            raise InputError(f"the prompt is over {MAX_ROW_CHARS:,} characters, more than any model can read.")
        return Row(line, _as_id(_cell(cells, "id")) if "id" in cells else None, _well_formed(prompt))

    def lacking(self, name: str, columns: Iterable[str]) -> str:
        found = clip(", ".join(filter(None, columns)), 300) or "none"
        return f"there is no column `{name}` (found: {found}). {self._fix(name)}"

    def _fix(self, absent: str) -> str:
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
        self.columns = list(dict.fromkeys([*(self.columns if self._has_prompt else ()), *self._named]))

    def _fix(self, absent: str) -> str:
        return "Add one: the fabric agent has an input of that name." if absent in self._named else super()._fix(absent)

    def _render(self, texts: Mapping[str, str]) -> str:
        prompt = {"input": super()._render(texts)} if self._has_prompt else {}
        return to_json(prompt | {name: texts[name] for name in self._named})


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Spellings that people take for the same column: `First Name`, `first_name`, ` FIRST-NAME `."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip(" \ufeff\u200b")


def _cell(cells: Mapping[str, list[tuple[str, object]]], name: str) -> object:
    alike = cells[column_key(name)]
    matches = alike if len(alike) == 1 else [each for each in alike if each[0] == name]
    if len(matches) != 1:
        raise InputError(f"more than one column is named `{name}`. Rename all but one.")
    value = matches[0][1]
    return None if isinstance(value, float) and math.isnan(value) else value  # a data frame's empty cell


def _as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return to_json(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"a {type(value).__name__} cannot go into a prompt. Convert it to text.") from None


def _as_id(value: object) -> str | int | None:
    if isinstance(value, float) and value.is_integer():  # as a data frame writes a column of integers with a gap
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | None):
        raise InputError("`id` must be text or a whole number.")
    if len(str(value)) > _MAX_ID_CHARS:
        raise InputError(f"`id` is over {_MAX_ID_CHARS:,} characters. Shorten it.")
    return _well_formed(value.strip()) or None if isinstance(value, str) else value


def _well_formed(text: str) -> str:
    """JSON can spell half a surrogate pair, as in a post cut inside an emoji. UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
