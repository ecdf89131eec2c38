"""Folders of random files, random changes to them, and their exact state."""

import os
import random
import shutil
import stat
import time
from pathlib import Path

NAMES = ["a", "b.txt", "c.py", "d d", "é.md", "-x", 'q"\n', "tab\t", "sub", "deep", os.fsdecode(b"\xff")]
MOUNT_POINTS = (".git", ".codex", ".fabrica.toml", ".husky")  # a sandbox that is killed leaves these folders behind
CONTENTS = [b"", b"one\n", b"crlf\r\nline\r\n", b"no end", b"\0\xff\x01", b"\xef\xbb\xbfbom\n", b"$Id$\n"]


def state(root):
    """Each path with its type, permissions and bytes."""
    found = {}
    for path in _paths(root):
        mode = path.lstat().st_mode
        content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
        found[str(path.relative_to(root))] = (oct(mode), content)
    return found


def change_things(seed):
    """A few changes in the working folder, slowly enough to be interrupted."""
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 6)):
        change_something(Path.cwd(), rng)
        time.sleep(0.005)


def change_something(root, rng):
    """One edit, creation, move, deletion, change of mode or change of type."""
    paths = sorted(path for path in _paths(root) if path.name not in (".gitignore", "changer.py"))
    folders = [Path(root), *(path for path in paths if path.is_dir() and not path.is_symlink())]
    new = rng.choice(folders) / rng.choice(NAMES)
    old = rng.choice(paths) if paths else None
    action = rng.choice(["write"] * 5 + ["folder"] * 2 + ["edit"] * 3 + ["link", "move", "delete", "mode", "mode"])
    if action in ("write", "folder", "link"):
        _remove(new)
    if action == "write":
        new.write_bytes(rng.choice(CONTENTS) + rng.randbytes(rng.choice([0, 3, 5000])))
    elif action == "folder":
        new.mkdir()
    elif action == "link":
        new.symlink_to(rng.choice([*NAMES, ".."]))
    elif old is None:
        return
    elif action == "move" and not os.path.lexists(new) and old not in new.parents:
        old.rename(new)
    elif action == "delete":
        _remove(old)
    elif action == "mode" and not old.is_symlink():
        old.chmod(rng.choice([0o700, 0o750, 0o755] if old.is_dir() else [0o600, 0o640, 0o644, 0o755]))
    elif action == "edit" and stat.S_ISREG(old.lstat().st_mode):  # the size and the date stay the same
        status = old.stat()
        old.write_bytes(rng.randbytes(status.st_size))
        os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))


def _paths(root):
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in MOUNT_POINTS]
        yield from (Path(folder, name) for name in (*folders, *files))


def _remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
