"""The validator. It denies a spawn or says nothing, and never rewrites one."""

from typing import Any

from fabrica.router.policy import PROHIBITED_EFFORT, PROHIBITED_REASON, RoutingPolicy, load_policy
from fabrica.router.protocol import PreToolUseDenyOutput, PreToolUseInput

ROUTING_FIELDS = ("agent_type", "model", "reasoning_effort")


def validate_pre_tool_use(
    hook_input: PreToolUseInput, policy: RoutingPolicy | None = None
) -> PreToolUseDenyOutput | None:
    """Judge a call by the document alone. Role files and `max_children` are the installed hook's to check."""
    if not is_spawn(hook_input):
        return None
    policy = policy or load_policy()
    objection = spawn_objection(hook_input, policy)
    return None if objection is None else denial_for(objection, policy)


def is_spawn(call: PreToolUseInput) -> bool:
    # Codex puts a namespace, which users can rename, in front of the name. An MCP server's tool is not Codex's.
    if call.tool_name == "Agent":  # the alias that matchers know it by
        return True
    return call.tool_name.endswith("spawn_agent") and not call.tool_name.startswith("mcp__")


def spawn_objection(call: PreToolUseInput, policy: RoutingPolicy) -> str | None:
    arguments = call.tool_input
    if not isinstance(arguments, dict):
        return "the arguments of spawn_agent must be an object"
    if arguments.get("reasoning_effort") == PROHIBITED_EFFORT:
        return PROHIBITED_REASON
    if call.agent_id is not None and not policy.allow_nested:
        return "a child may not spawn children. Do the work yourself, or report back to your parent"
    is_v2 = "task_name" in arguments or "fork_turns" in arguments
    required = (*ROUTING_FIELDS, "message", "task_name") if is_v2 else ROUTING_FIELDS
    if missing := [name for name in required if not _is_text(arguments.get(name))]:
        return f"spawn_agent needs an explicit, non-blank string for {', '.join(missing)}"
    if arguments.get("fork_context") is not None and arguments["fork_context"] is not False:
        return "fork_context must be false or omitted. Put what the child needs in its message"
    shape_objection = _v2_objection(arguments, policy) if is_v2 else _v1_objection(arguments)
    return shape_objection or policy._objection(arguments["model"], arguments["reasoning_effort"])


def denial_for(objection: str, policy: RoutingPolicy) -> PreToolUseDenyOutput:
    if objection == PROHIBITED_REASON:  # smoke tests compare this reason whole, so the routes travel beside it
        return PreToolUseDenyOutput(objection, policy._offer())
    return PreToolUseDenyOutput(f"{objection}. {policy._offer()}")


def _v2_objection(arguments: dict[str, Any], policy: RoutingPolicy) -> str | None:
    turns = arguments.get("fork_turns")
    if turns == "none":
        return None
    if not policy.allow_numeric_fork_turns:
        return 'fork_turns must be "none". Put what the child needs in its message'
    if isinstance(turns, str) and turns.isascii() and turns.isdigit() and turns.strip("0"):
        return None
    return 'fork_turns must be "none" or a positive integer in a string'


def _v1_objection(arguments: dict[str, Any]) -> str | None:
    message, items = arguments.get("message"), arguments.get("items")
    if (items is None and _is_text(message)) or (message is None and isinstance(items, list) and items):
        return None
    return "spawn_agent needs exactly one of message and items, and it may not be empty"


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())
