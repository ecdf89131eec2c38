"""The four managed roles, and what the root session and each child are told when they start."""

from dataclasses import dataclass

from fabrica.router.policy import PROHIBITED_EFFORT, RoutingPolicy, load_policy
from fabrica.router.protocol import SessionStartInput, SessionStartOutput, SubagentStartInput, SubagentStartOutput

MANAGED_MARK = " (Fabrica role)"  # ends each description, and so tells our role from a user's of the same name


@dataclass(frozen=True)
class RoleContract:
    """A managed role: its name, the description that a parent sees, and what the child is told."""

    agent_type: str
    description: str
    developer_instructions: str


_CONTRACTS = (
    RoleContract(
        "researcher",
        f"Answers one bounded question from primary sources, with citations.{MANAGED_MARK}",
        "Your role is researcher. Answer the question in your brief and no other. Work from primary sources: the "
        "code, official documents, and the output of commands that you ran. Change no files. Lead your report with "
        "the answer, give the path or address behind each claim, mark what you inferred, and say what you could not "
        "find out.",
    ),
    RoleContract(
        "reviewer",
        f"Checks a change for defects and reports them by severity. Edits nothing.{MANAGED_MARK}",
        "Your role is reviewer. Judge the change in your brief against what it is meant to do, reading its callers "
        "and tests too. Change no files. Report defects, worst first, each with its file and line, an input that "
        "triggers it and what then goes wrong. Leave out matters of taste. If you find nothing, say so, and say what "
        "you did not check.",
    ),
    RoleContract(
        "architecture_explorer",
        f"Maps how part of a codebase fits together and where a change belongs.{MANAGED_MARK}",
        "Your role is architecture_explorer. Map the part of the system in your brief: its entry points, who owns "
        "which state, how data flows, and which way the dependencies point. Follow real calls, not names. Change no "
        "files. Report the map with paths, then the places where the intended change could go and what each would "
        "disturb. The choice is your parent's.",
    ),
    RoleContract(
        "interface_designer",
        f"Designs one API or module boundary, with usage and trade-offs.{MANAGED_MARK}",
        "Your role is interface_designer. Design the interface in your brief from its callers' side, within the "
        "constraints given. Change no files, and do not implement it. Report the signatures and types, an example "
        "of use, the invariants and errors, what the interface hides, and the strongest alternative with your "
        "reason for passing it over.",
    ),
)


def role_contracts() -> tuple[RoleContract, ...]:
    """The four roles that the installer declares."""
    return _CONTRACTS


def session_start_context(
    hook_input: SessionStartInput, policy: RoutingPolicy | None = None
) -> SessionStartOutput | None:
    """Routing guidance for a root session that starts afresh."""
    return guidance(policy or load_policy(), _CONTRACTS) if hook_input.source == "startup" else None


def subagent_start_context(hook_input: SubagentStartInput) -> SubagentStartOutput | None:
    """The contract of a managed role. Other roles are left as they are."""
    for contract in _CONTRACTS:
        if contract.agent_type == hook_input.agent_type:
            return SubagentStartOutput(contract.developer_instructions)
    return None


def guidance(policy: RoutingPolicy, contracts: tuple[RoleContract, ...]) -> SessionStartOutput:
    lines = [
        # Codex's own prompt says to leave the model and effort unset unless the user asks for them.
        "The user has set a routing policy for subagents, and asks you to set agent_type, model and reasoning_effort "
        "on every spawn_agent call, even where the tool does not list them. A call without them is denied.",
        "Routes for routine work, as model/reasoning_effort, from least to most capable. Take the first that is "
        f"enough for the task: {', '.join(map(str, policy.routine))}.",
    ]
    if policy.conditional:
        lines.append(
            "Escalate only when a routine route has fallen short, or when a mistake would be costly and hard to "
            f"undo: {', '.join(map(str, policy.conditional))}."
        )
    lines += [
        f"Any other route is denied, and reasoning effort '{PROHIBITED_EFFORT}' is prohibited for children.",
        "Give each child a message that stands alone. If the tool takes task_name, set it, and set fork_turns to "
        '"none". Otherwise pass message or items, and leave fork_context unset.',
    ]
    if policy.max_children is not None:
        lines.append(f"This session may start at most {policy.max_children} children in all.")
    if not policy.allow_nested:
        lines.append("Children may not spawn children of their own.")
    lines.append("For agent_type, use any role that the tool offers, such as:")
    lines += [f"- {each.agent_type}: {each.description.removesuffix(MANAGED_MARK)}" for each in contracts]
    lines.append("- default: Any other work.")
    return SessionStartOutput("\n".join(lines))
