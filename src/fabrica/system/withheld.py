"""What a project's withheld files hold, on disk and in Git's history. It is read so that it can be masked elsewhere."""

import hashlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fabrica.core.threads import is_abandoned
from fabrica.system.files import text_of
from fabrica.system.paths import is_repository, project_top
from fabrica.system.process import run_process, search_path
from fabrica.system.secret_paths import is_secret_file
from fabrica.system.secrets import MASK, SecretFiles, is_placeholder, looks_random

WORD = re.compile(r"[^\W_]++")
_MAX_FILE_BYTES = 2**18
_MAX_BYTES = 2**21  # on disk, and again in each repository
_MAX_HISTORY_BYTES = 2**25  # of a repository's withheld files, whose lines Git would print
_MAX_FILES = 5000
_MAX_ENTRIES = 20_000  # that are looked at for withheld files, the nearest first
_QUICK_ENTRIES = 2000  # a project with more is looked through only every few seconds
_RESCAN_SECONDS = 10
_MAX_COMMITS = 1000
_GIT_SECONDS = 3
_MIN_VALUE_CHARS = 4
_MIN_SECRET_CHARS = 8
_SKIPPED_FOLDERS = (".git", "node_modules", "site-packages")
_SETTING = re.compile(
    r"""(?x) (?<![\w.-]) (?P<name> [\w.-]{1,80}+ ["']? [ \t]*+ [=:] [ \t]*+ (?P<quote>["'])? )
    (?P<value> (?(quote) (?>(?: \\. | (?!(?P=quote)). )+) | [^\s"'] (?>(?: \S | [ ](?![ \#]|$) )*) ) )""",
    re.MULTILINE,
)
_SECRET_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase|code)?|pwd|secret|token|key|salt|auth|dsn|(?<![a-z])pin)\W*\Z")
_PIECE = re.compile(r"""[^\s"'`=:,;@<>()\[\]{}]{8,}+""")
# Words and numbers, as in a version, a region, a date or a path.
_PLAIN_NAME = re.compile(r"[._/-]*+(?>(?:(?:[A-Za-z]++\d{0,2}+|\d{1,5}+[a-z]?+)(?:[._/-]++|\Z))+)|\d++")
_LISTED_BLOB = re.compile(r"([0-9a-f]{40,64})(?: \d)?\t([^\0]+)")
_CHANGED_BLOB = re.compile(r"([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [A-Z]\0([^\0]+)")

# What was last found for a folder and its exclusions, with the time or the state until which it holds.
_scans: dict[object, tuple[float, list[str]]] = {}
_histories: dict[object, tuple[object, list["Withheld"]]] = {}


@dataclass(eq=False)
class Withheld:
    """One version of a withheld file: at `path` on disk, or the object `blob` that has that path in Git."""

    path: str = ""
    blob: str = ""
    masks: dict[str, str] = field(default_factory=dict, repr=False)  # a text, and what takes its place
    words: dict[str, str] = field(default_factory=dict, repr=False)  # the longest word of each text
    ordinary: set[str] = field(default_factory=set, repr=False)  # the texts that show no sign of being a secret
    text: str = field(default="", repr=False)  # of a blob that is only excluded

    def learn(self, data: bytes, *, is_secret: bool) -> None:
        """Note a value alone if it looks generated, and any other with its name, as the file has it.

        A file that is only excluded may be source code or a table, so just its generated settings count.
        """
        text = text_of(data[:_MAX_FILE_BYTES]) or ""
        for setting in _SETTING.finditer(text):
            value = setting["value"]
            if _looks_generated(value):
                self._note(value, MASK)
            elif is_secret and len(value) >= _MIN_VALUE_CHARS and value.lower() not in ("true", "false", "null"):
                self._note(setting[0], setting["name"] + MASK)
                if not _SECRET_NAME.search(setting["name"]) or is_placeholder(value):
                    self.ordinary.add(setting[0])
        for piece in _PIECE.findall(text) if is_secret else ():
            if _looks_generated(piece):
                self._note(piece, MASK)

    def is_content(self, data: bytes) -> bool:
        if self.blob:
            return self.blob in blob_ids(data)
        with suppress(OSError):
            return os.path.getsize(self.path) == len(data) and Path(self.path).read_bytes() == data
        return False

    def _note(self, found: str, masked: str) -> None:
        if words := WORD.findall(found):
            self.masks[found] = masked
            self.words[found] = max(words, key=len)


def on_disk(secret_files: SecretFiles, known: Sequence[str | Path] | None) -> Iterator[Withheld]:
    """The logins and the project's withheld files. Those with a secret's name come first: they are small.

    If `known` is given, it has all that are below the root, so a root that is the whole project is not looked through.
    """
    is_whole = known is not None and project_top(secret_files.root) == secret_files.root
    found = [] if is_whole else _scan(secret_files)
    paths = dict.fromkeys([*_files_in([*secret_files.logins, *(known or ())]), *found])
    room = _MAX_BYTES
    for path in sorted(paths, key=lambda path: not is_secret_file(path)):
        if not os.path.isfile(path):
            continue
        with suppress(OSError):
            status = os.stat(path)
            is_secret = is_secret_file(path) or secret_files.is_login(path)
            yield _read(path, (status.st_ctime_ns, status.st_size), is_secret) if room > 0 else Withheld(path)
            room -= min(status.st_size, _MAX_FILE_BYTES)


def in_history(top: Path, secret_files: SecretFiles) -> list[Withheld]:
    """The withheld files in the index and in recent commits. They are read again once Git has stored anything new."""
    if not is_repository(top):
        return []
    key = top, secret_files.exclusions
    state = _state_of_objects(top)
    if key not in _histories or _histories[key][0] != state:
        _histories[key] = state, _read_blobs(top, _withheld_blobs(top, secret_files))
    return _histories[key][1]


def committed_paths(root: Path) -> set[str]:
    """The files below `root` in the last commit, relative to it."""
    return set(os.fsdecode(_git(root, "ls-tree", "-r", "-z", "--name-only", "HEAD")).split("\0"))


@lru_cache(maxsize=2 * _MAX_FILES)
def _read(path: str, _stamp: object, is_secret: bool) -> Withheld:
    source = Withheld(path)
    with open(path, "rb") as file:
        source.learn(file.read(_MAX_FILE_BYTES), is_secret=is_secret)
    return source


def _scan(secret_files: SecretFiles) -> list[str]:
    key = secret_files.root, secret_files.exclusions
    valid_until, found = _scans.get(key, (0, []))
    if time.monotonic() < valid_until:
        return found
    found = []
    folders = deque(dict.fromkeys([str(secret_files.root), str(project_top(secret_files.root))]))
    seen = 0
    while folders and seen < _MAX_ENTRIES:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                seen += 1
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _SKIPPED_FOLDERS and entry.path != str(secret_files.root):
                        folders.append(entry.path)
                elif len(found) < _MAX_FILES and entry.path in secret_files:
                    found.append(entry.path)
    if seen > _QUICK_ENTRIES:
        _scans[key] = time.monotonic() + _RESCAN_SECONDS, found
    return found


def _files_in(paths: Sequence[str | Path]) -> Iterator[str]:
    room = _MAX_FILES  # for the files in folders
    for path in map(str, paths):
        yield path
        for folder, _, names in os.walk(path):
            if room <= 0:
                break
            yield from (os.path.join(folder, name) for name in names[:room])
            room -= len(names)


def _withheld_blobs(top: Path, secret_files: SecretFiles) -> dict[str, str]:
    """The path of each. Git is asked by path: it lists an object that has two names under only one."""
    listing = _git(top, "ls-tree", "-r", "-z", "HEAD")
    if not _git_path(top, "info/sparse-checkout").exists():  # reading a sparse index can write objects
        listing += _git(top, "ls-files", "--stage", "-z", with_index=True)
    named = _LISTED_BLOB.findall(os.fsdecode(listing))
    commits = _git(top, "rev-list", "--all", f"--max-count={_MAX_COMMITS}")
    changes = _git(top, "diff-tree", "--stdin", "--root", "-r", "-z", "--no-renames", stdin=commits)
    for old, new, name in _CHANGED_BLOB.findall(os.fsdecode(changes)):
        named += [(new, name), (old, name)]
    names = {name for _, name in named}
    withheld = {name for name in names if f"{top}/{name}" in secret_files}
    blobs: dict[str, str] = {}
    for blob, name in named:
        if name in withheld and blob.strip("0") and len(blobs) < _MAX_FILES:
            blobs[blob] = name if is_secret_file(name) else blobs.get(blob, name)
    return blobs


def _read_blobs(top: Path, blobs: dict[str, str]) -> list[Withheld]:
    if not blobs:
        return []
    secrets_first = sorted(blobs, key=lambda blob: not is_secret_file(blobs[blob]))
    sources = {blob: Withheld(blobs[blob], blob) for blob in secrets_first}
    sizes = {}
    room = _MAX_HISTORY_BYTES
    for line in _git(top, "cat-file", "--batch-check", stdin="\n".join(sources).encode()).decode().splitlines():
        blob, kind, size = [*line.split(), "", ""][:3]
        if kind == "blob" and int(size) <= room:
            sizes[blob] = int(size)
            room -= int(size)
    output = _git(top, "cat-file", "--batch=", stdin="\n".join(sizes).encode())
    start = 1  # each blob comes after an empty line, and before a line end
    room = _MAX_BYTES
    for blob, length in sizes.items():
        data = output[start : start + length]
        is_secret = is_secret_file(blobs[blob])
        if room > 0:
            sources[blob].learn(data, is_secret=is_secret)
        if not is_secret:
            sources[blob].text = text_of(data) or ""
        room -= min(length, _MAX_FILE_BYTES)
        start += length + 2
    return list(sources.values())


def _state_of_objects(top: Path) -> dict[str, int] | None:
    """A new object changes the time of one of the store's folders."""
    with suppress(OSError), os.scandir(_git_path(top, "objects")) as entries:
        return {entry.name: entry.stat().st_mtime_ns for entry in entries}
    return None


@lru_cache
def _git_path(top: Path, name: str) -> Path:
    return top / (os.fsdecode(_git(top, "rev-parse", "--git-path", name)).removesuffix("\n") or f".git/{name}")


def _git(top: Path, *arguments: str, stdin: bytes = b"", with_index: bool = False) -> bytes:
    """A plumbing command's output, as far as it got.

    A model's command may have configured this repository, so whatever would let Git start a program is switched off.
    """
    command = ["git", "-c", "core.fsmonitor=", "-C", str(top), *arguments]
    env = {"PATH": search_path(), "GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}
    if not with_index:
        env["GIT_INDEX_FILE"] = "/nonexistent"
    with suppress(OSError):
        result = run_process(command, env=env, stdin=stdin, timeout=_GIT_SECONDS, max_output=2**28)
        if is_abandoned():  # else a part of the answer would be cached, and the rest never masked
            raise CancelledError
        return result.stdout
    return b""


@lru_cache(maxsize=1)
def blob_ids(data: bytes) -> list[str]:
    """The ids of this content in a repository with either of Git's hashes."""
    return [hashlib.new(name, b"blob %d\0%s" % (len(data), data)).hexdigest() for name in ("sha1", "sha256")]


def _looks_generated(value: str) -> bool:
    if len(value) < _MIN_SECRET_CHARS or " " in value:
        return False
    if value.isalpha():
        return len(re.findall("[a-z][A-Z]", value)) * 6 > len(value)  # changes case more often than names do
    return looks_random(value) and not _PLAIN_NAME.fullmatch(value)
