"""The values in withheld files. A command can come by them elsewhere, such as in Git's history, and print them."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fabrica.system.secret_paths import is_secret_file, login_paths
from fabrica.system.secrets import MASK, SecretFiles, looks_random
from fabrica.tools.files.confinement import Workspace
from fabrica.tools.files.lines import text_of
from fabrica.tools.shell.repositories import Repository
from fabrica.tools.shell.sandbox import Survey

_MAX_FILE_BYTES = 2**18
_MAX_BYTES = 2**21
_MAX_FILES = 5000
_MAX_COMMITS = 1000
_HISTORY_SECONDS = 3
_MIN_VALUE_CHARS = 4
_MIN_SECRET_CHARS = 8
_SETTING = re.compile(
    r"""(?x) (?<![\w.-]) (?P<name> [\w.-]{1,80}+ ["']? [ \t]*+ [=:] [ \t]*+ (?P<quote>["'])? )
    (?P<value> (?(quote) (?: \\. | (?!(?P=quote)). )++ | [^\s"'] (?: \S | [ ](?![ \#]|$) )*+ ) )""",
    re.MULTILINE,
)
_PIECE = re.compile(r"""[^\s"'`=:,;@<>()\[\]{}]{8,}+""")
_RUN = re.compile(r"[^\W_]++")
# Words and numbers, as in a version, a region, a date or a path.
_PLAIN_NAME = re.compile(r"[._/-]*+(?:(?:[A-Za-z]++\d{0,2}+|\d{1,5}+[a-z]?+)(?:[._/-]++|\Z))++|\d++")


class WithheldValues:
    """Masks a value anywhere if it looks generated, and any other where it follows its name, as in its file."""

    def __init__(self) -> None:
        self._by_run: dict[str, dict[str, str]] = {}  # the longest run of letters and digits -> text -> masked text
        self._room = _MAX_BYTES

    def add_files(self, paths: Iterable[str | Path]) -> None:
        """What is secret by its name comes first: the rest may be large."""
        named = [(path, is_secret_file(path)) for path in _files(paths)]
        for path, is_secret in sorted(named, key=lambda each: not each[1]):
            with suppress(OSError):
                if self._room > 0 and os.path.isfile(path):
                    with open(path, "rb", buffering=0) as file:
                        self._add(file.read(_MAX_FILE_BYTES), is_secret)

    def add_history(self, repositories: Iterable[Repository], secret_files: SecretFiles) -> None:
        """The versions of withheld files in the index and in recent commits, also of files that are long gone."""
        deadline = time.monotonic() + _HISTORY_SECONDS
        for repository in repositories:
            if (seconds := deadline - time.monotonic()) > 0:
                self._add_commits(repository, secret_files, seconds)

    def _add_commits(self, repository: Repository, secret_files: SecretFiles, seconds: float) -> None:
        options = ("--objects", "--all", "--indexed-objects", "--missing=allow-any", f"--max-count={_MAX_COMMITS}")
        listing = os.fsdecode(repository.read("rev-list", *options, seconds=seconds))
        wanted: dict[str, bool] = {}  # whether it is secret by its name
        for object_id, _, name in (line.partition(" ") for line in listing.split("\n")):
            if name and f"{repository.top}/{name}" in secret_files and len(wanted) < _MAX_FILES:
                wanted[object_id] = is_secret_file(name)
        for object_id, content in _blobs(repository, sorted(wanted, key=lambda each: not wanted[each]), self._room):
            self._add(content, wanted[object_id])

    def mask(self, text: str) -> str:
        present = self._by_run.keys() & _RUN.findall(text) if self._by_run else ()
        candidates = {found: masked for run in present for found, masked in self._by_run[run].items() if found in text}
        for found in sorted(candidates, key=len, reverse=True):
            pieces = re.split(rf"{re.escape(found)}(?![^\W_])", text)
            text = candidates[found].join(pieces)
        return text

    def _add(self, data: bytes, is_secret: bool) -> None:
        """An excluded file may be source code or a table, so only its settings that look generated count."""
        self._room -= len(data)
        text = text_of(data) or ""
        for setting in _SETTING.finditer(text):
            value = setting["value"]
            if _looks_generated(value):
                self._note(value, MASK)
            elif is_secret and len(value) >= _MIN_VALUE_CHARS and value.lower() not in ("true", "false", "null"):
                self._note(setting[0], setting["name"] + MASK)
        for piece in _PIECE.findall(text) if is_secret else ():
            if _looks_generated(piece):
                self._note(piece, MASK)

    def _note(self, found: str, masked: str) -> None:
        if runs := _RUN.findall(found):
            self._by_run.setdefault(max(runs, key=len), {})[found] = masked


def withheld_values(workspace: Workspace, survey: Survey, command: str) -> WithheldValues:
    """Reading the history takes time, so it is done only for a command that names Git."""
    withheld = WithheldValues()
    withheld.add_files([*login_paths(workspace.settings), *survey.withheld])
    if "git" in command:
        withheld.add_history(survey.repositories, workspace.main.secret_files)
    return withheld


@lru_cache(maxsize=2**14)  # each command asks about the same values again
def _looks_generated(value: str) -> bool:
    if len(value) < _MIN_SECRET_CHARS or " " in value:
        return False
    if value.isalpha():
        return len(re.findall("[a-z][A-Z]", value)) * 6 > len(value)  # changes case more often than names do
    return looks_random(value) and not _PLAIN_NAME.fullmatch(value)


def _files(paths: Iterable[str | Path]) -> Iterator[str]:
    room = _MAX_FILES  # for the files in folders
    for path in map(str, paths):
        if not os.path.isdir(path):
            yield path
            continue
        for folder, _, names in os.walk(path):
            if room <= 0:
                break
            yield from (os.path.join(folder, name) for name in names[:room])
            room -= len(names)


def _blobs(repository: Repository, ids: list[str], room: int) -> Iterator[tuple[str, bytes]]:
    if not ids:
        return
    sizes = {}
    for line in repository.read("cat-file", "--batch-check", stdin="\n".join(ids).encode()).decode().splitlines():
        object_id, kind, size = [*line.split(), ""][:3]
        if kind == "blob" and int(size) <= min(room, _MAX_FILE_BYTES):
            sizes[object_id] = int(size)
            room -= int(size)
    output = repository.read("cat-file", "--batch=", stdin="\n".join(sizes).encode()) if sizes else b""
    start = 1  # each blob comes after an empty line, and before a line end
    for object_id, length in sizes.items():
        yield object_id, output[start : start + length]
        start += length + 2
