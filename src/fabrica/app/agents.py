"""From the agent flags that commands share to an `Agent`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fabrica.agent.facade import Agent, Tool
from fabrica.agent.toolsets import Access, build_tools
from fabrica.app.spec import CODING_SETS, AgentSpec
from fabrica.core.errors import ConfigurationError
from fabrica.core.ports import Model
from fabrica.models.providers import load_model
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.coding.tools import AskUser
    from fabrica.sessions import Session
    from fabrica.tools.mcp import McpServer
    from fabrica.tools.mcp.toolset import McpTools
    from fabrica.tools.permissions import Permissions
    from fabrica.tools.shell.running import Commands


def build_agent(
    spec: AgentSpec,
    settings: Settings,
    *,
    permissions: "Permissions | None" = None,
    session: "Session | None" = None,
    model: Model | None = None,
    ask_user: "AskUser | None" = None,
    mcp_tools: Sequence[Tool] | None = None,
    verbose: bool = False,
    commands: "Commands | None" = None,
) -> Agent[Any]:
    """`mcp_tools` take the place of the spec's MCP servers, for a caller that keeps those open itself."""
    if mcp_tools is None:
        mcp_tools = [servers] if (servers := mcp_toolset(spec)) else []
    ask = permissions if permissions and permissions.person else None
    instructions = spec.instructions
    tools = [*_tools(spec, settings, ask, commands), *mcp_tools]
    if spec.skills or spec.resources or spec.skills_on_demand:
        from fabrica.skills.selection import skill_context

        roots = [Path(root) for root in spec.skill_roots]
        context, loaders = skill_context(
            spec.skills, spec.resources, roots, on_demand=spec.skills_on_demand, verbose=verbose, settings=settings
        )
        instructions = f"{instructions}\n\n{context}".strip()
        tools += loaders
    if spec.trace:
        from fabrica.integrations.otel import configure_exporter

        configure_exporter()
    if session and spec.can_write and not spec.coding:
        from fabrica.coding.undo.toolset import recorded

        tools = recorded(tools, [spec.workspace, *spec.add_dirs], settings)
    options = {"model": load_model(model, settings), "tools": tools, "session": session, **spec.agent_options()}
    options["approve"] = permissions
    if not spec.coding:
        return Agent(instructions, output_type=spec.output_schema, **options)
    from fabrica.coding import coding_agent

    return coding_agent(
        spec.workspace,
        instructions=instructions,
        ask=ask,
        ask_user=ask_user,
        commands=commands,
        approved=spec.approve,
        add_dirs=spec.add_dirs,
        allow_network=spec.allow_network,
        skill_roots=spec.skill_roots,
        settings=settings,
        output_type=spec.output_schema,
        **options,
    )


def session_for(name: str, spec: AgentSpec, settings: Settings) -> "Session":
    """A session that remembers how its agent was made. No credential is among these settings."""
    from fabrica.sessions import Session

    chosen = {key: getattr(settings, key) for key in ("provider", "model", "reasoning_effort", "verbosity")}
    chosen["base_url"] = settings.shown_base_url
    return Session(name, options={"agent": spec.to_dict(), "settings": chosen})


def mcp_toolset(
    spec: AgentSpec, patience: float | None = None, more: "Mapping[str, McpServer] | None" = None
) -> "McpTools | None":
    """The spec's servers, and `more`. `patience` is how many seconds one slow server may hold up the others."""
    if not spec.mcp_config and not more:
        return None
    from fabrica.tools.mcp.config import read_config
    from fabrica.tools.mcp.toolset import McpTools

    servers = dict(more or {})
    if not spec.mcp_config:
        return McpTools(servers, patience=patience)
    config = read_config(spec.mcp_config)
    if spec.mcp_tools:
        only = [config.selection(text) for text in spec.mcp_tools]
        names = {each if isinstance(each, str) else each[0] for each in only}
        return McpTools(servers | config.named(sorted(names)), only=[*only, *servers])
    if config.problems and not config.servers:  # the run would spend quota without any of the tools that it is for
        raise ConfigurationError("\n".join(map(config.refusal, config.problems)))
    return McpTools(servers | config.usable(), patience=patience)


def _tools(spec: AgentSpec, settings: Settings, ask: "Permissions | None", commands: "Commands | None") -> list[Tool]:
    sets = [name for name in spec.tools if not (spec.coding and name in CODING_SETS)]
    if "shell" in sets:
        from fabrica.system.sandbox.runners import why_no_commands

        if problem := why_no_commands(settings, network=spec.allow_network):
            raise ConfigurationError(f"--tools shell needs a sandbox, and {problem}", code="sandbox_unavailable")
    access = Access(Path(spec.workspace), settings, ask, spec.approve, spec.add_dirs, spec.allow_network, commands)
    return list(build_tools(sets, access).values())
