"""The file system as a sandbox will see it, and the mounts that make it so.

Paths are resolved, and are plain text: there may be thousands, and `pathlib` would cost more than the mounts do.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal

from fabrica.system import paths
from fabrica.system.sandbox import janitor, mounter
from fabrica.system.sandbox.enclosure import Enclosure

# "layer": the real folder, but writes stay in the enclosure. "blank": an empty folder of the sandbox's own.
Access = Literal["read", "write", "hidden", "layer", "blank"]
TMP = "/tmp"
_OWN = ("/proc", "/dev")  # the sandbox has its own, and its own devices, whatever is granted
_MAX_LINKS = 40


class View:
    """Paths, each with the access to everything below it. `cleanup` must last as long as the command runs."""

    def __init__(self, enclosure: Enclosure | None, cleanup: ExitStack) -> None:
        self.rules: dict[str, Access] = {}
        self.sources: dict[str, str] = {}  # a folder, and the one to show in its place
        self.links: dict[str, str] = {}
        self.files: dict[str, bytes] = {}  # read-only files with this content
        self._enclosure = enclosure
        self._cleanup = cleanup

    def access(self, path: str) -> Access:
        return self.rules.get(self._ruling(path), "hidden")

    def _ruling(self, path: str) -> str:
        while path not in self.rules and path != "/":
            path = _parent(path)
        return path

    def close(self, closed: Sequence[str], access: Literal["read", "hidden"]) -> None:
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
                guarded = self._mount_point(path)
                self.rules[guarded] = access if guarded == path else "read"
                self._pin_above(guarded)
            elif present in ("read", "layer") and access == "hidden" and os.path.exists(path):
                self.rules[path] = access

    def _pin_above(self, path: str) -> None:
        """A mount cannot be renamed, so the path cannot be moved out of the way."""
        while (path := _parent(path)) not in self.rules and self.access(path) == "write":
            self.rules[path] = "write"

    def lead_to(self, targets: Iterable[str], access: Literal["hidden", "blank"]) -> None:
        """Give this access to the folders between a blank one and each of `targets`.

        Being mounts, they cannot be swapped for links. Hidden ones do not take a write and then lose it.
        """
        for target in sorted(targets):
            parent = _parent(target)
            while self.access(parent) == "blank" and parent not in self.rules:
                top = self._ruling(parent)
                name = parent.removeprefix(top).split("/")[1]
                self.rules[f"{top}/{name}"] = access

    def add_links(self, named: Iterable[Path]) -> None:
        """Let each of `named` be reached as it is spelled."""
        links = {link: target for path in named for link, target in links_to(path)}
        self.lead_to(links, "blank")
        for link, target in links.items():
            if stored := self._stored(link):
                with suppress(FileExistsError):
                    os.symlink(target, stored)
            elif self.access(link) in ("hidden", "blank"):
                self.links[link] = target

    def add_files(self, files: Mapping[str, bytes]) -> None:
        """Show these contents. In a blank folder it is a copy that the commands may change."""
        self.lead_to(files, "blank")
        for path, content in files.items():
            if stored := self._stored(path):
                with suppress(FileExistsError), open(stored, "xb") as file:
                    file.write(content)
            elif os.path.isfile(path):  # else the mount would create it
                real = path if self.access(path) == "hidden" else os.path.realpath(path)
                self.files[real] = content
                self._pin_above(real)

    def _stored(self, path: str) -> str | None:
        """Where the enclosure keeps a path that is directly in a blank folder."""
        folder, name = os.path.split(path)
        if self._enclosure and self.rules.get(folder) == "blank":
            return os.path.join(self._enclosure.storage("blank", folder), name)
        return None

    def arguments(self, proc: Sequence[str]) -> list[str]:
        """Bubblewrap's options, apart from `files` and `seal`. `proc` are those that mount /proc."""
        rules = {path: each for path, each in self.rules.items() if not (path in _OWN or Path(path).is_char_device())}
        arguments = self._mount("/") if "/" in rules else []
        arguments += [*proc, "--dev", "/dev"]
        for path in sorted(rules.keys() - {"/"}):
            if (stored := self._stored(path)) and os.path.islink(stored):
                os.unlink(stored)  # an earlier command left it, and the mount would follow it
            arguments += self._mount(path)
        for link, target in self.links.items():
            arguments += ["--symlink", target, link]
        return arguments

    def seal(self) -> list[str]:
        """The last options, which make the empty folders read-only."""
        sealed = [path for path, access in self.rules.items() if access == "hidden" and os.path.isdir(path)]
        if "/" not in self.rules:
            sealed.append("/")
        return [word for path in sealed for word in ("--remount-ro", path)]

    def _mount(self, path: str) -> list[str]:
        access = self.rules[path]
        if access in ("read", "write"):
            return ["--bind" if access == "write" else "--ro-bind", self.sources.get(path, path), path]
        if self._enclosure and access == "layer":
            return ["--bind", f"{self._enclosure.storage('layer', path)}/{mounter.MERGED}", path]
        if self._enclosure and access == "blank":
            return ["--bind", self._enclosure.storage("blank", path), path]
        if access == "blank" or os.path.isdir(path):
            return ["--tmpfs", path]
        return ["--ro-bind", os.devnull, path]

    def steps_to_hide(self, hidden: Sequence[str]) -> list[bytes]:
        """The steps with which `mounter` hides these paths once bubblewrap has built the rest."""
        before = dict(self.rules)
        self.close(hidden, "hidden")
        steps = []
        for path, access in sorted(self.rules.items() - before.items()):
            if access != "hidden":
                steps.append(f"p{path}")
            else:
                steps.append(f"d{path}" if os.path.isdir(path) else f"f{path}")
        return list(map(os.fsencode, steps))

    def _mount_point(self, wanted: str) -> str:
        """`wanted`, or what stands in the way of creating it: if need be a folder, which its last user removes."""
        if os.path.isfile(wanted):
            return wanted
        path = Path(wanted)
        while not os.path.isdir(path.parent) or paths.is_placeholder(path.parent):
            path = path.parent
        while not os.path.lexists(path) or paths.is_placeholder(path):
            if self._enclosure:
                self._enclosure.note_placeholder(str(path))
            try:
                with suppress(FileExistsError):
                    os.mkdir(path, paths.PLACEHOLDER_MODE)
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                return self._mount_point(str(path))  # another sandbox has just removed it
            except OSError:
                return str(path.parent)  # we may not write there, so neither may the command
            self._cleanup.callback(janitor.release, str(path), descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.fstat(descriptor).st_nlink:
                break
        return str(path)


def _parent(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def links_to(path: Path) -> Iterator[tuple[str, str]]:
    """Each link on the way to `path`, with its target."""
    here = Path("/")
    ahead = list(Path(os.path.expanduser(path)).absolute().parts)
    followed = 0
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
