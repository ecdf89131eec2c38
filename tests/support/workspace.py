"""Calling workspace tools as a model does."""

import subprocess
from pathlib import Path

from fabrica import Agent
from fabrica.core.messages import ToolCallResult
from fabrica.core.threads import iterate_sync
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import workspace_tools
from fabrica.tools.workspace import coding_tools

TOKEN = "ghp_" + "a1B2" * 9


def make(files):
    """Write files below the current folder."""
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def results(tools, *calls, **options):
    """The results of one response's calls."""
    result = Agent(model=ScriptedModel(Reply(calls=calls), "done"), tools=tools, **options).run_sync("go")
    assert result.succeeded, result.error
    return [item for item in result.history if isinstance(item, ToolCallResult)]


def coder(root=".", **options):
    """As `caller`, with the coding agent's tools."""
    tools = coding_tools(root, **{"approved": ["write", "shell"], **options})
    return lambda tool, /, **arguments: results(tools, (tool, arguments))[0]


def progress(tools, tool, /, **arguments):
    """The texts that one call reports while it works."""
    agent = Agent(model=ScriptedModel(Reply(calls=[(tool, arguments)]), "done"), tools=tools)
    return [event.text for event in iterate_sync(agent.run_stream("go")) if event.event_type == "progress"]


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


def tree(folder="."):
    """Every file below `folder`, with its bytes."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def commit_all(folder="."):
    command = "git init -q && git add -A && git -c user.name=a -c user.email=a@b commit -qm change"
    subprocess.run(command, shell=True, check=True, cwd=folder)


def caller(root=".", **options):
    """`call(tool, **arguments)` gives the result. Everything is granted unless `options` say otherwise."""
    tools = workspace_tools(root, **{"write": True, "shell": True, "approved": ["write", "shell"], **options})
    return lambda tool, /, **arguments: results(tools, (tool, arguments))[0]
