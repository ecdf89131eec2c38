"""How an installation stands, judged by parsed keys: Codex rewrites config.toml, and its mode, as it likes."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from fabrica.core.errors import ConfigurationError, InputError
from fabrica.router.config_edits import CONFIG, agents_in, parse_config
from fabrica.router.errors import InstallationError
from fabrica.router.hook_groups import HOOKS, groups_in, has_byte_order_mark, is_router_group, loading_problem
from fabrica.router.policy import load_policy
from fabrica.router.receipt import Receipt
from fabrica.router.role_files import Role, find_roles, hooks_are_off
from fabrica.router.takeover import PUBLISHED, has_published_hooks
from fabrica.router.transaction import Home

_REINSTALL = "Run `fabrica router rollback`, then `install`, with --policy if you had your own."


def damage(home: Home, receipt: Receipt) -> list[InstallationError]:
    """Every way in which the shared files differ from what was installed."""
    agents, hooks = agents_in(home.read(CONFIG)), home.read(HOOKS)
    found = [f"The role `{name}` is gone from {CONFIG}." for name in receipt.roles if name not in agents]
    for event, groups in groups_in(hooks).items():
        ours = receipt.groups[event]
        if groups.count(ours) > 1:
            found.append(f"The router's {event} hook is in {HOOKS} more than once.")
        elif ours not in groups and not (event in receipt.owned_events and any(map(is_router_group, groups))):
            found.append(f"The router's {event} hook is gone from {HOOKS}.")
    if receipt.codex_home != str(home.path):
        found.append(f"The hooks were installed for {receipt.codex_home}, and read their policy there.")
    if has_published_hooks(hooks):
        found.append(f"The hooks of {PUBLISHED} run beside the router's.")
    problems = [" ".join([*found, _REINSTALL])] if found else []
    if problem := loading_problem(hooks):
        problems.append(problem)
    if has_byte_order_mark(hooks):
        problems.append(f"Codex ignores {HOOKS} because of its encoding. Save it as UTF-8 with no byte order mark.")
    return [*edited_entries(home, receipt), *map(_modified, problems)]


def edited_entries(home: Home, receipt: Receipt) -> list[InstallationError]:
    """Our entries that someone has changed. Removing them would lose that work."""
    agents, groups = agents_in(home.read(CONFIG)), groups_in(home.read(HOOKS))
    edited = [
        f"[agents.{name}] in {CONFIG}"
        for name, words in receipt.roles.items()
        if name in agents and agents[name] != {"description": words}
    ]
    edited += [
        f"The router's {event} group in {HOOKS}"
        for event, ours in receipt.owned_groups.items()
        if any(is_router_group(group) and group != ours for group in groups[event])
    ]
    return [_modified(f"{entry} was edited. Undo the edit, or delete the entry and roll back.") for entry in edited]


def launcher_problems(hook_command: Sequence[str]) -> Iterator[InstallationError]:
    if not hook_command:
        problem = "`fabrica-router-hook` is not on PATH. Name it with --hook-executable."
    elif not os.path.isabs(launcher := hook_command[0]) or not all(map(str.isprintable, hook_command)):
        problem = f"The hook launcher {launcher!r} must be an absolute path with no control characters."
    elif not os.path.isfile(launcher) or not os.access(launcher, os.X_OK):
        problem = (
            f"The hook launcher {launcher} is not an executable file. "
            "Restore it, or install afresh with --hook-executable."
        )
    else:
        return
    yield InstallationError(problem, code="launcher_unusable")


def policy_problems(home: Home) -> Iterator[ConfigurationError]:
    try:
        load_policy(home.policy_file)
    except ConfigurationError as error:
        advice = "Every spawn is denied until you correct it, or run `fabrica router install --policy FILE`."
        yield ConfigurationError(f"{error} {advice}", code=error.code)


def user_roles(home: Home, cwd: str | None = None) -> list[Role]:
    try:
        return find_roles(str(home.path), cwd)
    except InputError as error:
        raise InstallationError(str(error)) from None


def role_warnings(home: Home, receipt: Receipt) -> Iterator[str]:
    for role in user_roles(home):
        if role.name in receipt.roles and role.is_users_own and role.path.startswith(f"{home.path}/agents/"):
            yield f"The router's role `{role.name}` hides yours in {role.path}. {_REINSTALL}"


def stray_warnings(home: Home) -> Iterator[str]:
    """For a home with no receipt."""
    if not home.path.exists():
        yield f"{home.path} does not exist. If that is a mistake, name the folder that holds config.toml."
    with suppress(InstallationError):
        if has_published_hooks(home.read(HOOKS)):
            yield f"{PUBLISHED} is installed here. `fabrica router install` replaces it."
        if any(is_router_group(group) for groups in groups_in(home.read(HOOKS)).values() for group in groups):
            yield f"{HOOKS} has router hooks that no receipt covers. Remove them by hand, or spawns may be blocked."


def trust_warnings(home: Home, receipt: Receipt, *, just_added: bool = False) -> Iterator[str]:
    """Only Codex can tell whether a trust record fits a hook. One that is missing, off or older is plain to see."""
    config = parse_config(home.read(CONFIG))
    record = _trust_record(home, receipt, config)
    if hooks_are_off(config):
        problem = f"The policy is not enforced until you remove `hooks = false` from the features in {CONFIG}."
    elif "trusted_hash" not in record:
        problem = "The policy is not enforced until you trust the hooks: start `codex` and review them."
    elif record.get("enabled") is False:
        problem = "The policy is not enforced until you enable the spawn hook: start `codex` and open /hooks."
    elif just_added:
        problem = "Codex's trust was given to an earlier hook, and may not hold: start `codex` and review the hooks."
    else:
        return
    yield f"{problem} Then check with `fabrica router doctor --codex-home {shlex.quote(str(home.path))}`."


def _trust_record(home: Home, receipt: Receipt, config: dict[str, Any]) -> dict[str, Any]:
    with suppress(LookupError, TypeError, ValueError):
        position = groups_in(home.read(HOOKS))["PreToolUse"].index(receipt.groups["PreToolUse"])
        return dict(config["hooks"]["state"][f"{home.path / HOOKS}:pre_tool_use:{position}:0"])
    return {}


def _modified(problem: str) -> InstallationError:
    return InstallationError(problem, code="installation_modified")
