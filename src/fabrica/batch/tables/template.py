"""From the columns of a row to its id and its prompt. No I/O."""

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from fabrica.batch.tables.cells import UnsavedFormula, as_id, as_text, messages_in, plain_value, well_formed
from fabrica.core.errors import InputError
from fabrica.core.messages import Message
from fabrica.core.records import to_json
from fabrica.core.text import clip

MAX_ROW_CHARS = 16 * 2**20
_MAX_ID_CHARS = 1000
# Braces around a plain name always name a column. Around other text, such as `# of seats`, they do if the input has
# that column. Otherwise they stay as they are, so that a prompt can hold JSON or code. `{{name}}` gives `{name}`.
_PLAIN_NAME = re.compile(r'\w[^{}":\n]{0,200}')
_NAME = r'(?! *"[^{}"\n]*" *:)(?! *\})[^{}\n]{1,1000}'
_PLACEHOLDER = re.compile(rf"\{{\{{({_NAME})\}}\}}|\{{({_NAME})\}}")
_MISSPELT = 0.85  # how alike an unknown name and a column are when that column was meant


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
    scope: str = ""  # in an evaluation, the digest of the candidate that it is for

    def cell(self, name: str) -> object:
        """The value in the column that `{name}` would find, or None."""
        return _cell(_by_key(self.cells), name)


class Template:
    """`--prompt` and `--attach`. Without a text, a row's `prompt` column is its prompt."""

    def __init__(self, text: str | None = None, attach: Sequence[str] = ()) -> None:
        self.text = text
        self._attach = list(attach)
        names = ["prompt"] if text is None else [name for _, name in _PLACEHOLDER.findall(text) if name]
        self._placeholders = [name for name in names if _PLAIN_NAME.fullmatch(name)]
        self._unusual = [name for name in names if column_key(name) and not _PLAIN_NAME.fullmatch(name)]
        self._keys: set[str] = set()  # of the first row's columns
        self._unusual_columns: list[str] | None = None  # those that the first row has, and so all must
        if not self.columns and not self._unusual:
            raise InputError(
                "The prompt has no {column} placeholder, so every row would ask the same. "
                'Name a column in single braces: --prompt "Translate: {text}"'
            )

    @property
    def columns(self) -> list[str]:
        """Those that every row needs, whatever the input."""
        return list(dict.fromkeys([*self._placeholders, *self._attach]))

    def columns_among(self, keys: Container[str]) -> list[str]:
        """Those that every row needs, of an input that has columns with these `column_key`s."""
        return self.columns + self._unusual_among(keys)

    def row(self, line: int, record: Iterable[tuple[object, object]], *, skip_empty: bool = False) -> Row:
        """`record` is pairs of column and value. An error does not say where it is: the caller knows that."""
        pairs = list(record)
        cells = _by_key(pairs)
        id = as_id(_cell(cells, "id"))
        if len(str(id)) > _MAX_ID_CHARS:
            raise InputError(f"`id` is over {_MAX_ID_CHARS:,} characters. Shorten it.")
        unusual = self._unusual_among(cells)
        texts = {name: as_text(_cell(cells, name)) for name in [*self._placeholders, *unusual]}
        attachments = self._attachments(cells, [value for _, value in pairs])
        is_empty = not attachments and not any(text.strip() for text in texts.values())
        if is_empty and skip_empty:
            return Row(line, id, "", pairs, is_skipped=True)
        self._check_columns(cells, unusual)
        if is_empty:
            first = [*texts, *self._attach][0]
            raise InputError(f"`{first}` is empty. Fill it in, or add --skip-empty to leave such rows out.")
        if self.text is None and texts.get("prompt") and isinstance(_cell(cells, "prompt"), list | dict):
            raise InputError('`prompt` must be text. To send it as JSON, add --prompt "{prompt}".')
        prompt = self._render(texts)
        if len(prompt) > MAX_ROW_CHARS:
            raise InputError(f"the prompt is over {MAX_ROW_CHARS:,} characters, more than any model can read.")
        return Row(line, id, well_formed(prompt), pairs, attachments)

    def _unusual_among(self, keys: Container[str]) -> list[str]:
        """The unusual names that are columns. If the prompt would name none, the first has to be one."""
        found = [name for name in self._unusual if column_key(name) in keys]
        return found if found or self.columns else self._unusual[:1]

    def _check_columns(self, cells: _Cells, unusual: list[str]) -> None:
        """Refuse a row for which a name in braces would be sent as text by mistake."""
        if self._unusual_columns is None:
            self._keys = set(cells)
            odd_keys = [key for key, alike in cells.items() if not _PLAIN_NAME.fullmatch(alike[0][0])]
            self._unusual_columns = [
                name
                for name in self._unusual
                if name in unusual or get_close_matches(column_key(name), odd_keys, cutoff=_MISSPELT)
            ]
        if absent := [name for name in [*self.columns, *self._unusual_columns] if column_key(name) not in cells]:
            raise InputError(self.lacking(absent[0], [each[0][0] for each in cells.values()]))
        if late := [name for name in unusual if name not in self._unusual_columns]:
            raise InputError(f"this row has `{late[0]}`, and the first has not. Give every row that column.")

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
        if absent in self._attach:
            return "Correct --attach."
        if self.text is None:
            return 'Add one, or build the prompt from others: --prompt "Translate: {column}"'
        return f"Correct --prompt, or write {{{{{absent}}}}} to keep the braces."

    def _render(self, texts: Mapping[str, str]) -> str:
        if self.text is None:
            return texts["prompt"]

        def fill(found: re.Match[str]) -> str:
            escaped, name = found.groups()
            if escaped and (_PLAIN_NAME.fullmatch(escaped) or column_key(escaped) in self._keys):
                return f"{{{escaped}}}"
            return texts.get(name, found[0])

        return _PLACEHOLDER.sub(fill, self.text)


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


def _by_key(pairs: Iterable[tuple[object, object]]) -> _Cells:
    cells: dict[str, list[tuple[str, object]]] = {}
    for column, value in pairs:
        cells.setdefault(column_key(str(column)), []).append((str(column), value))
    return cells


def _cell(cells: _Cells, name: str) -> object:
    alike = cells.get(column_key(name))
    if alike is None:
        return None
    matches = alike if len(alike) == 1 else [each for each in alike if each[0] == name]
    if len(matches) != 1:
        raise InputError(f"more than one column is named `{name}`. Rename all but one.")
    value = matches[0][1]
    if isinstance(value, UnsavedFormula):
        raise InputError(
            f"cell {value.address} (`{name}`) is a formula with no saved value. Recalculate the workbook in Excel or "
            "LibreOffice and save it, or write values in place of formulas."
        )
    return plain_value(value)
