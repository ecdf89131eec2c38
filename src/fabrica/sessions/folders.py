"""The files that sessions keep beside the store: copying, measuring and removing them."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path


def copy_folder(source: Path, target: Path) -> None:
    """A read-only file never changes, so the copy gets a hard link to it, which takes no space."""

    def copy(file: str, new_file: str) -> None:
        if not os.stat(file).st_mode & stat.S_IWUSR:
            with suppress(OSError):  # not every file system can
                os.link(file, new_file)
                return
        shutil.copy2(file, new_file)

    shutil.rmtree(target, ignore_errors=True)  # left by a copy that was killed
    if source.exists():
        shutil.copytree(source, target, copy_function=copy)


def remove_folder(folder: Path, shared: Path) -> None:
    """Remove a session's folder, and what it was the last to use of the shared one."""
    if not folder.exists():
        return
    names = os.listdir(folder)
    shutil.rmtree(folder)
    for name in names:
        if list(shared.parent.glob(f"*/{name}")) == [shared / name]:
            shutil.rmtree(shared / name)


def size_of(folder: Path, *, with_linked: bool = True) -> int:
    """The bytes that it takes on disk. A file with several names counts once, or without `with_linked` not at all."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # a run may just have removed it
                status = os.lstat(os.path.join(parent, name))
                if with_linked or status.st_nlink == 1:
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
