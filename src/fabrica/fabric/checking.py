"""Checking a fabric agent's files. No model is called, no tool is imported and no server is started."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from fabrica.agent.toolsets import Access
from fabrica.core.errors import FabricaError
from fabrica.fabric.knowledge import read_knowledge
from fabrica.fabric.manifests import get_fabric_agent_config, load_manifest, manifest_entries
from fabrica.fabric.output_files import check_files
from fabrica.fabric.references import OUTPUT_GRANT, parse_reference
from fabrica.fabric.team import Team, parse_team
from fabrica.fabric.toolkit import workspace_of
from fabrica.system.settings import Settings


@dataclass
class Report:
    package: str
    name: str | None  # None if the manifest itself cannot be read
    status: str = "success"
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    grants: list[str] = field(default_factory=list)


def check_folder(folder: Path, settings: Settings, only: str | None = None) -> list[Report]:
    """A report on each fabric agent in a config folder, or `only` on one. Each has its first error."""
    try:
        names = [str(name) for name in manifest_entries(load_manifest(folder)) if only in (None, name)]
    except FabricaError as error:
        return [Report(folder.parent.name, None, error.code, str(error))]
    return [_check(folder, name, settings) for name in names]


def needed_grants(team: Team) -> dict[str, str]:
    """What to give `--allow-tool`, and the effect of each. An unknown tool raises `ManifestError`."""
    references = dict.fromkeys(parse_reference(each) for member in team.members.values() for each in member.tools)
    grants = {str(each.written): each.effect for each in references if each.needs_grant}
    if files := [task.output_file for task in team.tasks if task.output_file]:
        grants[OUTPUT_GRANT] = f"writes {', '.join(files)}"
    return grants


def _check(folder: Path, name: str, settings: Settings) -> Report:
    report = Report(folder.parent.name, name)
    with _collecting(report.warnings):
        try:
            team = parse_team(get_fabric_agent_config(folder, name))
            if "memory" in team.crew_options:
                logging.getLogger("fabrica").warning("`memory` of `%s` is ignored: it needs embeddings.", name)
            report.inputs = team.inputs
            report.grants = list(needed_grants(team))
            check_files(team, Access(workspace_of(folder, {}), settings))
            read_knowledge(team.knowledge, folder, settings)
        except FabricaError as error:
            report.status = error.code
            report.error = str(error)
    return report


@contextmanager
def _collecting(warnings: list[str]) -> Iterator[None]:
    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return True

    logger = logging.getLogger("fabrica")
    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)
