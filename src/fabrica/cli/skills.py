"""`fabrica skills`"""

from pathlib import Path

import click

from fabrica.cli.options import json_option, skill_root_option
from fabrica.cli.output import fail, global_flag, note, print_json, say, say_table
from fabrica.skills import catalog, loading
from fabrica.skills.files import list_files
from fabrica.skills.skill import Skill

_NO_SKILLS = (
    "No skills found. A skill is a folder with a SKILL.md, in .agents/skills, .claude/skills or a --skill-root."
)


@click.group("skills")
def command() -> None:
    """List, show and check Agent Skills.

    They are in .agents/skills or .claude/skills, from this folder up to the repository's root, then in your home.

    \b
      fabrica skills list
    """


@command.command("list")
@skill_root_option
@json_option
def list_skills(skill_roots: tuple[Path, ...], as_json: bool) -> None:
    """List each skill's id and description.

    \b
      fabrica skills list --skill-root team/skills
    """
    skills = list(catalog.list_skills(_roots(skill_roots)))
    verbose = global_flag("verbose_diagnostics")
    if as_json:
        print_json({"skills": [_summary(skill, verbose) for skill in skills]})
    elif skills:
        say_table(_row(skill, verbose) for skill in skills)
    else:
        note(_NO_SKILLS)


@command.command("show")
@click.argument("name", metavar="SKILL")
@skill_root_option
@json_option
def show(name: str, skill_roots: tuple[Path, ...], as_json: bool) -> None:
    """Print a skill's SKILL.md, and list its other files on stderr. SKILL is an id or a path.

    \b
      fabrica skills show python-testing
    """
    skill_id, folder = catalog.locate(name, _roots(skill_roots))
    skill, files = loading.read_skill(skill_id, folder), list_files(folder)
    verbose = global_flag("verbose_diagnostics")
    if as_json:
        print_json(_summary(skill, verbose) | {"frontmatter": skill.frontmatter, "body": skill.body, "files": files})
        return
    say(skill.text)
    if verbose:
        note(f"\nFolder: {folder}")
    if files:
        note("\n  ".join([f"\nFiles of {skill_id}:", *files]))


@command.command("check")
@click.argument("names", metavar="[SKILL]...", nargs=-1)
@skill_root_option
@json_option
def check(names: tuple[str, ...], skill_roots: tuple[Path, ...], as_json: bool) -> None:
    """Report what breaks the Agent Skills format. SKILL is an id or a path; by default, every skill.

    \b
      fabrica skills check ./my-skill
    """
    roots = _roots(skill_roots)
    found = [catalog.locate(name, roots) for name in names] or [
        (skill_id, folder) for skill_id, folders in loading.all_folders(roots).items() for folder in folders
    ]
    reports = [catalog.check_skill(skill_id, folder) for skill_id, folder in found]
    broken = sum(bool(report.problems) for report in reports)
    error = f"{broken} of {len(reports)} skills break{'s' * (broken == 1)} the format." if broken else None
    if as_json:
        print_json({"status": "invalid_skill" if error else "success", "error": error, "skills": reports})
    else:
        for report in reports:
            for line in [*report.problems, *(f"warning: {each}" for each in report.warnings)] or ["ok"]:
                say(f"{report.skill_id}: {line}")
    if not reports:
        note(_NO_SKILLS)
    if error:
        fail(error)


def _roots(given: tuple[Path, ...]) -> list[Path]:
    """A mistyped root must not look like an empty one, or `check` would pass."""
    roots = loading.skill_roots(given)
    for typed, root in zip(given, roots, strict=False):
        if not root.is_dir():
            raise click.BadParameter(f"Directory {str(typed)!r} does not exist.", param_hint="'--skill-root'")
    return roots


def _summary(skill: Skill, verbose: bool) -> dict[str, object]:
    summary: dict[str, object] = {"skill_id": skill.skill_id, "name": skill.name, "description": skill.description}
    return summary | {"folder": str(skill.folder)} if verbose else summary


def _row(skill: Skill, verbose: bool) -> tuple[str, ...]:
    return skill.skill_id, str(skill.folder) if verbose else "", " ".join(skill.description.split())
