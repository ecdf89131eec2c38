"""What `.gitignore` files leave out, whether or not the workspace is a repository."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fabrica.system.files import encoding_of
from fabrica.system.globs import GlobList
from fabrica.system.paths import project_folders

_MAX_BYTES = 2**20


@dataclass(frozen=True)
class IgnoreRules:
    """The rules in force in one folder. Paths are absolute."""

    layers: tuple[tuple[str, GlobList], ...] = ()  # each with its folder; the strongest first

    @classmethod
    def at(cls, root: Path, relative: Path) -> "IgnoreRules | None":
        """The rules that come down to `relative` from the folders above it. None if they ignore it."""
        top, *below = reversed(project_folders(root))
        user_file = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
        rules = cls()._adding(top, user_file)._adding(top, top / ".git/info/exclude")
        for folder in below:
            rules = rules.entering(folder.parent)
            if rules.ignores(str(folder), is_folder=True):  # the user chose this workspace all the same
                rules = cls()
                break
        path = root
        for name in relative.parts:
            rules = rules.entering(path)
            path /= name
            if rules.ignores(str(path), is_folder=os.path.isdir(path)):
                return None
        return rules

    def entering(self, folder: str | Path) -> "IgnoreRules":
        return self._adding(folder, os.path.join(folder, ".gitignore"))

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        for folder, file in self.layers:
            if (verdict := file.verdict(path[len(folder) :].split("/"), is_folder)) is not None:
                return verdict
        return False

    def _adding(self, folder: str | Path, file: str | Path) -> "IgnoreRules":
        if os.path.isfile(file):
            with suppress(OSError), open(file, "rb") as opened:
                return IgnoreRules(((os.path.join(folder, ""), _parsed(opened.read(_MAX_BYTES))), *self.layers))
        return self


@lru_cache(maxsize=64)
def _parsed(data: bytes) -> GlobList:
    return GlobList(data.decode(encoding_of(data), "replace").splitlines())
