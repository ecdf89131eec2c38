"""What of this machine a project's commands need: the toolchains in the table, and whatever is on PATH."""

import glob
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from fabrica.system.paths import homes, names_in
from fabrica.system.process import path_folders
from fabrica.system.sandbox import toolchains
from fabrica.system.sandbox.bubblewrap import SYSTEM
from fabrica.system.sandbox.redaction import public_value, without_secrets
from fabrica.system.sandbox.toolchains import TOOLCHAINS
from fabrica.system.sandbox.view import links_to
from fabrica.system.secret_paths import is_secret_file
from fabrica.system.settings import Settings

_VARIABLE = re.compile(r"\$(\w+)")
_DEFAULTS = {name: default for each in TOOLCHAINS.values() for name, default in each.locations.items()}
_PATH_VARIABLES = {*_DEFAULTS, *_VARIABLE.findall(" ".join(map(repr, TOOLCHAINS.values())))}
_OTHER_VARIABLES = re.compile("|".join(word for each in TOOLCHAINS.values() for word in each.variables.split()))
_PROXY_VARIABLES = re.compile(r"(?i)(https?|all|no)_proxy")
_STANDARD_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM)
_WINDOWS_DRIVE = re.compile(r"/mnt/[a-z]/")  # on PATH under WSL: slow to list, and nothing there runs in a sandbox
_SHARED_BY = ("HOME", *TOOLCHAINS["any"].locations)
_LIBRARY_FOLDERS = ("lib", "lib64", "libexec")


@dataclass
class Places:
    """The parts of a `Sandbox` that come from the user's machine and settings. A project has no say in them."""

    files: list[Path] = field(default_factory=list)
    installs: list[Path] = field(default_factory=list)
    caches: list[Path] = field(default_factory=list)
    blank: list[Path] = field(default_factory=list)
    settings: dict[Path, bytes] = field(default_factory=dict)
    credentials: list[Path] = field(default_factory=list)

    @classmethod
    def find(cls, roots: Sequence[Path], private: Sequence[Path], settings: Settings) -> "Places":
        """`roots` are the workspace's folders. Nothing is taken from inside them, or from inside `private`."""
        places = cls()
        workspace = _prefixes(roots)
        opened = [Path(path) for path in settings.sandbox_paths if os.path.exists(path)]
        installs = [path for folder in _program_folders(workspace) for path in _needed_by(folder, workspace)]
        above = [folder / name for folder in roots[0].parents for name in toolchains.ABOVE_THE_PROJECT]
        installs += [path for path in above if not os.path.islink(path)]  # a cloned repository may hold a link
        caches: list[Path] = []
        for toolchain in TOOLCHAINS.values():
            installs += _expanded(toolchain.installs)
            caches += _expanded(toolchain.caches)
            places.credentials += _expanded(toolchain.credentials)
            files = [file for file in _expanded(toolchain.settings) if not _is_steered(file, workspace)]
            places.add_settings(files, toolchain.kept)
        closed = workspace + _prefixes(private)
        usable = [path for path in dict.fromkeys([*installs, *caches]) if os.path.exists(path) and not _is_shared(path)]
        outside = [path for path in (*opened, *usable) if not _real(path).startswith(closed)]
        shown = [path for path in outside if not _is_steered(path, workspace)]
        for path in _outermost(shown):
            places.add(path, is_cache=path in caches)
        for path in filter(os.path.isdir, shown):
            places.guard(path)
        folders = _expanded(" ".join(f"${name}" for name in _DEFAULTS))
        places.blank = [path for path in (home_folder(), Path("/var/tmp"), *folders) if path.is_dir()]
        places.credentials = [path for path in places.credentials if path not in opened]
        places.settings = {path: text for path, text in places.settings.items() if path not in opened}
        return places

    def add(self, path: Path, *, is_cache: bool) -> None:
        if not path.is_dir() or not os.access(path, os.W_OK):
            self.files.append(path)
        elif is_cache:
            self.caches.append(path)
        else:
            self.installs.append(path)

    def add_settings(self, files: Sequence[Path], kept: str = ".*") -> None:
        self.settings |= {file: without_secrets(file, kept) for file in files if os.path.isfile(file)}

    def guard(self, folder: Path) -> None:
        """Close the secrets at the top of an open folder."""
        self.add_settings([folder / name for name in toolchains.INSTALLATION_SETTINGS])
        named = [folder / name for name in toolchains.INSTALLATION_CREDENTIALS]
        self.credentials += filter(os.path.exists, named)
        if "cert" not in folder.name:  # the authorities in SSL_CERT_DIR are .pem files
            self.credentials += _secret_files(folder, _changed(folder))


def passed_variables(settings: Settings, *, network: bool) -> dict[str, str]:
    """The part of our environment that commands get."""
    passed = {}
    for name, value in os.environ.items():
        is_proxy = network and _PROXY_VARIABLES.fullmatch(name)
        if name in settings.sandbox_variables or is_proxy:
            passed[name] = value
        elif name in _PATH_VARIABLES:  # its name may look secret, as SSL_CERT_FILE does
            passed[name] = public_value("", value) or ""
        elif _OTHER_VARIABLES.fullmatch(name) and (public := public_value(name, value)) is not None:
            passed[name] = public
    passed.pop("FABRICA_API_KEY", None)
    return passed | {"PATH": os.pathsep.join(path_folders()), "HOME": str(home_folder())}


def home_folder() -> Path:
    """HOME inside the sandbox: the real path, unless the account has no folder of its own."""
    home = Path(os.path.expanduser("~"))
    return home if home.is_dir() and Path(_real(home)) in homes() else Path("/tmp")


def location(variable: str) -> Path:
    """Where a variable of the table points, or else its default."""
    return Path(_spellings(f"${variable}")[0])


def installation(program: Path) -> list[Path]:
    """What an interpreter needs to read to start, found without running it: uv and pyenv keep theirs in the home."""
    prefixes = [each.parent.parent for each in (program, program.resolve()) if each.parent.name == "bin"]
    with suppress(OSError, UnicodeError):  # a virtual environment names the Python that it was made from
        for line in (program.parent.parent / "pyvenv.cfg").read_text().splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home" and Path(value.strip()).name == "bin":
                prefixes.append(Path(value.strip()).parent)
    if program == Path(sys.executable):
        prefixes += map(Path, (sys.prefix, sys.base_prefix, sys.base_exec_prefix))
    shared = [*(home / ".local" for home in homes()), Path.cwd()]
    needed = [program]
    for prefix in dict.fromkeys(prefixes):
        # Such a prefix holds the user's own files too.
        if not (prefix / "lib").is_dir() or any(folder.is_relative_to(prefix.resolve()) for folder in shared):
            needed += (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
        else:
            needed.append(prefix)
    return [path for path in needed if path.exists()]


def _expanded(entries: str) -> list[Path]:
    """The paths that these entries of the table stand for, as far as they exist."""
    found: list[Path] = []
    for entry in entries.split():
        start, slash, rest = entry.partition("/")
        for folder in _spellings(start):
            if "*" in rest:
                found += map(Path, glob.glob(f"{glob.escape(folder)}/{rest}"))
            elif os.path.exists(folder + slash + rest):
                found.append(Path(folder + slash + rest))
    return found


def _spellings(entry: str) -> list[str]:
    """A variable may hold several paths, or none."""
    variable = _VARIABLE.match(entry)
    if not variable:
        return [os.path.expanduser(entry)]
    value = os.environ.get(variable[1]) or os.environ.get(variable[1].lower(), "")
    folders = [folder for folder in value.split(os.pathsep) if os.path.isabs(folder)]
    if not folders and variable[1] in _DEFAULTS:
        folders = _spellings(_DEFAULTS[variable[1]])
    return [folder + entry[variable.end() :] for folder in folders]


def _program_folders(workspace: tuple[str, ...]) -> Iterator[Path]:
    for folder in dict.fromkeys([*path_folders(), os.path.join(sys.base_prefix, "bin")]):
        is_of_workspace = _real(folder).startswith(workspace) or _is_steered(Path(folder), workspace)
        if folder not in _STANDARD_PROGRAMS and not is_of_workspace and not _WINDOWS_DRIVE.match(folder):
            yield Path(folder)


def _is_steered(path: Path, workspace: tuple[str, ...]) -> bool:
    """Whether it leads through a link in the workspace, as `$VIRTUAL_ENV` may. A command could point that anywhere."""
    return any(link.startswith(workspace) for link, _ in links_to(path))


def _needed_by(folder: Path, workspace: tuple[str, ...]) -> list[Path]:
    """A folder of programs, what is installed beside it, and the same for the programs that its links lead to."""
    needed = [] if _is_system(folder) else [folder, *_installed_with(folder)]
    programs = _linked_programs(folder, workspace, _changed(folder))
    for parent in {program.parent for program in programs}:
        needed += _installed_with(parent)
    return [*needed, *programs]


def _installed_with(folder: Path) -> list[Path]:
    if "node_modules" in folder.parts:  # a package may load any other of the outermost one
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    prefix = folder.parent if folder.name in ("bin", "sbin", "shims", "condabin") else folder
    if _is_shared(prefix):
        return [prefix / name for name in _LIBRARY_FOLDERS]
    if any(glob.glob(mark, root_dir=prefix) for mark in toolchains.INSTALLATION_MARKS):
        return [prefix]
    return [prefix / name for name in (*_LIBRARY_FOLDERS, "share", "include")]


@lru_cache(maxsize=256)
def _linked_programs(folder: Path, workspace: tuple[str, ...], changed: int) -> list[Path]:
    """The programs outside `folder` that its links lead to, with each link on the way."""
    found = []
    for name in names_in(folder):
        path = folder / name
        target = os.readlink(path) if os.path.islink(path) else ""
        if "/" in target and os.path.isfile(path) and os.access(path, os.X_OK) and not _is_steered(path, workspace):
            found += [Path(os.path.normpath(folder / target)), path.resolve()]
    elsewhere = [path for path in found if path.parent != folder and not _is_system(path)]
    return [path for path in elsewhere if not is_secret_file(str(path))]


@lru_cache(maxsize=256)
def _secret_files(folder: Path, changed: int) -> list[Path]:
    return [folder / name for name in names_in(folder) if is_secret_file(name) and not (folder / name).is_symlink()]


def _changed(folder: Path) -> int:
    """When a folder last changed, for the key of a cache."""
    return folder.stat().st_mtime_ns if os.path.exists(folder) else 0


def _is_system(path: Path) -> bool:
    """Whether every sandbox shows this path already, as it is spelled."""
    return str(path).startswith(_SYSTEM_PREFIXES) and _real(path).startswith(_SYSTEM_PREFIXES)


def _is_shared(path: Path) -> bool:
    """Whether this folder holds all kinds of the user's files, as the home does."""
    real = _real(path)
    return any(folder.startswith(real) for folder in _shared_folders(tuple(map(os.environ.get, _SHARED_BY))))


@lru_cache(maxsize=4)
def _shared_folders(variables: tuple[str | None, ...]) -> tuple[str, ...]:
    return _prefixes([*homes(), "/tmp", *map(location, TOOLCHAINS["any"].locations)])


def _outermost(found: Sequence[Path]) -> list[Path]:
    """Those that are not inside another. One that leads out of it through a link is not inside."""
    real = {path: _real(path) for path in found}
    outermost = []
    for path in real:
        if not any(parent in real and real[path].startswith(real[parent]) for parent in path.parents):
            outermost.append(path)
    return outermost


def _real(path: str | Path) -> str:
    """Resolved and with a final slash, so that `startswith` says whether one path is in another."""
    return os.path.join(os.path.realpath(path), "")


def _prefixes(folders: Sequence[str | Path]) -> tuple[str, ...]:
    return tuple(map(_real, folders))
