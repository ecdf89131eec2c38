"""Reading files as people save them, and writing them all or nothing."""

from __future__ import annotations

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from fabrica.core.errors import InputError

if TYPE_CHECKING:  # the router's hook reads files too, and pathlib is slow to import
    from pathlib import Path

# UTF-32 comes first: its little-endian mark begins like UTF-16's.
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def encoding_of(head: bytes) -> str:
    """The codec that a file's first bytes call for. It drops the byte order mark."""
    return next((name for marks, name in _BYTE_ORDER_MARKS if head.startswith(marks)), "utf-8-sig")


def decode_text(data: bytes, name: str) -> str:
    """Text with no byte order mark and `\\n` line ends. `name` is what an error calls the input."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{name} is binary, not text. Give a UTF-8 text file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def text_of(data: bytes) -> str | None:
    """As `decode_text`, but bytes that are not UTF-8 are replaced. None if the file is binary."""
    encoding = encoding_of(data)
    if encoding == "utf-8-sig" and b"\0" in data:
        return None
    return data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str | os.PathLike[str], *, max_bytes: int, name: str | None = None) -> bytes:
    name = name or os.fspath(path)
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None
    if len(data) > max_bytes:
        raise InputError(f"{name} is over the limit of {max_bytes:,} bytes. Give a smaller file.")
    return data


def read_text(path: str | os.PathLike[str], *, max_bytes: int, name: str | None = None) -> str:
    return decode_text(read_bytes(path, max_bytes=max_bytes, name=name), name or os.fspath(path))


@contextmanager
def replacing(path: Path, *, mode: int | None = None, temporary: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends well. It keeps the owner, and by default the mode.

    On Linux it has no name until it is whole, so a kill leaves nothing behind. Elsewhere it is `temporary`, which a
    caller that holds a lock may choose, in order to sweep it up later.
    """
    before = path.stat() if path.exists() else None
    if before and mode is None:
        mode = stat.S_IMODE(before.st_mode)
    temporary = temporary or path.with_name(f".fabrica-{os.urandom(6).hex()}.tmp")
    permissions = 0o666 if mode is None else 0o600
    nameless = _open_nameless(path.parent, permissions)
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions) if nameless is None else nameless
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            if before:
                keep_owner(descriptor, before)
            if mode is not None:
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
            if nameless is not None:  # any `src_dir_fd` makes Python follow the link in /proc
                os.link(f"/proc/self/fd/{descriptor}", temporary, src_dir_fd=descriptor)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def opened_folder(folder: Path) -> Iterator[int]:
    """A folder's descriptor, to lock or to sync it. Closing it frees the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def keep_owner(file: Path | int, like: os.stat_result) -> None:
    """Under sudo or in a container, a user's file would become root's, and a shared one would lose its group."""
    if (like.st_uid, like.st_gid) != (os.geteuid(), os.getegid()):
        for user in (-1, like.st_uid):  # a member may set the group, but only root the owner
            with suppress(OSError):
                os.chown(file, user, like.st_gid, follow_symlinks=isinstance(file, int))


def _open_nameless(folder: Path, permissions: int) -> int | None:
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # not every file system can
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, permissions)
    return None


def write_atomic(path: Path, data: bytes, *, mode: int | None = None) -> None:
    with replacing(path, mode=mode) as file:
        file.write(data)
