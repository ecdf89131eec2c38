"""A task's `output_file`: the grant that it needs, and writing it inside the workspace."""

import logging
from dataclasses import replace
from pathlib import Path

from fabrica.agent.toolsets import Access, build_tools
from fabrica.core import threads
from fabrica.core.errors import ToolError
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.documents import located, problem
from fabrica.fabric.options import FabricOptions
from fabrica.fabric.references import OUTPUT_GRANT, grant_names, parse_reference
from fabrica.fabric.team import Team
from fabrica.fabric.toolkit import Toolkit
from fabrica.system.exclusions import settings_for
from fabrica.system.outputs import protecting
from fabrica.system.yaml_text import Text


def with_granted_files(team: Team, toolkit: Toolkit, options: FabricOptions) -> Team:
    """Without a grant the team still runs, and only its files are left out."""
    files = [task.output_file for task in team.tasks if task.output_file]
    if not files or _is_granted(team, files, toolkit, options):
        return team
    for file in files:
        message = f"{file} will not be written. To grant that (`allow_tools=`), add: --allow-tool {OUTPUT_GRANT}"
        logging.getLogger("fabrica").warning("%s", located(file, message))
    return replace(team, tasks=tuple(replace(task, output_file="") for task in team.tasks))


def check_files(team: Team, access: Access) -> None:
    """Refuse a path that `write_file` would refuse, before the task is paid for."""
    if not (files := [task.output_file for task in team.tasks if task.output_file]):
        return
    from fabrica.tools.files.confinement import Workspace

    workspace = Workspace(str(access.root), settings_for(access.root, access.settings))
    for file in files:
        try:
            folder, relative = workspace.resolve(file, writing=True)
        except ToolError as error:
            raise problem(file, f"`output_file` cannot be written. {error} Choose another path.") from None
        if file.endswith("/") or (folder.root / relative).is_dir():
            raise problem(file, f"`output_file` names the folder {file}. Add a file's name.")
        if blocker := next((each for each in relative.parents if (folder.root / each).is_file()), None):
            raise problem(file, f"`output_file` cannot be written: {blocker} is a file. Choose another path.")


async def write_file(path: str, text: str, access: Access) -> None:
    tool = build_tools(["write"], replace(access, approved=["write"]))["write_file"]
    assert isinstance(tool, RegisteredTool)
    with protecting(_resolved(path, access)):
        await threads.call(tool.handler, {"path": str(path), "content": text.removesuffix("\n") + "\n"})


def _resolved(path: str, access: Access) -> Path:
    from fabrica.tools.files.confinement import Workspace

    workspace = Workspace(str(access.root), settings_for(access.root, access.settings))
    folder, relative = workspace.resolve(path, writing=True)
    return folder.root / relative


def _is_granted(team: Team, files: list[str], toolkit: Toolkit, options: FabricOptions) -> bool:
    if team.folder is None and not any(isinstance(file, Text) for file in files):
        return True  # a dict that the caller wrote is the caller's own word
    names = grant_names(options.get("allow_tools") or ())
    if OUTPUT_GRANT in names or parse_reference("write_file") in toolkit.granted:
        return True
    ask = options.get("ask")
    detail = "\n".join(located(file, f"a task's result replaces {file}.") for file in files)
    return ask is not None and ask(f"Allow {OUTPUT_GRANT} for this run?", detail) is True
