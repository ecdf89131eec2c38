"""Tidies up after an enclosure whose owner is gone, however it ended.

This file is run as a script, with nothing but the standard library: `janitor.py NOTES`. That folder has a link to each
placeholder, and a file named after each process group that was still running.
"""

import fcntl
import os
import signal
import stat
import sys
import time
from contextlib import suppress

_DYING_SECONDS = 0.2  # a placeholder must outlast the command that it holds back


def release(placeholder: str, descriptor: int) -> None:
    """Remove a placeholder unless another sandbox has locked it, and close its descriptor."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        if status.st_nlink and status.st_mode & stat.S_ISVTX:
            os.rmdir(placeholder)
    os.close(descriptor)


def _main(notes: str) -> None:
    placeholders = []
    for note in os.scandir(notes):
        with suppress(OSError):
            if not note.is_symlink():
                os.killpg(int(note.name), signal.SIGKILL)
            elif note.is_dir():
                placeholders.append(os.readlink(note))
    if placeholders:
        time.sleep(_DYING_SECONDS)
    for placeholder in placeholders:
        with suppress(OSError):
            release(placeholder, os.open(placeholder, os.O_RDONLY | os.O_DIRECTORY))


if __name__ == "__main__":
    _main(sys.argv[1])
