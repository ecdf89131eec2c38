"""A private Git directory that keeps the contents of files, and compares them.

Contents are written as loose objects by this module and not by `git add`, so no filter, hook, attribute or line-end
setting of any repository can touch them. Git runs only to make a diff, and never sees the workspace.
"""

import errno
import hashlib
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from fabrica.core.errors import FabricaError
from fabrica.system.files import write_atomic
from fabrica.system.process import run_process, search_path

Tree = Mapping[str, tuple[int, str]]  # path -> mode and blob
Source = bytes | str | Path  # a content, or the file or link that holds it
MAX_DIFF_BYTES = 4 * 2**20
_GIT_SECONDS = 60
_PIECE_BYTES = 2**20


class UndoError(FabricaError):
    code = "undo_failed"


def blob_id(source: Source) -> str | None:
    """Git's id for a content. None if the file cannot be read."""
    digest = hashlib.sha1(usedforsecurity=False)
    try:
        for piece in _as_object(source):
            digest.update(piece)
    except OSError:
        return None
    return digest.hexdigest()


class Contents:
    """Contents of any size, by their id. Whoever adds or removes one holds a lock that keeps other writers out."""

    def __init__(self, git_dir: Path) -> None:
        self.git_dir = git_dir

    def create(self) -> None:
        if (self.git_dir / "HEAD").exists():
            return
        for folder in (self.git_dir.parents[1], self.git_dir.parent, self.git_dir):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("objects", "refs"):
            (self.git_dir / name).mkdir(exist_ok=True)
        write_atomic(self.git_dir / "HEAD", b"ref: refs/heads/main\n")

    def add(self, source: Source) -> str | None:
        """Keep a content, and return its id. None if the file cannot be read."""
        blob = blob_id(source)
        if blob is None or os.path.exists(self._path(blob)):
            return blob
        return self._write(source)

    def add_only_copy(self, source: Source) -> str | None:
        """Keep a content whose file is about to be replaced. The copy is checked, and outlasts a power cut."""
        blob = self.add(source)
        if blob and not self._is_intact(blob):
            blob = self._write(source)
        if blob:
            with open(self._path(blob), "rb") as file:
                os.fsync(file)
        return blob

    def take(self, blob: str, source: "Contents") -> None:
        """Hold a blob of `source` too, by a hard link where the file system has them."""
        path = self._path(blob)
        original = source._path(blob)
        if not os.path.exists(original) or (os.path.exists(path) and os.path.samefile(path, original)):
            return
        unfinished = self._unfinished()
        try:
            os.link(original, unfinished)
        except OSError:
            shutil.copy(original, unfinished)
        self._put(unfinished, blob)

    def remove_all_but(self, blobs: Collection[str]) -> None:
        for path in self.git_dir.glob("objects/??/*"):
            if path.parent.name + path.name not in blobs:
                path.unlink()

    def read(self, blob: str) -> Iterator[bytes]:
        """The content, piece by piece. Damage is found, and raised, only after the last piece."""
        digest = hashlib.sha1(usedforsecurity=False)
        decompressor = zlib.decompressobj()
        with suppress(OSError, zlib.error), open(self._path(blob), "rb") as file:
            is_first = True
            while compressed := file.read(2**15):  # it may grow a thousandfold
                piece = decompressor.decompress(compressed)
                digest.update(piece)
                yield piece.partition(b"\0")[2] if is_first else piece
                is_first = False
        if digest.hexdigest() != blob:
            raise UndoError("its snapshot is missing or damaged")

    def diff(self, before: Tree, after: Tree, *options: str) -> bytes:
        """What `git diff-tree` prints with `options`. Moved files are recognised."""
        return self._git("diff-tree", "-r", "-M", *options, self._write_tree(before), self._write_tree(after))

    def _write_tree(self, tree: Tree) -> str:
        lines = [f"{mode:o} {blob}\t{path}\0" for path, (mode, blob) in tree.items()]
        with tempfile.TemporaryDirectory(dir=self.git_dir) as scratch:
            index = f"{scratch}/index"
            self._git("update-index", "-z", "--index-info", index=index, stdin=os.fsencode("".join(lines)))
            return self._git("write-tree", index=index).decode().strip()

    def _git(self, *arguments: str, index: str = "no-index", stdin: bytes = b"") -> bytes:
        # With no HOME and no system file, Git reads no settings but these.
        environment = {
            "PATH": search_path(),
            "GIT_DIR": str(self.git_dir),
            "GIT_INDEX_FILE": index,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        command = ["git", "-c", "core.quotePath=false", "-c", "core.bigFileThreshold=8m", *arguments]
        try:
            result = run_process(
                command,
                cwd=self.git_dir,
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

    def _is_intact(self, blob: str) -> bool:
        try:
            for _ in self.read(blob):
                pass
        except UndoError:
            return False
        return True

    def _write(self, source: Source) -> str:
        """The id is worked out again, since the file may have changed after it was first read."""
        digest = hashlib.sha1(usedforsecurity=False)
        compressor = zlib.compressobj(1)
        unfinished = self._unfinished()
        with open(os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400), "wb") as file:
            for piece in _as_object(source):
                digest.update(piece)
                file.write(compressor.compress(piece))
            file.write(compressor.flush())
        self._put(unfinished, digest.hexdigest())
        return digest.hexdigest()

    def _unfinished(self) -> str:
        path = f"{self.git_dir}/objects/tmp_obj"
        with suppress(FileNotFoundError):
            os.unlink(path)
        return path

    def _put(self, unfinished: str, blob: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(f"{self.git_dir}/objects/{blob[:2]}")
        os.replace(unfinished, self._path(blob))

    def _path(self, blob: str) -> str:
        return f"{self.git_dir}/objects/{blob[:2]}/{blob[2:]}"


def _as_object(source: Source) -> Iterator[bytes]:
    """A content behind Git's header, in pieces. A link's content is its target."""
    if not isinstance(source, bytes) and os.path.islink(source):
        source = os.fsencode(os.readlink(source))
    if isinstance(source, bytes):
        yield b"blob %d\0%s" % (len(source), source)
        return
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "It is not a file")
        yield b"blob %d\0" % status.st_size
        left = status.st_size
        while left and (piece := file.read(min(left, _PIECE_BYTES))):
            left -= len(piece)
            yield piece
