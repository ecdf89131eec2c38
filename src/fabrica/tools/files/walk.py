"""Finding the files that a model may see."""

import os
import re
from collections import deque
from collections.abc import Iterator
from operator import attrgetter

from fabrica.core.errors import ToolError
from fabrica.core.threads import is_abandoned
from fabrica.system.globs import Glob
from fabrica.tools.files.confinement import GIT, MAX_FILE_BYTES, Workspace
from fabrica.tools.files.ignore import IgnoreRules

_MAX_GLOBS = 64


class Walk:
    """The files at or below a path, without those that are ignored or withheld."""

    def __init__(self, workspace: Workspace, path: str) -> None:
        self._workspace = workspace
        self.folder, self._start = workspace.resolve(path)
        os.stat(self.folder.root / self._start)
        rules = IgnoreRules.at(self.folder.root, self._start)
        if rules is None:
            raise ToolError(f"{path} is left out: .gitignore names it. read_file can read a file there.", code="denied")
        self._rules = rules
        self.withheld = 0
        self.unreadable = 0

    def names(self, glob: str | None = None, depth: int | None = None) -> Iterator[str]:
        """Paths relative to `folder`, level by level. A link to a folder is not followed."""
        root = os.path.join(self.folder.root, "")
        start = os.path.join(self.folder.root / self._start, "")
        if not os.path.isdir(start):
            yield self._start.as_posix()
            return
        wanted = _Selection(glob) if glob else None
        pending = deque([(start, self._rules, 1)])
        while pending and not is_abandoned():
            folder, rules, level = pending.popleft()
            rules = rules.entering(folder)
            for entry in self._entries(folder):
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == GIT or rules.ignores(entry.path, is_folder=is_folder):
                    continue
                name = entry.path[len(root) :]
                if is_folder and level != depth:
                    if self._is_open(f"{name}/", entry):
                        pending.append((entry.path, rules, level + 1))
                elif wanted is None or wanted.has(name, entry.path[len(start) :]):
                    if is_folder or (entry.is_symlink() and os.path.isdir(entry)):
                        name += "/"
                    if self._is_open(name, entry):
                        yield name

    def notes(self) -> list[str]:
        counts = {"withheld as secret, excluded or outside the workspace": self.withheld}
        counts[f"skipped as unreadable or over {MAX_FILE_BYTES >> 20} MiB"] = self.unreadable
        return [f"[{count} {reason}]" for reason, count in counts.items() if count]

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return sorted(entries, key=attrgetter("name"))
        except OSError:
            self.unreadable += 1
            return []

    def _is_open(self, name: str, entry: os.DirEntry[str]) -> bool:
        is_closed = name in self.folder.secret_files or self.folder.is_private(name)
        if is_closed or (entry.is_symlink() and not self._workspace.is_open(entry.path)):
            self.withheld += 1
            return False
        return True


class _Selection:
    """`*.{c,h}` is `*.c` and `*.h`, `src/` is all that is in it, and `[id].tsx` is also the file of that name."""

    def __init__(self, glob: str) -> None:
        self._is_negated = glob.startswith("!")
        globs = [glob.removeprefix("!").removeprefix("./")]
        while braces := re.search(r"\{([^{}]*,[^{}]*)\}", globs[0]):
            globs = [each.replace(braces[0], choice, 1) for each in globs for choice in braces[1].split(",")]
            if len(globs) > _MAX_GLOBS:
                raise ToolError(f"The glob has over {_MAX_GLOBS} alternatives.", code="invalid_arguments")
        globs = [f"{each}**" if each.endswith("/") else each for each in globs]
        self._globs = list(map(Glob, {*globs, *(each.replace("[", r"\[") for each in globs)}))

    def has(self, *spellings: str) -> bool:
        return any(glob.matches(path.split("/")) for glob in self._globs for path in spellings) != self._is_negated
