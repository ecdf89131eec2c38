"""A private Git directory that keeps the contents of files, and compares them.

Contents are written as loose objects by this module and not by `git add`, so no filter, hook, attribute or line-end
setting of any repository can touch them. Git runs only to make a diff, and never sees the workspace.
"""

import hashlib
import os
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from fabrica.core.errors import FabricaError
from fabrica.system.files import write_atomic
from fabrica.system.process import run_process

Tree = Mapping[str, tuple[int, str]]  # path -> mode and blob
MAX_DIFF_BYTES = 4 * 2**20
_GIT_SECONDS = 60


class UndoError(FabricaError):
    code = "undo_failed"


def blob_id(data: bytes) -> str:
    return hashlib.sha1(_as_object(data), usedforsecurity=False).hexdigest()


class Contents:
    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._folders: set[str] = set()  # of objects, known to exist

    def create(self) -> None:
        if (self._git_dir / "HEAD").exists():
            return
        self._git_dir.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._git_dir.mkdir(mode=0o700, exist_ok=True)
        for name in ("objects", "refs"):
            (self._git_dir / name).mkdir(exist_ok=True)
        write_atomic(self._git_dir / "HEAD", b"ref: refs/heads/main\n")

    def add(self, data: bytes) -> str:
        """Keep `data`, and return the id of its blob."""
        blob = blob_id(data)
        path = self._path(blob)
        if not os.path.exists(path):
            self._make_folder(blob)
            with open(unfinished := f"{self._git_dir}/objects/tmp_obj", "wb") as file:
                file.write(zlib.compress(_as_object(data), 1))
            os.replace(unfinished, path)
        return blob

    def share(self, blob: str, source: "Contents") -> bool:
        """Take a blob from `source` by a hard link, which costs no space. Returns whether that was possible."""
        path = self._path(blob)
        try:
            self._make_folder(blob)
            os.link(source._path(blob), path)
        except OSError:
            return os.path.exists(path)
        return True

    def read(self, blob: str) -> bytes:
        try:
            data = zlib.decompress(Path(self._path(blob)).read_bytes()).partition(b"\0")[2]
        except (OSError, zlib.error):
            data = None
        if data is None or blob_id(data) != blob:
            raise UndoError("its snapshot is missing or damaged")
        return data

    def diff(self, before: Tree, after: Tree, *options: str) -> bytes:
        """What `git diff-tree` prints with `options`. Moved files are recognised."""
        return self._git("diff-tree", "-r", "-M", *options, self._write_tree(before), self._write_tree(after))

    def _write_tree(self, tree: Tree) -> str:
        lines = [f"{mode:o} {blob}\t{path}\0" for path, (mode, blob) in tree.items()]
        with tempfile.TemporaryDirectory(dir=self._git_dir) as scratch:
            index = f"{scratch}/index"
            self._git("update-index", "-z", "--index-info", index=index, stdin=os.fsencode("".join(lines)))
            return self._git("write-tree", index=index).decode().strip()

    def _git(self, *arguments: str, index: str = "no-index", stdin: bytes = b"") -> bytes:
        # With no HOME and no system file, Git reads no settings but these.
        environment = {
            "PATH": os.pathsep.join(filter(os.path.isabs, os.get_exec_path())),
            "GIT_DIR": str(self._git_dir),
            "GIT_INDEX_FILE": index,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        command = ["git", "-c", "core.quotePath=false", *arguments]
        try:
            result = run_process(
                command,
                cwd=self._git_dir,
                env=environment,
                stdin=stdin,
                timeout=_GIT_SECONDS,
                max_output=MAX_DIFF_BYTES,
            )
        except OSError as error:
            raise UndoError(f"A diff needs git: {error.strerror}. Install it.", code="git_unavailable") from None
        if result.returncode:
            cause = result.stderr.decode(errors="replace").strip() or "it was stopped"
            raise UndoError(f"Git cannot compare the snapshots: {cause}.", code="git_failed")
        return result.stdout

    def _make_folder(self, blob: str) -> None:
        if blob[:2] not in self._folders:
            os.makedirs(f"{self._git_dir}/objects/{blob[:2]}", exist_ok=True)
            self._folders.add(blob[:2])

    def _path(self, blob: str) -> str:
        return f"{self._git_dir}/objects/{blob[:2]}/{blob[2:]}"


def _as_object(data: bytes) -> bytes:
    return b"blob %d\0%s" % (len(data), data)
