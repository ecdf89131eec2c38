"""Finding skills in their roots, and loading them."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fabrica.skills.files import MAX_CHARS, read_document
from fabrica.skills.links import SKILLS_FOLDERS, located
from fabrica.skills.skill import SKILL_FILE, Skill, SkillError, parse_skill
from fabrica.system.paths import project_folders

MAX_SKILL_ID_CHARS = 120
Roots = Sequence[str | os.PathLike[str]]
_log = logging.getLogger("fabrica")


def skill_roots(given: Roots | None = None, cwd: Path | None = None) -> list[Path]:
    """The roots given, or else the default ones. Nearest first."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if given:
        return [(cwd or Path.cwd()) / os.path.expanduser(root) for root in given]
    folders = dict.fromkeys([*project_folders(cwd), Path.home()])
    return [folder / name for folder in folders for name in SKILLS_FOLDERS]


def load_skill(
    skill_id: str, roots: Roots | None = None, *, cwd: Path | None = None, max_chars: int = MAX_CHARS
) -> Skill:
    """Read the nearest skill with this id.

        print(load_skill("python-testing").description)

    Args:
        skill_id: The name of the skill's folder.
        roots: The folders that hold skills. By default, each `.agents/skills` and `.claude/skills` from `cwd` up to
            the repository's root, and those in your home.
        cwd: Where the search starts, and what relative roots are relative to.
        max_chars: A longer SKILL.md is refused.

    Raises:
        SkillError: The skill cannot be read. If there is no such skill, the code is `skill_not_found`.
    """
    skill_id = checked_id(skill_id)
    return read_skill(skill_id, nearest_folder(skill_id, skill_roots(roots, cwd)), max_chars)


def read_skill(skill_id: str, folder: Path, max_chars: int = MAX_CHARS, *, warn: bool = True) -> Skill:
    text = read_document(*located(skill_id, folder, SKILL_FILE), f"{skill_id}:{SKILL_FILE}", max_chars)
    skill = parse_skill(text, skill_id, folder)
    for warning in skill.warnings() if warn else ():
        _log.warning("Skill `%s`: %s.", skill_id, warning)
    return skill


def checked_id(skill_id: str, max_chars: int = MAX_SKILL_ID_CHARS) -> str:
    skill_id = skill_id.removesuffix("/")  # as a shell completes it
    if len(skill_id) > max_chars:
        raise SkillError(f"A skill's id has at most {max_chars} characters.", code="invalid_path")
    if skill_id in ("", ".", "..") or "/" in skill_id or not skill_id.isprintable():
        raise SkillError(
            "A skill's id is the name of its folder, not a path. Give the folder above it as a skill root.",
            code="invalid_path",
        )
    return skill_id


def nearest_folder(skill_id: str, roots: Sequence[Path]) -> Path:
    folders = find_folders(skill_id, roots)
    if not folders:
        raise not_found(skill_id, roots)
    if len(folders) > 1:
        warn_of_shadowing(skill_id, folders)
    return folders[0]


def find_folders(skill_id: str, roots: Sequence[Path], holding: str = SKILL_FILE) -> list[Path]:
    """The different folders with this id, resolved, nearest first."""
    found = (root / skill_id for root in roots if os.path.lexists(root / skill_id / holding))
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in found))


def all_folders(roots: Sequence[Path]) -> dict[str, list[Path]]:
    """`find_folders` for every id, in order of id."""
    names: set[str] = set()
    for root in roots:
        try:
            names.update(os.listdir(root))
        except OSError as error:
            _log.debug("Skipped the skill root %s: %s", root, error.strerror)
    return {name: folders for name in sorted(names) if (folders := find_folders(name, roots))}


def warn_of_shadowing(skill_id: str, folders: Sequence[Path]) -> None:
    _log.warning("%d different skills are named `%s`; the nearest is used.", len(folders), skill_id)
    _log.debug("The skill `%s` is in: %s", skill_id, ", ".join(map(str, folders)))


def not_found(skill_id: str, roots: Sequence[Path]) -> SkillError:
    from difflib import get_close_matches

    _log.debug("Looked for the skill `%s` in: %s", skill_id, ", ".join(map(str, roots)))
    close = get_close_matches(skill_id.lower(), all_folders(roots), n=1)
    fix = f"Did you mean `{close[0]}`?" if close else "See `fabrica skills list`, or give a --skill-root."
    return SkillError(f"No skill root holds {skill_id}/{SKILL_FILE}. {fix}", code="skill_not_found")


@contextmanager
def naming_roots(roots: Sequence[Path], verbose: bool) -> Iterator[None]:
    """Paths are private, so an error names them only when asked to."""
    try:
        yield
    except SkillError as error:
        if not verbose:
            raise
        raise SkillError(f"{error} (Skill roots: {', '.join(map(str, roots))})", code=error.code) from None
