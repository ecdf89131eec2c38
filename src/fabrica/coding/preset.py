"""`coding_agent`: an `Agent` with the instructions and tools for work on a project."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Unpack

from fabrica.agent.facade import Agent, AgentOptions
from fabrica.coding.context import CodingContext
from fabrica.coding.nested import NestedInstructions
from fabrica.coding.tools import AskUser, SkillTools, question_tool
from fabrica.coding.undo.toolset import recorded
from fabrica.core.approval import Approver
from fabrica.skills.loading import Roots
from fabrica.system.settings import Settings
from fabrica.tools.approval import Ask, AskApprover
from fabrica.tools.shell.running import Commands
from fabrica.tools.workspace import coding_tools


def coding_agent(
    root: str | os.PathLike[str] = ".",
    *,
    instructions: str = "",
    ask: Ask | Approver | None = None,
    ask_user: AskUser | None = None,
    approved: Collection[str] = (),
    add_dirs: Sequence[str | os.PathLike[str]] = (),
    allow_network: bool = False,
    skill_roots: Roots | None = None,
    settings: Settings | None = None,
    output_type: object = None,
    commands: Commands | None = None,
    **options: Unpack[AgentOptions],
) -> Agent[Any]:
    """The agent behind `fabrica code`: it reads, searches, patches and runs commands in one folder.

    It follows the project's AGENTS.md files, and can load the skills at hand. Both are read at its first run. With a
    `session`, `fabrica sessions undo` can take each turn back.

        agent = coding_agent(".", approved=["write", "shell"], session="fix-tests")
        print(agent.run_sync("Make the failing test pass.").output_text)

    Args:
        root: The workspace.
        instructions: Added to the built-in ones.
        ask: `ask(question, preview)` is shown each diff or command first. It answers as `approve` does.
        ask_user: `ask_user(question, options)` returns the user's answer. Without it, the model cannot ask.
        approved: What needs no question: "write", "shell". Leaving the sandbox always needs one.
        add_dirs: More folders that it may change.
        allow_network: Give every command the network.
        skill_roots: Folders of skills, instead of the default ones.
        settings: Settings that are already loaded.
        output_type: As for `Agent`.
        commands: Internal.
        **options: Any other argument of `Agent`. Its `tools` are added to the built-in ones.
    """
    folder = Path(os.path.abspath(os.path.expanduser(root)))
    context = CodingContext(folder, instructions, skill_roots, settings)
    if callable(ask):
        ask = AskApprover(ask)
    options["approve"] = options.get("approve") or ask  # so that child agents ask too
    built_in = coding_tools(
        folder,
        ask=ask,
        approved=approved,
        settings=settings,
        add_dirs=add_dirs,
        allow_network=allow_network,
        commands=commands,
    )
    nested = NestedInstructions(folder, settings)
    tools = recorded([*map(nested.watching, built_in), *(options.get("tools") or ())], [folder, *add_dirs], settings)
    if ask_user:
        tools.append(question_tool(ask_user))
    options["tools"] = [*tools, SkillTools(context)]
    options.setdefault("project", str(folder))
    options.setdefault("compact_at", (settings or Settings).compact_at)
    return Agent(context, output_type=output_type, **options)
