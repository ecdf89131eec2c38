"""What Git needs in the sandbox: its folders, also when they are outside the workspace, and an index that fits."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabrica.system.paths import is_repository, project_top, resolved
from fabrica.system.process import run_process, search_path
from fabrica.system.sandbox.bubblewrap import Sandbox, sandbox_problem
from fabrica.system.sandbox.enclosure import SandboxError
from fabrica.system.sandbox.places import installation
from fabrica.system.withheld import blob_ids
from fabrica.tools.files.confinement import GIT, first_line, git_folder_behind

_MAX_OUTPUT_BYTES = 2**28
_MAX_FIXTURE_BYTES = 2**22
_SECONDS = 60
_QUIET = ("-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null")
_PRINT_INDEX_SKIPPING = """
copy=$(mktemp) && cp -p "$1" "$copy" && cd "$2" && shift 2 &&
GIT_INDEX_FILE="$copy" "$@" update-index --no-split-index --skip-worktree -z --stdin && cat "$copy"
"""


@dataclass(frozen=True)
class Repository:
    top: Path  # of its work tree

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        top = project_top(folder)
        return cls(top) if is_repository(top) else None

    @property
    def git_folder(self) -> Path:
        return git_folder_behind(self.top / GIT) or self.top / GIT

    def needs(self, folder: Path) -> list[Path]:
        """What Git must be able to read to work in `folder`."""
        above = [each for each in folder.parents if each.is_relative_to(self.top)]
        rules = [each / name for each in above for name in (".gitignore", ".gitattributes")]
        found = [path for path in (self.top / GIT, *rules) if path.exists() and not path.is_symlink()]
        return found + self._storage()

    def _storage(self) -> list[Path]:
        """The folder behind a `.git` file. Anyone can write such a file, so the other side must bear it out."""
        behind = git_folder_behind(self.top / GIT)
        if not behind or not behind.is_dir():
            return []
        points_back = Path(os.path.realpath(behind / first_line(behind / "gitdir"))) == self.top / GIT
        if points_back and behind.parent.name == "worktrees":
            return [behind.parent.parent]
        outer = Repository.around(self.top.parent)
        return [behind] if outer and behind.is_relative_to(outer.git_folder / "modules") else []

    def read(self, *arguments: str, stdin: bytes = b"", seconds: float = _SECONDS) -> bytes:
        """The output of a Git command that only reads, as far as it got.

        An earlier command may have made this repository and its configuration, so Git runs in a sandbox of its own.
        """
        git = shutil.which("git", path=search_path())
        if not git:
            return b""
        command = [git, *_QUIET, "-C", str(self.top), *arguments]
        env = {"PATH": search_path(), "GIT_ALLOW_PROTOCOL": "none"}
        options: dict[str, Any] = {"stdin": stdin, "timeout": seconds, "max_output": _MAX_OUTPUT_BYTES}
        if sandbox_problem():
            return run_process(command, env=env, **options).stdout
        readable = [self.top / GIT, *self._storage(), *installation(Path(git))]
        with tempfile.TemporaryDirectory(prefix="fabrica-") as empty, suppress(SandboxError):
            return Sandbox(Path(empty), readable, env=env, private=()).run(command, **options).stdout
        return b""

    def committed(self, files: Sequence[str]) -> dict[str, str]:
        """Those of `files` that hold just what they do in HEAD, each with the id of that content.

        The content is compared, and not what the index says of it: an earlier command may have written that index.
        """
        top = os.path.join(self.top, "")
        inside = [path for path in files if path.startswith(top) and "\n" not in path]
        if not inside:
            return {}
        names = "".join(f"HEAD:{path.removeprefix(top)}\n" for path in inside)
        answers = os.fsdecode(self.read("cat-file", "--batch-check=%(objectname)", stdin=os.fsencode(names)))
        ids = zip(inside, answers.split("\n"), strict=False)
        return {path: found for path, found in ids if " " not in found and found in content_ids(path)}

    def index_for(self, sandbox: Sandbox, visible: Sequence[Path]) -> bytes | None:
        """A copy of the index in which Git skips what the sandbox does not show, if it lists any such file.

        Else `git diff` would fail on a hidden file, and print the files of a hidden folder in full, as deleted.
        """
        skipped = self._tracked_out_of_sight([*sandbox.hide, *sandbox.stand_ins], visible)
        if not skipped:
            return None
        command = ["/bin/sh", "-c", _PRINT_INDEX_SKIPPING, "sh", str(self.git_folder / "index"), str(self.top)]
        result = sandbox.run([*command, "git", *_QUIET], stdin=skipped, timeout=_SECONDS, max_output=_MAX_OUTPUT_BYTES)
        return None if result.returncode or result.stdout_truncated else result.stdout

    def _tracked_out_of_sight(self, hidden: Sequence[str | Path], visible: Sequence[Path]) -> bytes:
        top = os.path.join(self.top, "")
        closed = {path for path in resolved(hidden) if path.startswith(top)}
        shown = tuple(os.path.join(folder, "") for folder in visible)
        if not closed and top.startswith(shown):
            return b""
        folders = tuple(f"{path}/" for path in closed if os.path.isdir(path))
        paths = (top + name for name in os.fsdecode(self.read("ls-files", "-z")).split("\0")[:-1])
        skipped = (path for path in paths if path in closed or path.startswith(folders) or not path.startswith(shown))
        return os.fsencode("".join(f"{path.removeprefix(top)}\0" for path in skipped))


def content_ids(path: str) -> set[str]:
    """The ids that Git may know this file's content by: it has two hashes, and it may have converted the line ends."""
    with suppress(OSError):
        if os.path.isfile(path) and not os.path.islink(path) and os.path.getsize(path) <= _MAX_FIXTURE_BYTES:
            content = Path(path).read_bytes()
            return {*blob_ids(content), *blob_ids(content.replace(b"\r\n", b"\n"))}
    return set()
