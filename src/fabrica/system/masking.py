"""Masking a project's text for a model: likely secrets, and the values of its withheld files wherever they turn up.

A value can leave its file, as in `git show HEAD:.env > notes.txt`, and no pattern need know it there.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from fabrica.system.secret_paths import is_template
from fabrica.system.secrets import SecretFiles, mask_secrets
from fabrica.system.withheld import WORD, Withheld, in_history, on_disk, project_top

_FEW_WORDS = 100  # up to here, looking for each is quicker than splitting a text into words


class Masker:
    """Make one for each call or command: it finds the withheld files when it is first used, and keeps what they held.

    `files` and `repositories` are withheld files and Git work trees that the caller knows of, beside the project's.
    """

    def __init__(
        self, secret_files: SecretFiles, files: Sequence[str | Path] = (), repositories: Sequence[Path] = ()
    ) -> None:
        self._secret_files = secret_files
        self._files = files
        self._repositories = repositories
        self._history: list[Withheld] | None = None

    def mask(self, path: str | Path, text: str) -> tuple[str, int]:
        """A file's text or diff as a model sees it, and the number of secrets in it. Every line keeps its place."""
        if self._secret_files.is_unmasked(path):
            return text, 0
        text, values = self.mask_values(text, path)
        text, others = mask_secrets(text)
        return text, values + others

    def mask_values(self, text: str, path: str | Path | None = None) -> tuple[str, int]:
        """Mask the withheld values in the file at `path`, or else in a command's output.

        Other files may well share a setting such as `PORT=3000`, so there it is masked only in what looks like a copy.
        """
        words = [word for word in self._index if word in text] if len(self._index) <= _FEW_WORDS else WORD.findall(text)
        hits = [hit for word in self._index.keys() & words for hit in self._index[word] if hit[0] in text]
        shares = Counter(source for _, source in hits)
        count = 0
        for found, source in sorted(hits, key=lambda hit: -len(hit[0])):
            is_copy = path is None or (2 * shares[source] > len(source.masks) and not is_template(str(path)))
            if is_copy or found not in source.ordinary:
                pieces = re.split(rf"{re.escape(found)}(?![^\W_])", text)
                text = source.masks[found].join(pieces)
                count += len(pieces) - 1
        return text, count

    def would_leak(self, path: str | Path, data: bytes) -> bool:
        """For an image or a PDF, which cannot be masked: whether it is a withheld file's copy, or holds a value."""
        if self._secret_files.is_unmasked(path):
            return False
        is_copy = any(source.is_content(data) for source in self._sources)
        return is_copy or self.mask_values(data.decode(errors="replace"), path)[1] > 0

    def read_now(self) -> Self:
        """Read the withheld files before their first use, as before a command that may change them."""
        self.mask_values("")
        return self

    def read_history(self) -> list[Withheld]:
        """The slow part, which a caller may want done before it hands the masker to another process."""
        if self._history is None:
            tops = dict.fromkeys([project_top(self._secret_files.root), *self._repositories])
            self._history = [source for top in tops for source in in_history(top, self._secret_files)]
        return self._history

    @cached_property
    def _sources(self) -> list[Withheld]:
        return [*on_disk(self._secret_files, self._files), *self.read_history()]

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, Withheld]]]:
        """Each text to mask, with its source, under its longest word."""
        index = defaultdict(list)
        for source in self._sources:
            for found, word in source.words.items():
                index[word].append((found, source))
        return index
