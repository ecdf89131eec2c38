"""The sandbox for a workspace's commands: its folders are writable, and its secrets are out of reach."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from fabrica.core.errors import ToolError
from fabrica.system import paths
from fabrica.system.process import search_path
from fabrica.system.sandbox.bubblewrap import Sandbox
from fabrica.system.secret_paths import private_paths
from fabrica.tools.files.confinement import GIT, PROTECTED_NAMES, Folder, Workspace, git_folder_behind
from fabrica.tools.shell.repositories import Repository

PLAIN_OUTPUT = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHONUNBUFFERED": "1"}
_PACKAGE_FOLDERS = ("node_modules", "site-packages")  # their .pem files are public, and needed
_TOOLCHAINS = (  # where the links and shims on a PATH lead
    *("~/.local/share/uv/python", "~/.local/share/uv/tools", "~/.local/share/pipx/venvs", "~/.local/pipx/venvs"),
    *("~/.pyenv", "~/.rustup"),
)
_PASSED_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "VIRTUAL_ENV")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NPM_CONFIG_REGISTRY")
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "GOPROXY")
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")


@dataclass
class Survey:
    """What needs care in a workspace. Ignored folders count too: that is where secrets are kept."""

    withheld: list[str] = field(default_factory=list)  # there may be thousands, and `pathlib` is slow
    protected: list[Path] = field(default_factory=list)
    repositories: list[Repository] = field(default_factory=list)

    @classmethod
    def of(cls, workspace: Workspace) -> "Survey":
        survey = cls()
        for folder in workspace.folders:
            for path, is_withheld in _guarded(folder):
                if is_withheld:
                    survey.withheld.append(path)
                else:
                    survey.protected.append(Path(path))
        around = [Repository.around(folder.root) for folder in workspace.folders]
        inside = [Repository(path.parent) for path in survey.protected if path.name == GIT]
        found = dict.fromkeys(each for each in (*around, *inside) if each)
        survey.repositories = [each for each in found if os.path.isfile(each.git_folder / "HEAD")]
        return survey


def sandbox_for(workspace: Workspace, survey: Survey, scratch: Path, *, network: bool) -> Sandbox:
    """`scratch` is a folder for the sandbox's stand-in files. The command gets no access to it."""
    roots = [folder.root for folder in workspace.folders]
    private = private_paths(workspace.settings)
    env = _environment(network=network)
    readable = _programs(roots)
    readable += [Path(env[name]) for name in _TRUST_VARIABLES if os.path.isfile(env.get(name, ""))]
    for root in roots:
        if repository := Repository.around(root):
            readable += repository.needs(root)
    sandbox = Sandbox(
        roots[0],
        read=[path for path in dict.fromkeys(readable) if not _is_inside(path, [*roots, *private])],
        write=roots[1:],
        protect=_protected(workspace, survey),
        hide=[path for path in survey.withheld if not os.path.islink(path) or _is_inside(path, roots)],
        env=env,
        private=private,
    )
    stand_ins = {}
    for number, each in enumerate(survey.repositories):
        if index := each.index_for(sandbox, roots):
            copy = scratch / str(number)
            copy.write_bytes(index)
            stand_ins[each.git_folder / "index"] = copy
    return replace(sandbox, stand_ins=stand_ins, network=network)


def _protected(workspace: Workspace, survey: Survey) -> list[Path]:
    protected = [folder.root / name for folder in workspace.folders for name in PROTECTED_NAMES]
    for path in survey.protected:
        if path.is_symlink():  # a link cannot be mounted over, so a command could replace it
            name = workspace.main.name_of(path)
            raise ToolError(f"The sandbox cannot protect {name}, because it is a link.", code="denied")
        protected.append(path)
        if behind := git_folder_behind(path):
            protected.append(behind)
    return [*protected, paths.cache_dir()]


def _environment(*, network: bool) -> dict[str, str]:
    names = list(_PASSED_VARIABLES)
    if network:
        names += [*_PROXY_VARIABLES, *map(str.lower, _PROXY_VARIABLES), *_INDEX_VARIABLES, *_TRUST_VARIABLES]
    env = {name: os.environ[name] for name in names if name in os.environ}
    env["PATH"] = search_path()
    env["HOME"] = "/tmp"
    env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # the workspace is a mount of its own
    if os.path.isdir(rustup := os.path.expanduser("~/.rustup")):
        env["RUSTUP_HOME"] = rustup  # else it is looked for in HOME
    return env | PLAIN_OUTPUT


def _guarded(folder: Folder) -> Iterator[tuple[str, bool]]:
    """What to hide (True) or keep read-only (False)."""
    root = os.path.join(folder.root, "")
    pending = [""]
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(root + prefix) as scan:
                entries = list(scan)
            os.stat(f"{root}{prefix}.")
        except OSError:
            yield os.path.normpath(root + prefix), True  # a command could unlock it
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            name = f"{prefix}{entry.name}{'/' * (is_folder or (entry.is_symlink() and os.path.isdir(entry)))}"
            if entry.name.casefold() in PROTECTED_NAMES:
                yield entry.path, False
            if name in folder.secret_files:
                yield entry.path, True
            elif is_folder and entry.name not in (GIT, *_PACKAGE_FOLDERS):
                pending.append(name)


def _programs(roots: list[Path]) -> list[Path]:
    """The user's own programs and their libraries. Nothing in the workspace has a say in this."""
    folders = [Path(each).expanduser() for each in _TOOLCHAINS]
    for programs in map(Path, (*search_path().split(os.pathsep), os.path.join(sys.base_prefix, "bin"))):
        if programs.name in ("bin", "sbin") and not any(map(programs.is_relative_to, roots)):
            folders += [programs, *(programs.with_name(name) for name in ("lib", "lib64", "libexec", "pyvenv.cfg"))]
    return list(filter(os.path.exists, folders))


def _is_inside(path: str | Path, folders: list[Path]) -> bool:
    return f"{os.path.realpath(path)}/".startswith(tuple(os.path.join(folder, "") for folder in folders))
