"""Masking a project's text for a model: likely secrets, and the values of its withheld files wherever they turn up.

A value can leave its file, as in `git show HEAD:.env > notes.txt`, and no pattern need know it there.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from fabrica.system.paths import project_top
from fabrica.system.secret_paths import is_template
from fabrica.system.secrets import MASK, SecretFiles, mask_secrets
from fabrica.system.withheld import WORD, Withheld, committed_paths, in_history, on_disk

_FEW_WORDS = 100  # up to here, looking for each is quicker than splitting a text into words
_MIN_LINE_CHARS = 8
_PREFIX_END = re.compile(r"^[-+]?|[:\t)]")  # of what a diff, `git grep`, `git blame` or `cat -n` puts before a line
_MAX_PREFIXES = 6


class Masker:
    """Make one for each call or command: it finds the withheld files when it is first used, and keeps what they held.

    A caller that has looked through the workspace gives all its withheld `files`, and its `repositories`.
    """

    def __init__(
        self, secret_files: SecretFiles, files: Sequence[str | Path] | None = None, repositories: Sequence[Path] = ()
    ) -> None:
        self._secret_files = secret_files
        self._files = files
        self._repositories = repositories
        self._on_disk: list[Withheld] | None = None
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
        text, count = self._mask_excluded_lines(text, path)
        words = [word for word in self._index if word in text] if len(self._index) <= _FEW_WORDS else WORD.findall(text)
        hits = [hit for word in self._index.keys() & words for hit in self._index[word] if hit[0] in text]
        shares = Counter(source for _, source in hits)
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

    def read_files(self) -> list[Withheld]:
        """The withheld files on disk. Call it before a command that may change them."""
        if self._on_disk is None:
            self._on_disk = list(on_disk(self._secret_files, self._files))
        return self._on_disk

    def read_history(self) -> list[Withheld]:
        """The slow part, which a caller may want done before it hands the masker to another process."""
        if self._history is None:
            tops = dict.fromkeys([project_top(self._secret_files.root), *self._repositories])
            self._history = [source for top in tops for source in in_history(top, self._secret_files)]
        return self._history

    def _mask_excluded_lines(self, text: str, path: str | Path | None) -> tuple[str, int]:
        """Mask the lines of a committed file that is excluded, which `git show` and its kin print.

        Source files share many lines. So they are masked only in a text that names the file, holds most of it, or is
        mostly made of it, and never in a file that is itself committed under an open name.
        """
        excluded = [source for source in self.read_history() if source.text]
        root = self._secret_files.root
        if not excluded or (path and os.path.relpath(root / path, root) in self._committed):
            return text, 0
        lines = text.split("\n")
        readings = {at: _without_prefixes(line) for at, line in enumerate(lines) if len(line) >= _MIN_LINE_CHARS}
        candidates = set().union(*readings.values())
        withheld: set[str] = set()
        for source in excluded:
            own = _lines_of(source.text)
            shared = own & candidates
            if shared and (2 * len(shared) > min(len(own), len(readings)) or source.path in text):
                withheld |= shared
        hits = {at: reading & withheld for at, reading in readings.items() if reading & withheld}
        for at, found in hits.items():
            lines[at] = lines[at].replace(max(found, key=len), MASK)
        return "\n".join(lines), len(hits)

    @cached_property
    def _committed(self) -> set[str]:
        return committed_paths(self._secret_files.root)

    @cached_property
    def _sources(self) -> list[Withheld]:
        return [*self.read_files(), *self.read_history()]

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, Withheld]]]:
        """Each text to mask, with its source, under its longest word."""
        index = defaultdict(list)
        for source in self._sources:
            for found, word in source.words.items():
                index[word].append((found, source))
        return index


def _without_prefixes(line: str) -> set[str]:
    """What the line may have been in its file."""
    ends = [prefix.end() for prefix in islice(_PREFIX_END.finditer(line), _MAX_PREFIXES)]
    return {line[start:].strip() for start in (0, *ends)}


@lru_cache(maxsize=5000)
def _lines_of(text: str) -> set[str]:
    return {line for line in map(str.strip, text.split("\n")) if len(line) >= _MIN_LINE_CHARS}
