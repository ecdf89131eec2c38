"""Switching off what a command has put in a subfolder for Git or Codex to run later, outside any sandbox.

A mount cannot guard a name in every folder, and tests do make repositories. So it is done after the command, and by
renaming: the user may have made that repository meanwhile.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from fabrica.system.paths import names_in
from fabrica.system.process import run_process, search_path
from fabrica.system.sandbox.enclosure import enclosures_folder
from fabrica.tools.files.confinement import CODEX, GIT, Folder, Workspace, first_line, git_folder_behind
from fabrica.tools.shell.survey import Survey

_SUFFIX = ".disabled"
_GIT_SECONDS = 10
# What `git init`, `git clone` and the usual set-up of a test write. None of these names a program or more settings.
_PLAIN_SETTING = re.compile(
    rb"""(?x) core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks
        |worktree|autocrlf|eol|sparsecheckout\w*) | (user|branch|extensions|init|gc|pull|push|color|advice)\..+
    | remote\..+\.(url|fetch|tagopt|mirror|promisor|partialclonefilter) | submodule\.(.+\.url|(.+\.)?active)
    | (commit|tag)\.gpgsign | lfs\.repositoryformatversion"""
)


class Planted:
    """Make it before a command starts. What `survey` has found by then is read-only for that command."""

    def __init__(self, workspace: Workspace, survey: Survey) -> None:
        self._workspace = workspace
        self._withheld = set(survey.withheld)
        self._paths = set(survey.protected)
        self._inodes = set(map(_inode, survey.protected))  # the user may move a folder meanwhile

    def disable(self) -> Iterator[str]:
        """Rename what is new and could run a program. Yields a sentence for each."""
        found = self._look()
        roots = [folder.root for folder in self._workspace.folders]
        git_folders = [path for path in found if path.name == GIT]
        for path in sorted(found, reverse=True):  # what is inside a folder, before that is renamed
            name = path.name.casefold()
            is_known = path in self._paths or _inode(path) in self._inodes or path.parent in roots
            if is_known or name not in (GIT, CODEX):
                continue
            if path.is_symlink() or (name == CODEX and names_in(path)):
                yield self._rename(path)
            elif path.is_dir():
                yield from map(self._rename, _active_in(path))
            elif _leads_astray(path, roots, git_folders):
                yield self._rename(path)

    def _look(self) -> list[Path]:
        """Git can work in a folder that cannot be listed, so one that has become so is made readable first."""
        survey = Survey.of(self._workspace, with_files=False)
        for path in set(survey.withheld) - self._withheld:
            self._withheld.add(path)
            with suppress(OSError):
                mode = os.lstat(path).st_mode
                if stat.S_ISDIR(mode) and mode & stat.S_IXUSR and not mode & stat.S_IRUSR:
                    os.chmod(path, mode | stat.S_IRUSR)
                    return self._look()
        return survey.protected

    def _rename(self, path: Path) -> str:
        folder = next(folder for folder in self._workspace.folders if path.is_relative_to(folder.root))
        what = f"{folder.name_of(path)} appeared while a command ran, and could run a program outside the sandbox."
        new = Path(f"{path}{_SUFFIX}")
        while os.path.lexists(new):
            new = Path(f"{new}{_SUFFIX}")
        try:
            _rename_in(folder, path, new.name)
        except OSError as error:
            return f"{what} It cannot be renamed ({error.strerror}), so check it before you use Git or Codex there."
        return f"{what} It is now {folder.name_of(new)}; the user can rename it back."


def _rename_in(folder: Folder, path: Path, name: str) -> None:
    with folder.opened(path.parent.relative_to(folder.root)) as parent:
        if not os.access(path.parent, os.W_OK):
            os.chmod(parent, os.stat(parent).st_mode | stat.S_IWUSR)
        os.rename(path.name, name, src_dir_fd=parent, dst_dir_fd=parent)


def _leads_astray(pointer: Path, roots: Sequence[Path], git_folders: Sequence[Path]) -> bool:
    """Whether a `.git` file names a folder that commands can write, or has a link on the way that they can change."""
    if not first_line(pointer).startswith("gitdir"):
        return False
    behind = Path(os.path.normpath(pointer.parent / _only_line(pointer).removeprefix("gitdir: ")))
    if behind != git_folder_behind(pointer):
        return True
    is_writable = any(map(behind.is_relative_to, (*roots, enclosures_folder())))
    return is_writable and not any(map(behind.is_relative_to, git_folders))


def _active_in(git_folder: Path) -> list[Path]:
    """The parts of a `.git` folder that make Git run a program, or look elsewhere for its settings."""
    active = []
    unreadable: list[OSError] = []
    for location, folders, files in os.walk(git_folder, topdown=False, onerror=unreadable.append):
        names = [*folders, *files]
        is_top = not {"objects", "commondir"}.isdisjoint(map(str.casefold, names))  # also a submodule's or a worktree's
        paths = [Path(location, name) for name in names]
        active += [path for path in paths if path.is_symlink() or (is_top and _is_active(path))]
    return [git_folder] if unreadable else active


def _is_active(path: Path) -> bool:
    name = path.name.casefold()
    if name == "hooks":
        return any(not hook.endswith(".sample") for hook in names_in(path))
    if name == "commondir":
        return path.parent.parent.name != "worktrees" or _only_line(path) != "../.."
    return name == "rebase-merge" or (name in ("config", "config.worktree") and not _is_plain(path))


def _only_line(path: Path) -> str:
    """Empty unless the file holds just that line: Git takes any more of it as part of the path."""
    line = first_line(path)
    content = os.fsencode(f"{line}\n")
    return line if line and path.stat().st_size == len(content) and path.read_bytes() == content else ""


def _is_plain(config: Path) -> bool:
    command = ["git", "config", "--file", str(config), "--no-includes", "--list", "--name-only", "-z"]
    with suppress(OSError):
        result = run_process(command, cwd="/", env={"PATH": search_path()}, timeout=_GIT_SECONDS)
        is_whole = not result.returncode and not result.stdout_truncated
        return is_whole and all(map(_PLAIN_SETTING.fullmatch, result.stdout.split(b"\0")[:-1]))
    return False


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.lstat()
        return status.st_dev, status.st_ino
    return None
