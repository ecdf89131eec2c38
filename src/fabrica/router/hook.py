"""What the launcher answers: the pure handlers, joined to what they need from the Codex home."""

from contextlib import suppress

from fabrica.core.errors import ConfigurationError, InputError
from fabrica.router import decisions, ledger
from fabrica.router.errors import shown
from fabrica.router.policy import RoutingPolicy, load_policy
from fabrica.router.protocol import (
    HookInput,
    HookOutput,
    PreToolUseDenyOutput,
    PreToolUseInput,
    SessionStartInput,
    SessionStartOutput,
    SubagentStartInput,
    SubagentStartOutput,
)
from fabrica.router.role_files import Role, find_roles
from fabrica.router.roles import guidance, role_contracts, session_start_context, subagent_start_context
from fabrica.router.spawns import denial_for, is_spawn, spawn_objection, validate_pre_tool_use
from fabrica.router.state import POLICY, state_path


def answer_alone(event: HookInput) -> HookOutput | None:
    """With no Codex home: the packaged policy, applied to the event alone."""
    if isinstance(event, SubagentStartInput):
        return subagent_start_context(event)
    if isinstance(event, PreToolUseInput):
        return validate_pre_tool_use(event)
    return session_start_context(event)


class InstalledHook:
    """A failure of its bookkeeping, as on a full disk, never changes its answer."""

    def __init__(self, codex_home: str) -> None:
        self._home = codex_home

    def answer(self, event: HookInput) -> HookOutput | None:
        if isinstance(event, PreToolUseInput):
            return self._judge(event) if is_spawn(event) else None
        return self._guide(event) if isinstance(event, SessionStartInput) else self._brief(event)

    def _judge(self, call: PreToolUseInput) -> PreToolUseDenyOutput | None:
        try:
            policy = self._policy()
            objection = spawn_objection(call, policy) or self._pin_objection(call, policy) or self._cap(call, policy)
            denial = None if objection is None else denial_for(objection, policy)
        except (ValueError, OSError) as error:
            objection = _blocked(error)
            denial = PreToolUseDenyOutput(objection)
        with suppress(OSError):
            decisions.record(self._home, call, objection)
        return denial

    def _pin_objection(self, call: PreToolUseInput, policy: RoutingPolicy) -> str | None:
        assert isinstance(call.tool_input, dict)
        name, model, effort = (call.tool_input[key] for key in ("agent_type", "model", "reasoning_effort"))
        for role in find_roles(self._home, call.cwd):
            if role.name in (name.strip(), None) and (objection := pin_objection(role, model, effort, policy)):
                return objection
        return None

    def _cap(self, call: PreToolUseInput, policy: RoutingPolicy) -> str | None:
        if policy.max_children is None or ledger.take_place(self._home, call.session_id, policy.max_children):
            return None
        return (
            f"this session has reached its limit of children ({policy.max_children}). "
            "Give the work to a child that is running, or do it yourself"
        )

    def _guide(self, start: SessionStartInput) -> SessionStartOutput | None:
        if start.source != "startup":
            return None
        with suppress(OSError):
            ledger.forget_old_sessions(self._home)
        try:
            policy, theirs = self._policy(), self._users_own(start.cwd)
        except (ConfigurationError, InputError) as error:
            return SessionStartOutput(_blocked(error))
        return guidance(policy, tuple(each for each in role_contracts() if each.agent_type not in theirs))

    def _brief(self, start: SubagentStartInput) -> SubagentStartOutput | None:
        with suppress(OSError):
            ledger.confirm_start(self._home, start.session_id, start.agent_id)
        contract = subagent_start_context(start)
        return contract if contract and start.agent_type not in self._users_own(start.cwd) else None

    def _policy(self) -> RoutingPolicy:
        return load_policy(state_path(self._home, POLICY))

    def _users_own(self, cwd: str) -> set[str | None]:
        return {role.name for role in find_roles(self._home, cwd) if role.is_users_own}


def pin_objection(role: Role, model: str, effort: str, policy: RoutingPolicy) -> str | None:
    """Judge the route that a child really gets when it is spawned in `role` with this model and effort."""
    if role.problem:
        return f"the route of this role cannot be checked: {role.problem.rstrip('.')}"
    if objection := policy._objection(role.model or model, role.effort or effort):
        return f"role {shown(role.name)} overrides the route in {role.path}, and {objection}"
    return None


def _blocked(error: Exception) -> str:
    return (
        f"Every subagent is blocked, because the routing policy cannot be applied. {error} "
        "Do not spawn; tell the user to run `fabrica router doctor`."
    )
