"""`fabrica fabric`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fabrica import fabric
from fabrica.cli.options import json_option, model_options
from fabrica.cli.output import JSON_WANTED, fail, global_flag, note, print_json, report_usage, say
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.records import to_json
from fabrica.fabric.errors import NotFoundError
from fabrica.system.files import decode_text, read_text
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.fabric import FabricResult, TaskEvent
    from fabrica.fabric.options import FabricOptions

_MAX_INPUT_BYTES = 16 * 2**20
_names = click.argument("names", metavar="[PACKAGE] AGENT", nargs=-1)
_framework = click.option("--framework", metavar="RUNTIME", help="native, crewai, langgraph, strands or auto.")


@click.group("fabric")
def command() -> None:
    """Run teams of agents from a manifest, natively or on CrewAI, LangGraph or Strands."""


@command.command("list")
@click.argument("package", required=False)
@_framework
@json_option
def list_agents(package: str | None, framework: str | None, as_json: bool) -> None:
    """List the project's fabric agents."""
    from fabrica.fabric.runners.registry import runtime_name

    with _reporting():
        packages = fabric.list_fabric_agents(package, runtime_name(framework))
    agents = [{"package": name, **agent} for name, listed in packages.items() for agent in listed]
    if as_json:
        print_json({"fabric_agents": agents})
    elif not agents:
        note("No fabric agents found. Describe one in .fabric/manifest.yaml.")
    else:
        _table(
            [each["package"], each["name"], each["required_framework"] or "", each["description"]] for each in agents
        )


@command.command()
@_names
@json_option
def info(names: tuple[str, ...], as_json: bool) -> None:
    """Check a fabric agent, and show its agents, tools and task graph."""
    from fabrica.fabric.drawing import draw_tasks
    from fabrica.fabric.references import parse_reference
    from fabrica.fabric.team import parse_team

    with _reporting():
        config = _find(names, None)
        team = parse_team(config)
        tools = dict.fromkeys(parse_reference(each) for member in team.members.values() for each in member.tools)
    grants = [each for each in tools if each.needs_grant]
    runtime = config["required_framework"] or fabric.detect_framework(config["preferred_framework"])
    if as_json:
        print_json(
            {
                "package": config["config_dir"].parent.name,
                **{key: config[key] for key in ("name", "description", "required_framework", "preferred_framework")},
                "runtime": runtime,
                "inputs": team.inputs,
                "grants": [each.written for each in grants],
                "knowledge": [str(path.relative_to(config["config_dir"])) for path in team.knowledge],
                "agents": list(team.members.values()),
                "tasks": team.tasks,
            }
        )
        return
    say(f"{team.name}: {team.description}" if team.description else team.name)
    say(f"Runtime: {runtime}{' (required)' if config['required_framework'] else ''}")
    say(f"Inputs: {', '.join(team.inputs) or 'none'}\n\nAgents")
    _table(["  " + each.name, each.role, ", ".join(each.tools)] for each in team.members.values())
    say("\nTasks\n" + "\n".join(f"  {line}".rstrip() for line in draw_tasks(team)))
    if grants:
        say("\nNeeds your grant")
        _table([f"  --allow-tool {each.written}", each.effect] for each in grants)


@command.command()
@json_option
def runners(as_json: bool) -> None:
    """List the runtimes and CLI runners, and which are installed."""
    runtimes = fabric.get_framework_info()
    programs: list[dict[str, Any]] = []
    for runner in map(fabric.get_cli_runner, fabric.get_available_cli_runners()):
        install = runner.profile.install_cmd or runner.profile.docs_url
        about = {"description": runner.profile.description, "install": install, "available": runner.is_available()}
        programs.append({"name": runner.runner_name, **about, "required_env": runner.get_required_env_vars()})
    if as_json:
        print_json({"runtimes": runtimes, "runners": programs})
        return
    for title, listed in (("Runtimes (--framework)", runtimes), ("\nCLI runners (--runner)", programs)):
        say(title)
        _table(
            [
                f"  {each['name']}",
                *(("ready", each["description"]) if each["available"] else ("missing", each["install"])),
            ]
            for each in listed
        )


command.add_command(click.Command("list-runners", callback=runners.callback, params=runners.params, hidden=True))


@command.command()
@_names
@click.option("--input", "-i", "text", metavar="TEXT", help="The text for {input}.")
@click.option("--file", "-f", metavar="FILE", help="Read that text from a file, or with - from standard input.")
@click.option("--var", "variables", multiple=True, metavar="NAME=TEXT", help="The text for {NAME}. Repeatable.")
@_framework
@click.option("--runner", metavar="PROFILE", help="Hand the work to a program, such as codex. AGENT is then optional.")
@click.option("--auto-approve/--no-auto-approve", help="Let that program change files without asking.")
@click.option("--allow-tool", "allow_tools", multiple=True, metavar="REF", help="Grant a tool. Repeatable.")
@click.option("--mcp-config", type=click.Path(dir_okay=False), help="The JSON file of the servers in mcp:// tools.")
@click.option("--workspace", type=click.Path(exists=True, file_okay=False), help="The folder that tools work in.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Stop after this long.")
@json_option
@model_options
def run(
    names: tuple[str, ...],
    text: str | None,
    file: str | None,
    variables: tuple[str, ...],
    framework: str | None,
    runner: str | None,
    auto_approve: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a fabric agent, and print the result of its last task.

    \b
      fabrica fabric run review -i "src/app.py"
      fabrica fabric run review -i "src/app.py" --framework langgraph
      fabrica fabric run --runner codex -i "Explain the build"
    """
    if runner and framework:
        raise click.UsageError("Give --framework or --runner, not both.")
    if auto_approve and not runner:
        raise click.UsageError("--auto-approve is for --runner. Grant a manifest's tools with --allow-tool.")
    started = time.monotonic()
    # Frameworks and users' tools print, and stdout is for the answer alone.
    with _reporting(), redirect_stdout(sys.stderr):
        inputs = _inputs(text, file, variables)
        if runner and (not names or _is_package(names)):
            if variables:
                raise click.UsageError("--var needs a fabric agent. Give the whole task with -i or -f.")
            result = _run_program(runner, names, inputs.get("input", ""), auto_approve, options)
        else:
            result = _run_team(names, inputs, framework, runner, auto_approve, options)  # type: ignore[arg-type]
    if as_json:
        print_json(
            {
                "status": result.status,
                "success": result.succeeded,
                "output": result.output_text if result.succeeded else None,
                "error": result.error,
                "runner" if runner else "framework_used": result.runtime,
                "duration_ms": round((time.monotonic() - started) * 1000),
                "tasks": result.task_outputs,
                "usage": None if runner else result.usage,
            }
        )
    elif result.succeeded:
        say(result.output_text.removesuffix("\n"))
    report_usage(result.usage_by_model)
    if not result.succeeded:
        fail(str(result.error))


def _run_team(
    names: tuple[str, ...],
    inputs: dict[str, str],
    framework: str | None,
    profile: str | None,
    auto_approve: bool,
    options: "FabricOptions",
) -> "FabricResult":
    import asyncio

    from fabrica.cli.render import ask_on_terminal
    from fabrica.fabric.runners.local_cli import ProgramRunner
    from fabrica.fabric.runners.registry import runtime_name, select_runtime
    from fabrica.fabric.team import INPUT_ALIASES, parse_team

    config = _find(names, runtime_name(framework))
    team = parse_team(config)
    team.with_inputs(inputs)  # a missing input is reported before any question is asked
    if team.inputs and (unused := inputs.keys() - {*team.inputs, "input", *INPUT_ALIASES}):
        note(f"Warning: no text uses --var {', '.join(sorted(unused))}. The inputs are: {', '.join(team.inputs)}.")
    options["ask"] = ask_on_terminal if sys.stderr.isatty() else None
    if profile is None:
        runner = fabric.get_runner(select_runtime(framework, config), **options)
    elif config["required_framework"]:
        raise FabricaError(
            f"`{team.name}` requires {config['required_framework']}. Drop --runner.", code="runtime_conflict"
        )
    else:
        program = fabric.get_cli_runner(profile, _flagged_model(options["settings"]))
        runner = ProgramRunner(program, auto_approve=auto_approve, **options)
    return asyncio.run(runner.prepare(team).run(inputs, on_event=_Progress(len(team.tasks))))


def _run_program(
    profile: str, package: tuple[str, ...], task: str, auto_approve: bool, options: dict[str, Any]
) -> "FabricResult":
    folder = options["workspace"] or (fabric.discover_packages()[package[0]].parent if package else Path.cwd())
    program = fabric.get_cli_runner(profile, _flagged_model(options["settings"]))
    output = program.run(task, folder, auto_approve=auto_approve, timeout=options["timeout"])
    return fabric.FabricResult("success", output, runtime=profile)


class _Progress:
    """A line as each task starts and ends; on a terminal, its tool calls and retries too."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._started: dict[str, float] = {}
        self._chatty = sys.stderr.isatty() or global_flag("verbose_diagnostics")

    def __call__(self, update: "TaskEvent") -> None:
        task, event = update.task, update.event
        if update.phase == "start":
            self._started[task] = time.monotonic()
            note(f"{task}: started ({update.agent})")
        elif event is None:
            self._done += update.phase == "finish"
            ending = f"done ({self._done} of {self._total})" if update.phase == "finish" else "failed"
            note(f"{task}: {ending} after {time.monotonic() - self._started[task]:.1f} s")
        elif event.event_type == "retry" and event.delay and (self._chatty or event.delay > 5):
            note(f"{task}: {event.message} Trying again in {event.delay:,.1f} s.")
        elif event.event_type == "tool" and self._chatty and event.result is None:
            note(f"{task}: > {event.tool_name} {to_json(event.arguments)}"[:160])
        elif event.event_type == "tool" and self._chatty and event.result and not event.result.ok:
            note(f"{task}:   failed: {event.result.error}".partition("\n")[0][:160])


def _inputs(text: str | None, file: str | None, variables: tuple[str, ...]) -> dict[str, str]:
    if text is not None and file is not None:
        raise click.UsageError("Give --input or --file, not both.")
    if wrong := [each for each in variables if "=" not in each[1:]]:
        raise click.UsageError(f"--var takes NAME=TEXT, not {wrong[0]!r}.")
    if file == "-":
        data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1) if sys.stdin else b""
        if len(data) > _MAX_INPUT_BYTES:
            raise InputError(f"The piped input is over {_MAX_INPUT_BYTES >> 20} MiB. Pipe less.")
        text = decode_text(data, "The piped input")
    elif file is not None:
        text = read_text(file, max_bytes=_MAX_INPUT_BYTES)
    if text is not None and not text.strip():  # an unset variable or an empty pipe is not worth a team's requests
        raise InputError("The input is blank. Give text with -i TEXT or -f FILE.", code="missing_input")
    inputs = {name: value for name, _, value in (each.partition("=") for each in variables)}
    return inputs if text is None else {**inputs, "input": text}


def _find(names: tuple[str, ...], framework: str | None) -> dict[str, Any]:
    if len(names) not in (1, 2):
        raise click.UsageError("Name a fabric agent, after its package if needed. See: fabrica fabric list")
    return fabric.find_fabric_agent(*reversed(names), framework=framework)


def _is_package(names: tuple[str, ...]) -> bool:
    """Whether a lone name is only the package that a program should work in."""
    if len(names) > 1 or names[0] not in fabric.discover_packages():
        return False
    return all(agent["name"] != names[0] for agents in fabric.list_fabric_agents().values() for agent in agents)


def _flagged_model(settings: Settings | None) -> str | None:
    """Another program has its own settings, so ours do not reach it."""
    return settings.model if settings and settings.sources.get("model") == "--model" else None


def _table(rows: Iterator[list[str]]) -> None:
    cells = [[cell.replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width).rstrip())


@contextmanager
def _reporting() -> Iterator[None]:
    """Like any other failure, but with `success` in the JSON, and status 2 for a name that does not exist."""
    try:
        yield
    except FabricaError as error:
        if click.get_current_context().meta.get(JSON_WANTED):
            print_json({"status": error.code, "success": False, "error": str(error)})
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, NotFoundError) else 1)
