"""What the coding agent is told before the first prompt."""

import logging
import os
import platform
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

from fabrica.coding import agents_md
from fabrica.core.context import RunContext
from fabrica.core.text import some_of
from fabrica.core.tools import RegisteredTool
from fabrica.git.repository import GitError, Repository
from fabrica.skills.loading import Roots
from fabrica.skills.selection import skills_at_hand
from fabrica.system.paths import project_folders
from fabrica.system.settings import Settings

_log = logging.getLogger("fabrica")


@dataclass(frozen=True)
class Loaded:
    instructions: str
    skill_tools: Sequence[RegisteredTool]
    branch: str
    sections: Mapping[str, str]  # the parts of `instructions`, by what a user would call them
    agents_md: str


class CodingContext:
    """An agent's `instructions`. They are read at the first use and then never change, so the prompt cache hits."""

    def __init__(self, root: Path, instructions: str, skill_roots: Roots | None, settings: Settings | None) -> None:
        self._root = root
        self._instructions = instructions
        self._skill_roots = skill_roots
        self._settings = settings

    def __call__(self, context: RunContext[Any] | None = None) -> str:
        if context:  # what changes between the runs of a session is said in a note, to keep the prefix
            context.inbox.note("AGENTS.md", self.loaded.agents_md)
            context.inbox.note("today", f"Date: {time.strftime('%Y-%m-%d')}\nGit branch: {self.loaded.branch}")
        return self.loaded.instructions

    @cached_property
    def loaded(self) -> Loaded:
        files = self._agents_files()
        skills_text, skill_tools, skills = skills_at_hand(self._root, self._skill_roots, self._settings)
        built_in = resources.files(__package__).joinpath("instructions.md").read_text(encoding="utf-8")
        # What changes least comes first, so that other sessions share as much of the prefix as they can.
        sections = {
            "Instructions": built_in.strip(),
            "Your instructions": self._instructions.strip(),
            "Skills": skills_text,
            "Environment": self._environment(),
        }
        if files:
            _log.info("Instructions: %s", ", ".join(file.path for file in files))
        if skills:
            _log.info("Skills: %s", some_of(skills, limit=30))
        instructions = "\n\n".join(filter(None, sections.values()))
        return Loaded(instructions, skill_tools, self._branch(), sections, "\n\n".join(file.quoted() for file in files))

    def _agents_files(self) -> list[agents_md.AgentsFile]:
        project = project_folders(self._root)[-1]
        folder = self._root.relative_to(project).as_posix()
        files = agents_md.project_files([folder], agents_md.disk_reader(project, self._settings))
        user_file = agents_md.user_file()
        return [user_file, *files] if user_file else files

    def _environment(self) -> str:
        system = f"{platform.system()} {platform.machine()}".replace("Darwin", "macOS")
        return f"Workspace: {self._root}\nSystem: {system}"

    def _branch(self) -> str:
        with suppress(GitError):
            branch = Repository(self._root).line("symbolic-ref", "--quiet", "--short", "HEAD", may_be_absent=True)
            return os.fsencode(branch).decode(errors="replace") or "none (detached HEAD)"
        return "none (not a repository)"
