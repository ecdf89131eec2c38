"""The AGENTS.md files that apply to a folder, by the rules of the Codex CLI. A CLAUDE.md stands in for one."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fabrica.system import paths
from fabrica.system.exclusions import settings_for
from fabrica.system.files import text_of
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles, mask_secrets
from fabrica.system.settings import Settings

_CODEX_NAMES = ("AGENTS.override.md", "AGENTS.md")
NAMES = (*_CODEX_NAMES, "CLAUDE.md")  # the first that exists is a folder's file
MAX_PROJECT_BYTES = 32_768  # for all of a project's files together
_MAX_READ_BYTES = 2**20
_log = logging.getLogger("fabrica")

Reader = Callable[[str], bytes | None]
"""Gives the content of a path from the project's root, such as `src/AGENTS.md`, or None if there is no such file."""


@dataclass(frozen=True)
class AgentsFile:
    """One file's text, with its secrets masked. `truncated` says that the size limit cut it short."""

    path: str
    text: str
    truncated: bool = False

    def quoted(self) -> str:
        """The text for a model. It cannot close its own quotation, and so pass for Fabrica's words."""
        text = re.sub(r"(?i)<(?=\s*/?\s*agents_md)", "&lt;", self.text.strip())
        cut = "\n[The rest is left out.]" if self.truncated else ""
        return f"<agents_md path={self.path!r}>\n{text}{cut}\n</agents_md>"


def project_files(folders: Iterable[str], read: Reader) -> list[AgentsFile]:
    """The files of `folders` and of every folder above them, from the root down.

    The folders are relative to the project's root, which is "". The files share one size limit: the one that crosses
    it is cut, and the rest are left out, with a warning.

        project_files(["src/api"], disk_reader(root))  # AGENTS.md, src/AGENTS.md, src/api/AGENTS.md
    """
    files: list[AgentsFile] = []
    room = MAX_PROJECT_BYTES
    for folder in _from_the_root_down(folders):
        file = _file_of(folder, read)
        if file is None or not file.text.strip():
            continue
        data = file.text.encode()
        if len(data) > room:
            outcome = "cut short" if room else "left out"
            _log.warning("%s is %s: a project's AGENTS.md files share %d bytes.", file.path, outcome, MAX_PROJECT_BYTES)
            file = AgentsFile(file.path, data[:room].decode(errors="ignore"), truncated=True)
        if room:
            files.append(file)
        room = max(0, room - len(data))
    return files


def user_file() -> AgentsFile | None:
    """The user's own file, in the Codex home. Unlike in a project, an empty override hides nothing."""
    for name in _CODEX_NAMES:
        path = paths.codex_home() / name
        text = _text(_read(path) or b"")
        if text.strip():
            return AgentsFile(str(path), text)
    return None


def disk_reader(root: Path, settings: Settings | None = None) -> Reader:
    """Reads the project at `root`. A link may lead only to another file of it that a model is allowed to read."""
    root = Path(os.path.realpath(root))
    withheld = SecretFiles(root, settings_for(root, settings))
    masker = Masker(withheld)

    def read(path: str) -> bytes | None:
        real = Path(os.path.realpath(root / path))
        if not os.path.isfile(real) or path in withheld:
            return None
        if not real.is_relative_to(root) or ".git" in real.relative_to(root).parts or real in withheld:
            _log.warning("%s is left out: it links to a file that is outside the project, or withheld.", path)
            return None
        data = _read(real)
        return data and masker.mask_values(_text(data), path)[0].encode()

    return read


def _from_the_root_down(folders: Iterable[str]) -> list[PurePosixPath]:
    found: set[PurePosixPath] = set()
    for folder in map(PurePosixPath, folders):
        found.update((folder, *folder.parents))
    return sorted(found, key=lambda folder: (len(folder.parts), folder.parts))


def _file_of(folder: PurePosixPath, read: Reader) -> AgentsFile | None:
    for name in NAMES:
        path = str(folder / name)
        if (data := read(path)) is not None:
            return AgentsFile(path, _text(data[:_MAX_READ_BYTES]))
    return None


def _read(path: Path) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            return file.read(_MAX_READ_BYTES)
    except OSError as error:
        _log.warning("%s is left out: %s.", path, error.strerror)
        return None


def _text(data: bytes) -> str:
    """Masked before it is cut, so that no part of a secret is left."""
    return mask_secrets(text_of(data) or "")[0]
