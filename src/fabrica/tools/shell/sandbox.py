"""The sandbox for a workspace's commands: its folders are writable, and its secrets are out of reach."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fabrica.core.errors import ToolError
from fabrica.system import paths
from fabrica.system.paths import resolved
from fabrica.system.process import note_open_to_commands
from fabrica.system.sandbox.bubblewrap import Sandbox, sandbox_problem
from fabrica.system.sandbox.places import Places, location, passed_variables
from fabrica.system.sandbox.redaction import without_secrets
from fabrica.system.secret_paths import private_paths
from fabrica.tools.files.confinement import PROTECTED_NAMES, Workspace, git_folder_behind
from fabrica.tools.files.hooks import HOOK_NAMES, hook_paths
from fabrica.tools.shell.fixtures import copies, is_spelled_out
from fabrica.tools.shell.repositories import Repository
from fabrica.tools.shell.running import Commands, Span
from fabrica.tools.shell.survey import Survey

PLAIN_OUTPUT = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_PAGER": "cat", "PYTHONUNBUFFERED": "1"}
_NPM_SETTINGS = ".npmrc"


def sandbox_for(workspace: Workspace, survey: Survey, commands: Commands, *, network: bool, read_only: bool) -> Sandbox:
    """The policy for one command, from the workspace and the machine as they are now."""
    roots = [folder.root for folder in workspace.folders]
    private = private_paths(workspace.settings)
    places = Places.find(roots, private, workspace.settings)
    for root in roots:
        note_open_to_commands(root)
        if repository := Repository.around(root):
            places.files += [path for path in repository.needs(root) if not _is_inside(path, [*roots, *private])]
    hidden, redacted = _withheld(workspace, survey, commands.spans)
    env = passed_variables(workspace.settings, network=network) | PLAIN_OUTPUT
    env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"  # the workspace is a mount of its own
    env.setdefault("UV_LINK_MODE", "copy")  # it cannot link from its cache's mount, and would warn each time
    _keep_pnpm_store(places, env)
    sandbox = Sandbox(
        roots[0],
        read=places.files,
        write=roots[1:],
        protect=[] if read_only else _protected(workspace, survey),
        hide=[*hidden, *places.credentials],
        stand_ins=places.settings | redacted,
        env=env,
        private=private,
        read_only=read_only,
        enclosure=commands.enclosure(),
        blank=places.blank,
        layers=places.installs,
        caches=places.caches,
    )
    indexes = {}
    for each in () if sandbox_problem() else survey.repositories:  # only bubblewrap can show one file for another
        if index := each.index_for(sandbox, roots):
            indexes[each.git_folder / "index"] = index
    return replace(sandbox, stand_ins={**sandbox.stand_ins, **indexes}, network=network)


def _withheld(workspace: Workspace, survey: Survey, spans: Sequence[Span]) -> tuple[list[str], dict[Path, bytes]]:
    """The workspace's files to hide, and those to show without their secrets."""
    roots = [folder.root for folder in workspace.folders]
    closed = [path for path in survey.withheld if not os.path.islink(path) or _is_inside(path, roots)]
    filters = [folder.secret_files for folder in workspace.folders]
    by_name = [path for path in closed if not any(each.is_excluded(path) or each.is_login(path) for each in filters)]
    opened = set(resolved(workspace.settings.sandbox_paths)).intersection(by_name)
    redacted = {}
    for path in by_name:
        if os.path.basename(path) == _NPM_SETTINGS and path not in opened and not os.path.islink(path):
            redacted[Path(path)] = without_secrets(Path(path))
    opened |= {*map(str, redacted), *copies(by_name, survey.repositories)}
    project = Repository.around(roots[0])  # not one below it, which a command may have filled with guesses
    opened |= {path for path in by_name if path not in opened and is_spelled_out(path, spans, project)}
    # A link with a secret's name is judged by the file that it leads to, if that is open.
    return [path for path, real in zip(closed, resolved(closed), strict=True) if real not in opened], redacted


def _keep_pnpm_store(places: Places, env: dict[str, str]) -> None:
    """Left alone, pnpm would take another store, since it cannot link from the home's mount to the workspace's."""
    store = location("PNPM_HOME") / "store"
    settings = location("XDG_CONFIG_HOME") / "pnpm/rc"
    places.settings[settings] = os.fsencode(f"store-dir={store}\n") + places.settings.get(settings, b"")
    if not settings.with_name("config.yaml").exists():
        env.setdefault("pnpm_config_store_dir", str(store))  # from pnpm 11 on


def _protected(workspace: Workspace, survey: Survey) -> list[Path]:
    protected = []
    for folder in workspace.folders:
        protected += [*(folder.root / name for name in PROTECTED_NAMES), *hook_paths(folder.root)]
    for path in survey.protected:
        if path.is_symlink() and path.name not in HOOK_NAMES:  # it cannot be mounted over, so it could be replaced
            name = workspace.main.name_of(path)
            raise ToolError(f"The sandbox cannot protect {name}, because it is a link.", code="denied")
        protected.append(path)
        if behind := git_folder_behind(path):
            protected.append(behind)
    return [*protected, paths.cache_dir()]


def _is_inside(path: str | Path, folders: list[Path]) -> bool:
    return f"{os.path.realpath(path)}/".startswith(tuple(os.path.join(folder, "") for folder in folders))
