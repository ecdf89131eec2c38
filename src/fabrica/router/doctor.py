"""Is the policy really enforced? Codex skips an untrusted or broken hook without a word, so ask it and try it."""

import json
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fabrica.core.checks import Check
from fabrica.core.errors import ConfigurationError, InputError
from fabrica.core.text import clip
from fabrica.router import health
from fabrica.router.catalog import CatalogModel, read_catalog
from fabrica.router.commands import TIMEOUT_SECONDS
from fabrica.router.config_edits import CONFIG, parse_config
from fabrica.router.errors import InstallationError
from fabrica.router.hook import pin_objection
from fabrica.router.hook_groups import is_router_command
from fabrica.router.installer import installation_status
from fabrica.router.planning import AnyPath
from fabrica.router.policy import PROHIBITED_EFFORT, PROHIBITED_REASON, RoutingPolicy, load_policy
from fabrica.router.receipt import Receipt
from fabrica.router.role_files import Role, config_files, hooks_are_off
from fabrica.router.toml_files import read_toml
from fabrica.router.transaction import Home
from fabrica.system.app_server import AppServer
from fabrica.system.process import run_process

_SPAWN_SHAPES = {"spawn_agent": {}, "collaborationspawn_agent": {"task_name": "doctor", "fork_turns": "none"}}
_WITHOUT = {  # what is lost when a hook does not run
    "PreToolUse": "No spawn is checked",
    "SessionStart": "The model learns the routes only from denials",
    "SubagentStart": "Children get no role contract",
}


def diagnose(codex_home: AnyPath, *, codex: str = "codex", follow_symlinks: bool = False) -> list[Check]:
    """The policy is enforced, for sessions in the working folder, if no check finds a problem."""
    home, cwd = Home(codex_home), os.getcwd()
    status = installation_status(home.path, follow_symlinks=follow_symlinks)
    if status.state == "unknown" or (receipt := home.receipt()) is None:
        absent = f"The router is not installed in {home.path}. Run `fabrica router install`."
        return [Check("installation", "problem", status.error or absent)]
    # An edited role or start hook leaves the policy in force. What does not is found by the checks below.
    checks = [Check("installation", "warning", str(each)) for each in health.damage(home, receipt)]
    checks += [Check("installation", "problem", str(each)) for each in health.launcher_problems(receipt.hook_command)]
    checks = checks or [Check("installation", "ok", f"The roles and hooks in {home.path} are intact.")]
    checks += [Check("roles", "warning", each) for each in health.role_warnings(home, receipt)]

    problems = [Check("policy", "problem", str(each)) for each in health.policy_problems(home)]
    policy = None if problems else load_policy(home.policy_file)
    checks += (
        problems if policy is None else [Check("policy", "ok", f"Routes in {home.policy_file}: {len(policy.routes)}.")]
    )
    try:
        with AppServer(home.path, executable=codex) as server:
            checks += _hook_checks(server.call("hooks/list", {"cwds": [cwd]}), receipt, cwd)
            if policy:
                checks += _catalog_checks(server, policy)
    except ConfigurationError as error:
        checks.append(Check("codex", "problem", f"Only Codex knows whether it runs the hooks. {error}"))
    if policy:
        checks += _bypass_checks(home, cwd, policy)
    return checks


def _hook_checks(listing: Any, receipt: Receipt, cwd: str) -> Iterator[Check]:
    try:
        entry = listing["data"][0]
        hooks = [dict(hook) for hook in entry["hooks"]]
        complaints = [*entry.get("warnings", ()), *entry.get("errors", ())]
    except (LookupError, TypeError, ValueError):
        raise ConfigurationError("It listed them in a form that Fabrica does not know.") from None
    for complaint in complaints:
        yield Check("codex", "warning", str(complaint.get("message") if isinstance(complaint, dict) else complaint))
    for event, group in receipt.groups.items():
        command = group["hooks"][0]["command"]
        ours = [each for each in hooks if (each.get("command"), each.get("matcher")) == (command, group.get("matcher"))]
        faults = [_fault(hook) for hook in ours] or [
            "Codex does not load it. Look for `hooks = false` under [features], a policy that allows only managed "
            "hooks, or a fault in hooks.json"
        ]
        if None in faults:
            yield Check(event, "ok", "Codex has it trusted and enabled.")
        else:
            yield Check(event, "problem" if event == "PreToolUse" else "warning", f"{_WITHOUT[event]}: {faults[0]}.")
    yield _trial(receipt.groups["PreToolUse"]["hooks"][0]["command"], cwd)
    for hook in hooks:
        others = hook.get("eventName") == "preToolUse" and not is_router_command(hook.get("command"))
        if others and _fault(hook) is None and _sees_spawns(hook.get("matcher")):
            detail = f"The hook {hook.get('key')} also sees spawns. If it rewrites them, the router will not know."
            yield Check("bypass", "warning", detail)


def _fault(hook: dict[str, Any]) -> str | None:
    if hook.get("trustStatus") not in ("trusted", "managed"):
        return f"the hook is {hook.get('trustStatus')}. Start `codex` and trust it under /hooks"
    if not hook.get("enabled"):
        return "the hook is disabled. Start `codex` and enable it under /hooks"
    return 'the hook is marked "async", so Codex ignores its answer' if hook.get("async") else None


def _sees_spawns(matcher: str | None) -> bool:
    if not matcher or matcher == "*":
        return True
    if re.fullmatch(r"[\w|]+", matcher):
        return bool({"Agent", *_SPAWN_SHAPES} & {*matcher.split("|")})
    with suppress(re.error):
        return any(re.search(matcher, name) for name in _SPAWN_SHAPES)
    return True


def _trial(command: str, cwd: str) -> Check:
    """Run the command as Codex does, in the user's shell: whatever its start-up files print spoils a denial."""
    for tool_name, shape in _SPAWN_SHAPES.items():
        route = {"agent_type": "default", "model": "any", "reasoning_effort": PROHIBITED_EFFORT}
        document = dict.fromkeys(("session_id", "turn_id", "tool_use_id", "model"), "doctor") | {
            "hook_event_name": "PreToolUse",
            "transcript_path": None,
            "cwd": cwd,
            "permission_mode": "default",
            "tool_name": tool_name,
            "tool_input": {"message": "A trial.", **route, **shape},
        }
        result = run_process([_shell(), "-c", command], stdin=json.dumps(document).encode(), timeout=TIMEOUT_SECONDS)
        with suppress(ValueError, LookupError, TypeError):
            answer = json.loads(result.stdout)["hookSpecificOutput"]
            verdict = (result.returncode, answer["permissionDecision"], answer["permissionDecisionReason"])
            if verdict == (0, "deny", PROHIBITED_REASON):
                continue
        printed = clip((result.stdout + result.stderr).decode(errors="replace").strip(), 400) or "nothing"
        return Check(
            "launcher",
            "problem",
            f"An `ultra` spawn did not get its denial. Through {_shell()}, the hook ended with status "
            f"{result.returncode} and printed: {printed}",
        )
    return Check("launcher", "ok", "It denies an `ultra` spawn in both shapes.")


def _shell() -> str:
    with suppress(KeyError):
        shell = pwd.getpwuid(os.getuid()).pw_shell
        if shell.endswith("sh") and os.access(shell, os.X_OK):
            return shell
    return "/bin/sh"


def _catalog_checks(server: AppServer, policy: RoutingPolicy) -> list[Check]:
    try:
        catalog = {model.name: model for model in read_catalog(server)}
    except ConfigurationError as error:
        return [Check("models", "warning", str(error))]
    way_out = "Draft a policy with `fabrica router policy --from-catalog`, and install it with `--policy FILE`."
    found = [Check("models", "warning", f"{each} {way_out}") for each in _model_problems(catalog, policy)]
    return found or [Check("models", "ok", "Codex offers every route.")]


def _model_problems(catalog: dict[str, CatalogModel], policy: RoutingPolicy) -> Iterator[str]:
    names = list(dict.fromkeys(route.model for route in policy.routes))
    if unknown := [name for name in names if name not in catalog]:
        yield f"Codex's catalogue lacks {', '.join(unknown)}."
    if legacy := [name for name in names if name in catalog and catalog[name].legacy]:
        yield f"Codex's catalogue calls these legacy: {', '.join(legacy)}."
    known = [route for route in policy.routes if route.model in catalog]
    if unsupported := [str(route) for route in known if route.effort not in catalog[route.model].efforts]:
        yield f"The model lacks that effort in {', '.join(unsupported)}."


def _bypass_checks(home: Home, cwd: str, policy: RoutingPolicy) -> Iterator[Check]:
    for path in config_files(str(home.path), cwd):
        with suppress(InputError):  # reported with the roles
            yield from (Check("bypass", "warning", f"{path}: {each}") for each in _bypasses(read_toml(path)))
    roles = health.user_roles(home, cwd)
    with suppress(InstallationError):
        yield from _partial_pins(parse_config(home.read(CONFIG)), roles, policy)
    for role in roles:
        objections = [pin_objection(role, route.model, route.effort, policy) for route in policy.routes]
        if all(objections):
            yield Check("roles", "warning", f"Every spawn of `{role.name or 'any role'}` is denied: {objections[0]}.")
        if role.hooks_off:
            yield Check(
                "bypass", "warning", f"{role.path} turns hooks off, so that child's own spawns may go unchecked."
            )
    if policy.allow_numeric_fork_turns:
        yield Check(
            "fork_turns",
            "warning",
            "A number is allowed, but recent releases of Codex then copy the parent's whole history. To deny it, set "
            f"`allow_numeric_fork_turns = false` in {home.policy_file}.",
        )


def _partial_pins(config: dict[str, Any], roles: list[Role], policy: RoutingPolicy) -> Iterator[Check]:
    """Older releases drop a spawn's route when its role has a file, and fill that file's gaps from config.toml."""
    names = []
    for role in roles:
        if role.path.endswith(CONFIG) or role.problem or (role.model and role.effort):
            continue
        model, effort = role.model or config.get("model"), role.effort or config.get("model_reasoning_effort")
        if model and effort and policy.denial(model, effort):
            names.append(f"`{role.name}`")
    if names:
        yield Check(
            "bypass",
            "warning",
            f"Older releases of Codex run {clip(', '.join(names), 200)} on a route from {CONFIG} that is outside the "
            "policy, whatever the spawn says. Set `model` and `model_reasoning_effort` in the role's file, or update.",
        )


def _bypasses(config: dict[str, Any]) -> Iterator[str]:
    profiles = config.get("profiles")
    named = {f"the profile `{name}`": each for name, each in profiles.items()} if isinstance(profiles, dict) else {}
    for where, table in {"it": config, **named}.items():
        features = table.get("features") if isinstance(table, dict) else None
        if hooks_are_off(table):
            yield f"{where} turns hooks off, and the policy with them. Remove `hooks = false` from its features."
        if isinstance(features, dict) and features.get("enable_fanout") is True:
            yield f"{where} sets `enable_fanout`, whose workers start without spawn_agent and go unchecked. Remove it."
    agents = config.get("agents")
    if isinstance(agents, dict) and agents.get("default_subagent_reasoning_effort") == PROHIBITED_EFFORT:
        yield "`default_subagent_reasoning_effort` is `ultra`, which children get wherever the hook is skipped."
    elif config.get("model_reasoning_effort") == PROHIBITED_EFFORT:
        yield "`model_reasoning_effort` is `ultra`, which children inherit wherever the hook is skipped."
