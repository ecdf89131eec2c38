"""The roles that users define for Codex. A role's file overrides a spawn's route, and Codex does not tell hooks."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from fabrica.core.errors import InputError
from fabrica.router.roles import MANAGED_MARK
from fabrica.router.toml_files import read_toml

_SYSTEM_FOLDER = "/etc/codex"
_MAX_FOLDERS = 1000  # under one `agents`


class Role(NamedTuple):
    """One definition of a role. `problem` says why its file, or a whole config (`name` is None), cannot be read."""

    name: str | None
    path: str
    description: str | None = None
    model: str | None = None
    effort: str | None = None
    hooks_off: bool = False
    problem: str | None = None

    @property
    def is_users_own(self) -> bool:
        return self.description is not None and not self.description.endswith(MANAGED_MARK)


def find_roles(codex_home: str, cwd: str | None) -> list[Role]:
    """Every definition that a session in `cwd` may use. A hook cannot tell which profile is on or what is trusted."""
    roles: list[Role] = []
    for config in config_files(codex_home, cwd):
        roles += _declared_in(config)
    declared = {role.path for role in roles}
    for folder in _layers(codex_home, cwd):
        roles += [_from_file(path) for path in _toml_under(f"{folder}/agents") if path not in declared]
    return roles


def config_files(codex_home: str, cwd: str | None) -> list[str]:
    paths = [os.path.join(folder, "config.toml") for folder in _layers(codex_home, cwd)]
    if os.path.isdir(codex_home):
        profiles = sorted(name for name in os.listdir(codex_home) if name.endswith(".config.toml"))
        paths += [os.path.join(codex_home, name) for name in profiles]
    return [path for path in paths if os.path.isfile(path)]


def hooks_are_off(table: object) -> bool:
    features = table.get("features") if isinstance(table, dict) else None
    return isinstance(features, dict) and features.get("hooks", features.get("codex_hooks")) is False


def _layers(codex_home: str, cwd: str | None) -> list[str]:
    """The system's folder, the user's, and each `.codex` from `cwd` upwards: a project's root can be anywhere."""
    folders = [os.path.abspath(cwd)] if cwd else []
    while folders and (parent := os.path.dirname(folders[-1])) != folders[-1]:
        folders.append(parent)
    if (user := os.path.realpath(os.path.expanduser("~"))) in folders[1:] and not os.path.exists(f"{user}/.git"):
        folders.remove(user)  # its `.codex` is a Codex home, and perhaps not this one
    return list(dict.fromkeys([_SYSTEM_FOLDER, codex_home, *(os.path.join(each, ".codex") for each in folders)]))


def _declared_in(config: str) -> Iterator[Role]:
    try:
        agents = read_toml(config).get("agents")
    except InputError as error:
        yield Role(None, config, problem=str(error))
        return
    for name, table in agents.items() if isinstance(agents, dict) else ():
        if not isinstance(table, dict):  # a setting, such as `max_threads`
            continue
        description = _text(table, "description")
        if (file := _text(table, "config_file")) is None:
            yield Role(name, config, description)
        else:
            path = os.path.normpath(os.path.join(os.path.dirname(config), os.path.expanduser(file)))
            yield _from_file(path, name, description)


def _from_file(path: str, name: str | None = None, description: str | None = None) -> Role:
    name = name or os.path.basename(path).removesuffix(".toml")
    if not os.path.isfile(path):
        return Role(name, path, description, problem=f"{path} is not a file.")
    try:
        table = read_toml(path)
    except InputError as error:
        return Role(name, path, description, problem=str(error))
    return Role(
        name=_text(table, "name") or name,
        path=path,
        description=_text(table, "description") or description,
        model=_text(table, "model"),
        effort=_text(table, "model_reasoning_effort"),
        hooks_off=hooks_are_off(table),
    )


def _toml_under(root: str) -> Iterator[str]:
    seen: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # a link that leads back
            subfolders.clear()
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise InputError(f"{root} holds over {_MAX_FOLDERS:,} folders. Keep only roles there.")
        yield from (os.path.join(folder, name) for name in sorted(names) if name.endswith(".toml"))


def _text(table: dict[str, Any], key: str) -> str | None:
    value = table.get(key)
    return value.strip() or None if isinstance(value, str) else None
