"""The flags that describe an agent, shared by `run`, `chat`, `code` and `batch`."""

import os
from collections.abc import Collection
from dataclasses import fields, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from fabrica.agent.toolsets import TOOL_SETS
from fabrica.app.spec import CODING_SETS, AgentSpec
from fabrica.cli.options import Command, given_flags, quota_options, skill_root_option, stack
from fabrica.cli.schemas import read_schema
from fabrica.core.errors import ConfigurationError, InputError
from fabrica.system.files import read_text
from fabrica.system.settings import Settings

_MAX_INSTRUCTIONS_BYTES = 2**20


class _Names(click.Choice[str]):
    """Choices that may be repeated or joined with commas."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return [click.Choice.convert(self, name.strip(), param, ctx) for name in value.split(",")]


budget_options = stack(
    click.option(
        "--max-steps",
        type=click.IntRange(1),
        default=AgentSpec.max_steps,
        metavar="N",
        help="Stop after this many model requests.  [default: 128]",
    ),
    click.option("--max-tokens", type=click.IntRange(1), metavar="N", help="Stop once this many tokens are used."),
    click.option(
        "--max-credits",
        type=click.FloatRange(0, min_open=True),
        metavar="N",
        help="Stop once this many credits are spent, by estimate. It covers a whole chat or batch.",
    ),
    click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Stop after this long."),
    quota_options,
)
_options = stack(
    click.option("--instructions", default="", metavar="TEXT", help="How the agent should behave."),
    click.option("--instructions-file", type=click.Path(dir_okay=False), help="Read the instructions from this file."),
    click.option(
        "--output-schema",
        metavar="FILE|FIELDS",
        help='What the answer must match: a JSON Schema, or fields such as "mood: good|bad, score int".',
    ),
    click.option("--skill", "skills", multiple=True, metavar="ID", help="An Agent Skill to follow. Repeatable."),
    click.option("--resource", "resources", multiple=True, metavar="ID:PATH", help="A skill's text file. Repeatable."),
    skill_root_option,
    click.option(
        "--load-skills-on-demand",
        "skills_on_demand",
        is_flag=True,
        help="Send only the skills' descriptions; the model loads the rest.",
    ),
    click.option(
        "--tools",
        multiple=True,
        type=_Names([*TOOL_SETS, "none"]),
        metavar="SETS",
        help=f"Any of: {', '.join(TOOL_SETS)}; or none.",
    ),
    click.option(
        "--approve",
        multiple=True,
        type=_Names(("write", "shell")),
        metavar="SETS",
        help="Do not ask before using these: write, shell.",
    ),
    click.option(
        "--workspace",
        default=".",
        type=click.Path(exists=True, file_okay=False),
        help="The folder that tools are confined to.  [default: .]",
    ),
    click.option(
        "--add-dir",
        "add_dirs",
        multiple=True,
        type=click.Path(exists=True, file_okay=False),
        help="Another folder that the file tools and commands may use. Repeatable.",
    ),
    click.option("--allow-network", is_flag=True, help="Let commands in the sandbox use the network."),
    click.option(
        "--no-sandbox",
        is_flag=True,
        default=None,
        help="Run commands unconfined. Only for a container that you throw away.",
    ),
    click.option(
        "--mcp-config", type=click.Path(dir_okay=False), help="Use the tools of the MCP servers in this file."
    ),
    click.option(
        "--mcp-tool",
        "mcp_tools",
        multiple=True,
        metavar="SERVER[/TOOL]",
        help="Offer only these MCP tools. Each one costs quota on every step. Repeatable.",
    ),
    budget_options,
    click.option("--trace", is_flag=True, help="Export OpenTelemetry spans."),
    click.option("--trace-content", is_flag=True, help="The same, with prompts and answers in them."),
)


_session_options = stack(
    click.option(
        "--mode",
        type=click.Choice(("plan", "ask", "auto")),
        default="ask",
        help="Change nothing, ask before a change, or allow what stays inside the sandbox.  [default: ask]",
    ),
    click.option("--session", metavar="NAME", help="Keep the conversation under this name, or continue it."),
    click.option(
        "--continue",
        "-c",
        "latest",
        is_flag=True,
        help="Continue this folder's latest session, with its model, tools and instructions.",
    ),
)


def agent_options(command: Command) -> Command:
    """Add the flags. The command gets them as `spec`."""

    @wraps(command)
    def with_spec(*arguments: Any, **values: Any) -> Any:
        _take_instructions_file(values)
        spec = _checked(_take_spec(values))
        if "settings" in values:  # else the command loads them, from its flags
            values["settings"] = _with_sandbox_flag(values.pop("no_sandbox"), spec, values["settings"])
        return command(*arguments, spec=spec, **values)

    return _options(with_spec)


def conversation_options(command: Command, *, coding: bool = False) -> Command:
    """`agent_options` with the user's configured defaults, and a `session`. Put it below `model_options`."""

    @wraps(command)
    def with_spec(*arguments: Any, settings: Settings, session: str | None, latest: bool, **values: Any) -> Any:
        if latest and session is not None:
            raise click.UsageError("Give --session or --continue, not both.")
        _refuse_stray_paths(values)
        _take_instructions_file(values)
        given = given_flags(values)
        named_sets = {name for names in values["tools"] for name in names}
        spec = _with_defaults(_take_spec(values), given, settings)
        if latest:
            from fabrica.app.sessions import continued, latest_session

            header = latest_session()
            session = header.name
            spec, settings = continued(header, spec, given, settings)
        if coding or spec.coding:
            _refuse_fewer_tools(named_sets)
            spec = replace(spec, coding=True, tools=tuple(dict.fromkeys((*CODING_SETS, *spec.tools))))
        settings = _with_sandbox_flag(values.pop("no_sandbox"), spec, settings)
        return command(*arguments, spec=_checked(spec), settings=settings, session=session, **values)

    return _session_options(_options(with_spec))


def coding_options(command: Command) -> Command:
    return conversation_options(command, coding=True)


def _refuse_fewer_tools(named: set[str]) -> None:
    """`--tools read` reads as a limit, but the coding agent's own tools cannot be taken away."""
    if named & {"none", *CODING_SETS} and not named >= set(CODING_SETS):
        raise click.UsageError(
            "The coding agent always has read, write and shell, and --tools only adds to them. To have it change "
            "nothing, use --mode plan. To choose the tools yourself, use `fabrica chat --tools`."
        )


def _take_spec(values: dict[str, Any]) -> AgentSpec:
    """Each flag has the name of its field."""
    flags = {field.name: values.pop(field.name) for field in fields(AgentSpec) if field.name in values}
    for key in ("tools", "approve"):
        flags[key] = tuple(dict.fromkeys(name for names in flags[key] for name in names if name != "none"))
    for key in ("skill_roots", "add_dirs"):
        flags[key] = tuple(map(os.path.abspath, flags[key]))
    for key in ("workspace", "mcp_config"):
        flags[key] = flags[key] and os.path.abspath(flags[key])
    flags["output_schema"] = read_schema(flags["output_schema"]) if flags["output_schema"] else None
    if values.pop("trace_content"):
        flags["trace"] = "content"
    return AgentSpec(**flags)


def _with_defaults(spec: AgentSpec, given: Collection[str], settings: Settings) -> AgentSpec:
    if unknown := [name for name in settings.tools if name not in TOOL_SETS]:
        choices = ", ".join(TOOL_SETS)
        raise ConfigurationError(f"{settings.sources['tools']}: `tools` names {unknown[0]!r}. The sets are: {choices}.")
    defaults = {key: getattr(settings, key) for key in ("instructions", "tools", "mcp_config") if key not in given}
    return replace(spec, **{key: value for key, value in defaults.items() if value})


def _with_sandbox_flag(no_sandbox: bool | None, spec: AgentSpec, settings: Settings) -> Settings:
    """It is a setting and no part of the spec, so a stored session or a submitted batch never carries it."""
    if not no_sandbox:
        return settings
    if "shell" not in spec.tools:
        raise click.UsageError("--no-sandbox is for commands. Add --tools shell.")
    return replace(settings, no_sandbox=True, sources={**settings.sources, "no_sandbox": "--no-sandbox"})


def _checked(spec: AgentSpec) -> AgentSpec:
    """Refuse a flag that would do nothing."""
    if idle := [name for name in spec.approve if name not in spec.tools]:
        raise click.UsageError(f"--approve {idle[0]} has nothing to approve. Add --tools {idle[0]}.")
    if spec.allow_network and "shell" not in spec.tools:
        raise click.UsageError("--allow-network is for commands. Add --tools shell.")
    if spec.add_dirs and not set(spec.tools) & set(CODING_SETS):
        raise click.UsageError("--add-dir is for the workspace tools. Add --tools read, write or shell.")
    if spec.mcp_tools and not spec.mcp_config:
        raise click.UsageError("--mcp-tool selects among the tools of MCP servers. Add --mcp-config FILE.")
    return spec


def _take_instructions_file(values: dict[str, Any]) -> None:
    """Replace `--instructions-file` with `--instructions`, as if its text had been typed."""
    path = values.pop("instructions_file")
    if path is None:
        return
    if values["instructions"]:
        raise click.UsageError("Give --instructions or --instructions-file, not both.")
    values["instructions"] = read_text(path, max_bytes=_MAX_INSTRUCTIONS_BYTES).strip()
    if not values["instructions"]:
        raise InputError(f"{path} is empty. Write the instructions in it, or drop --instructions-file.")
    click.get_current_context().set_parameter_source("instructions", click.core.ParameterSource.COMMANDLINE)


def _refuse_stray_paths(values: dict[str, Any]) -> None:
    """Refuse `--file *.py`: the shell gives the flag one name, and the others would become words of the prompt."""
    flags = {"--file": "files", "--image": "images", "--add-dir": "add_dirs", "--skill-root": "skill_roots"}
    for flag, name in flags.items():
        for path in values.get(name, ()):
            if stray := next((word for word in values.get("words", ()) if _is_like(word, Path(path))), None):
                raise click.UsageError(
                    f"{flag} takes one path, so {stray} would be read as a word of the prompt. Repeat the flag: "
                    f"{flag} {path} {flag} {stray}. If that word is meant, put the whole prompt in quotes."
                )


def _is_like(word: str, path: Path) -> bool:
    """Whether one pattern could have matched both. A folder's name is often a plain word, so it must be a sibling."""
    if path.is_dir():
        return os.path.isdir(word) and Path(word).parent == path.parent
    return os.path.isfile(word)
