"""The file system as a sandbox will see it, and the mounts that make it so.

Paths are resolved, and are plain text: there may be thousands, and `pathlib` would cost more than the mounts do.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from fabrica.system import paths

Access = Literal["read", "write", "hidden"]
_OWN = ("/proc", "/dev")  # the sandbox has its own, and its own devices, whatever is granted
_TMP = "/tmp"
_MAX_LINKS = 40


class View:
    """Paths, each with the access to everything below it."""

    def __init__(self) -> None:
        self.rules: dict[str, Access] = {}

    def access(self, path: str) -> Access:
        while path not in self.rules:
            if path == "/":
                return "hidden"
            path = _parent(path)
        return self.rules[path]

    def close(self, closed: Sequence[str], access: Literal["read", "hidden"], cleanup: ExitStack) -> None:
        """Lower the access to these paths and to everything below them."""
        folders = tuple(os.path.join(path, "") for path in closed if os.path.isdir(path))
        for inner in [path for path in self.rules if path.startswith(folders)]:
            if access == "hidden":
                del self.rules[inner]
            elif self.rules[inner] == "write":
                self.rules[inner] = "read"
        for path in sorted(closed):
            present = self.access(path)
            if present == "write":
                guarded = _mount_point(path, cleanup)
                self.rules[guarded] = access if guarded == path else "read"
                self._pin_above(guarded)
            elif present == "read" and os.path.exists(path):
                self.rules[path] = access

    def _pin_above(self, path: str) -> None:
        """A mount cannot be renamed, so the path cannot be moved out of the way."""
        while (path := _parent(path)) not in self.rules and self.access(path) == "write":
            self.rules[path] = "write"

    def arguments(self, named: Sequence[Path]) -> list[str]:
        """Bubblewrap's options. Each of `named` can be reached as it is spelled, through its links."""
        rules = {path: each for path, each in self.rules.items() if not (path in _OWN or Path(path).is_char_device())}
        links = {link: target for path in named for link, target in _links(path) if self.access(link) == "hidden"}
        arguments = _mount("/", rules.pop("/")) if "/" in rules else []
        arguments += ["--proc", "/proc", "--dev", "/dev"]
        if _TMP not in rules:
            arguments += ["--tmpfs", _TMP]
            # The folders that lead to a mount must not look like the real ones, take a write, and then lose it.
            for path in [each for each in rules if _parent(each).startswith(f"{_TMP}/")]:
                rules.setdefault("/".join(path.split("/")[:3]), "hidden")
        for path in sorted(rules):
            arguments += _mount(path, rules[path])
        for link, target in links.items():
            arguments += ["--symlink", target, link]
        sealed = [path for path, access in rules.items() if access == "hidden" and os.path.isdir(path)]
        for path in sealed if "/" in self.rules else [*sealed, "/"]:
            arguments += ["--remount-ro", path]
        return arguments

    def steps_to_hide(self, hidden: Sequence[str], cleanup: ExitStack) -> bytes:
        """The plan for `mounter`, which hides these paths once bubblewrap has built the rest."""
        before = dict(self.rules)
        self.close(hidden, "hidden", cleanup)
        steps = []
        for path, access in sorted(self.rules.items() - before.items()):
            if access != "hidden":
                steps.append(f"p{path}")
            else:
                steps.append(f"d{path}" if os.path.isdir(path) else f"f{path}")
        return os.fsencode("\0".join(steps))


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def _mount(path: str, access: Access) -> list[str]:
    if access == "hidden":
        return ["--tmpfs", path] if os.path.isdir(path) else ["--ro-bind", os.devnull, path]
    return ["--bind" if access == "write" else "--ro-bind", path, path]


def _links(path: Path) -> Iterator[tuple[str, str]]:
    """Each link on the way to `path`, with its target."""
    here, ahead, followed = Path("/"), list(Path(os.path.expanduser(path)).absolute().parts), 0
    while ahead and followed < _MAX_LINKS:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        if os.path.islink(step):
            target = os.readlink(step)
            if not any(step.is_relative_to(own) for own in _OWN):
                yield str(step), target
            ahead[:0] = Path(target).parts
            followed += 1
        else:
            here = step


def _mount_point(wanted: str, cleanup: ExitStack) -> str:
    """`wanted`, or what stands in the way of creating it: if need be an empty folder, which its last user removes."""
    if os.path.isfile(wanted):
        return wanted
    path = Path(wanted)
    while not os.path.isdir(path.parent) or paths.is_placeholder(path.parent):
        path = path.parent
    while not os.path.lexists(path) or paths.is_placeholder(path):
        try:
            with suppress(FileExistsError):
                os.mkdir(path, paths.PLACEHOLDER_MODE)
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return _mount_point(str(path), cleanup)  # another sandbox has just removed it
        except OSError:
            return str(path.parent)  # we may not write there, so neither may the command
        cleanup.callback(_release, path, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:
            break
    return str(path)


def _release(placeholder: Path, descriptor: int) -> None:
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(descriptor).st_nlink:
            placeholder.rmdir()
    os.close(descriptor)
