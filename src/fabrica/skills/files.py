"""The files of one skill. Nothing here reads outside its folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from fabrica.core.errors import InputError
from fabrica.skills.skill import SKILL_FILE, SkillError
from fabrica.system.files import decode_text

MAX_CHARS = 400_000
MAX_FILE_ID_CHARS = 160
MAX_LISTED_FILES = 1000
_MAX_CHAR_BYTES = 8  # a Windows line end in UTF-32
_SCRIPT_SUFFIXES = {".py", ".sh", ".bash", ".zsh", ".fish", ".ps1", ".bat", ".cmd"}
_CODE_SUFFIXES = {".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php"}  # an example, unless it is in scripts/
# Tools write these as a side effect, and Python would run a .pyc in place of the source that was reviewed.
_LEFT_OUT = {".git", "__pycache__", ".DS_Store"}


def file_id(path: str, max_chars: int = MAX_FILE_ID_CHARS) -> str:
    """The one spelling of a path inside a skill."""
    if len(path) > max_chars:
        raise SkillError(f"A path in a skill has at most {max_chars} characters.", code="invalid_path")
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or ".." in parsed.parts or not parsed.parts or not path.isprintable():
        raise SkillError(
            "A path in a skill is relative to the skill's folder and has no `..`, such as references/api.md.",
            code="invalid_path",
        )
    return str(parsed)


def confined(folder: Path, path: str, label: str) -> str:
    """Where `path` really is, provided that this is inside the resolved `folder`."""
    real = os.path.realpath(f"{folder}/{path}")
    if not f"{real}/".startswith(f"{folder}/"):
        raise SkillError(f"`{label}` is a link that leaves the skill. Copy the file into it.", code="invalid_path")
    return real


@contextmanager
def opened(folder: Path, path: str, label: str) -> Iterator[tuple[BinaryIO, os.stat_result]]:
    """A regular file of the skill. `label` is what an error calls it."""
    where = confined(folder, path, label)
    try:
        descriptor = os.open(where, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)  # a pipe must not make us wait
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise SkillError(f"`{label}` is not a regular file. Name a file.", code="invalid_path")
            with open(descriptor, "rb", buffering=4096, closefd=False) as file:
                yield file, status
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        raise SkillError(
            f"`{label}` does not exist. `fabrica skills show` lists a skill's files.", code="file_not_found"
        ) from None
    except OSError as error:
        raise SkillError(f"Cannot read `{label}`: {error.strerror}.") from None


def read_start(folder: Path, path: str, label: str, size: int) -> bytes:
    with opened(folder, path, label) as (file, status):
        return file.read(min(size, status.st_size))


def read_document(folder: Path, path: str, label: str, max_chars: int) -> str:
    max_bytes = (max_chars + 1) * _MAX_CHAR_BYTES
    data = read_start(folder, path, label, max_bytes + 1)
    try:
        text = decode_text(data, f"`{label}`") if len(data) <= max_bytes else None
    except InputError as error:
        raise SkillError(str(error), code="not_text") from None
    if text is None or len(text) > max_chars:
        raise SkillError(f"`{label}` is over the limit of {max_chars:,} characters. Split it.", code="skill_too_large")
    return text


def read_resource(folder: Path, path: str, label: str, max_chars: int = MAX_CHARS) -> str:
    """A text file that is neither a script nor the SKILL.md, under the name given or behind a link."""
    names = (path, os.path.relpath(confined(folder, path, label), folder))
    if SKILL_FILE in names:
        raise SkillError(f"`{label}` is the skill itself. Select it as a skill.", code="invalid_path")
    if not any(map(is_script, names)):
        text = read_document(folder, path, label, max_chars)
        if not text.startswith("#!"):
            return text
    raise SkillError(
        f"`{label}` is a script, not a resource. To run it, start with `fabrica script-policy`.",
        code="script_as_resource",
    )


def is_script(path: str) -> bool:
    suffix = os.path.splitext(path)[1].lower()
    return suffix in _SCRIPT_SUFFIXES or (suffix in _CODE_SUFFIXES and path.startswith("scripts/"))


def list_files(folder: Path) -> list[str]:
    files = (path for path, entry in walk(folder) if path != SKILL_FILE and not entry.is_dir(follow_symlinks=False))
    return sorted(islice(files, MAX_LISTED_FILES))


def walk(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """The path and entry of everything in a skill, in a fixed order. Links are not followed."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(f"{folder}/{prefix}") as scan:
                entries = sorted((each for each in scan if each.name not in _LEFT_OUT), key=lambda each: each.name)
        except OSError as error:
            raise SkillError(f"Cannot list `{prefix or '.'}` in the skill: {error.strerror}.") from None
        yield from ((prefix + entry.name, entry) for entry in entries)
        pending += (f"{prefix}{entry.name}/" for entry in reversed(entries) if entry.is_dir(follow_symlinks=False))
