"""Hold Codex subagents to a routing policy: the policy, its hooks and their installer."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.router.documents import (
        handle_pre_tool_use_document,
        handle_session_start_document,
        handle_subagent_start_document,
    )
    from fabrica.router.errors import InstallationError, PolicyViolation, ProtocolViolation
    from fabrica.router.installer import (
        install_user_config,
        installation_status,
        plan_user_installation,
        rollback_user_config,
    )
    from fabrica.router.planning import InstallationReport
    from fabrica.router.policy import (
        Route,
        RoutingPolicy,
        conditional_routes,
        load_policy,
        routine_routes,
        validate_child_effort,
    )
    from fabrica.router.protocol import (
        PreToolUseDenyOutput,
        PreToolUseInput,
        SessionStartInput,
        SessionStartOutput,
        SubagentStartInput,
        SubagentStartOutput,
        encode_hook_output,
        parse_hook_input,
    )
    from fabrica.router.roles import RoleContract, role_contracts, session_start_context, subagent_start_context
    from fabrica.router.spawns import validate_pre_tool_use

__all__ = [
    "InstallationError",
    "InstallationReport",
    "PolicyViolation",
    "PreToolUseDenyOutput",
    "PreToolUseInput",
    "ProtocolViolation",
    "RoleContract",
    "Route",
    "RoutingPolicy",
    "SessionStartInput",
    "SessionStartOutput",
    "SubagentStartInput",
    "SubagentStartOutput",
    "conditional_routes",
    "encode_hook_output",
    "handle_pre_tool_use_document",
    "handle_session_start_document",
    "handle_subagent_start_document",
    "install_user_config",
    "installation_status",
    "load_policy",
    "parse_hook_input",
    "plan_user_installation",
    "role_contracts",
    "rollback_user_config",
    "routine_routes",
    "session_start_context",
    "subagent_start_context",
    "validate_child_effort",
    "validate_pre_tool_use",
]

__getattr__, __dir__ = lazy_exports(
    __name__,
    {
        "fabrica.router.documents": "handle_pre_tool_use_document handle_session_start_document "
        "handle_subagent_start_document",
        "fabrica.router.errors": "InstallationError PolicyViolation ProtocolViolation",
        "fabrica.router.installer": "install_user_config installation_status "
        "plan_user_installation rollback_user_config",
        "fabrica.router.planning": "InstallationReport",
        "fabrica.router.policy": "Route RoutingPolicy conditional_routes load_policy routine_routes "
        "validate_child_effort",
        "fabrica.router.protocol": "PreToolUseDenyOutput PreToolUseInput SessionStartInput SessionStartOutput "
        "SubagentStartInput SubagentStartOutput encode_hook_output parse_hook_input",
        "fabrica.router.roles": "RoleContract role_contracts session_start_context subagent_start_context",
        "fabrica.router.spawns": "validate_pre_tool_use",
    },
)
