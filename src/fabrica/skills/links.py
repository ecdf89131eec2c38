"""Where a skill's text may really be. People share one text between skills, or between agents, with links."""

import os
from pathlib import Path

from fabrica.skills.skill import SKILL_FILE, SkillError
from fabrica.system.exclusions import settings_for
from fabrica.system.paths import project_folders
from fabrica.system.secret_paths import private_paths
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings

SKILLS_FOLDERS = (".agents/skills", ".claude/skills")
_MARKDOWN = (".md", ".markdown", ".mdc", ".mdx")


def located(skill_id: str, folder: Path, path: str, settings: Settings | None = None) -> tuple[Path, str]:
    """The folder to read `path` from, and its name there. A link may leave the skill, but not for just anywhere.

    A project's SKILL.md may link to Markdown in that project or in the user's skills. In the user's own skills, any
    file may link anywhere. No link opens a withheld file.
    """
    target = Path(os.path.realpath(folder / path))
    if target.is_relative_to(folder):
        return folder, path
    project = _project_of(folder)
    stays_near = any(target.is_relative_to(place) for place in (project, *_users_roots()))
    is_shared_text = path == SKILL_FILE and target.suffix.lower() in _MARKDOWN and stays_near
    if not (is_users_own(skill_id, folder) or is_shared_text):
        raise SkillError(
            f"`{skill_id}:{path}` is a link that leaves the skill. Copy the file into it.", code="invalid_path"
        )
    if _is_withheld(target, project, settings_for(project, settings)):
        raise SkillError(f"`{skill_id}:{path}` links to a file that is withheld from models.", code="secret_file")
    return target.parent, target.name


def is_users_own(skill_id: str, folder: Path | None) -> bool:
    return any(Path(os.path.realpath(root / skill_id)) == folder for root in _users_roots())


def _users_roots() -> list[Path]:
    return [Path(os.path.realpath(Path.home() / name)) for name in SKILLS_FOLDERS]


def _project_of(folder: Path) -> Path:
    """Its repository, or else what holds its `.agents` or `.claude`. The home is never a project."""
    above_agents = [each.parent for each in folder.parents if each.name in (".agents", ".claude")]
    candidates = [project_folders(folder)[-1], *above_agents[:1]]
    return next(
        (each for each in candidates if each != folder and not Path.home().resolve().is_relative_to(each)), folder
    )


def _is_withheld(target: Path, project: Path, settings: Settings) -> bool:
    # Codex keeps skills in its home, which is private otherwise.
    is_private = any(
        target.is_relative_to(path) and not target.is_relative_to(path / "skills") for path in private_paths(settings)
    )
    return is_private or ".git" in target.parts or target in SecretFiles(project, settings)
