"""The skills that a caller selected, as an agent's instructions and tools."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from fabrica.core.errors import InputError
from fabrica.core.text import shortened
from fabrica.core.toolbox import MAX_RESULT_CHARS
from fabrica.core.tools import RegisteredTool
from fabrica.skills.catalog import list_skills
from fabrica.skills.context import (
    LocalAgentContextBlock,
    SelectedSkill,
    SelectedSkillResource,
    SkillContextAugmentationOptions,
    load_context,
    masked,
    masker_at,
)
from fabrica.skills.links import is_users_own
from fabrica.skills.loading import Roots, skill_roots
from fabrica.skills.skill import SkillError
from fabrica.system.settings import Settings

MAX_SKILLS_AT_HAND = 100
_CATALOGUE_CHARS = 4000  # for descriptions, which go out with every request
_MIN_DESCRIPTION_CHARS = 100


def skill_context(
    skills: Sequence[str],
    resources: Sequence[str] = (),
    roots: Roots | None = None,
    *,
    on_demand: bool = False,
    verbose: bool = False,
    settings: Settings | None = None,
) -> tuple[str, tuple[RegisteredTool, ...]]:
    """Load the named skills, and return instructions and tools for an `Agent`.

        instructions, tools = skill_context(["python-testing"])
        agent = Agent(instructions, tools=tools)

    Args:
        skills: The skills' ids.
        resources: Text files of skills to include, each as "ID:PATH".
        roots: The folders that hold skills, in place of the default ones.
        on_demand: Include only each skill's description, and a tool that loads the rest when the model asks.
        verbose: Let errors name paths.
        settings: Settings that are already loaded. By default they are read when a resource is.
    """
    if isinstance(skills, str) or isinstance(resources, str):
        raise InputError("`skills` and `resources` are lists. Put the value in brackets.")
    options = SkillContextAugmentationOptions(
        skill_selections=[SelectedSkill(skill_id) for skill_id in skills],
        resource_selections=[_resource(each) for each in resources],
        skill_roots=roots,
        verbose_diagnostics=verbose,
    )
    blocks, tools = load_selection(options, on_demand=on_demand, settings=settings)
    return as_instructions(blocks), tools


def skills_at_hand(
    cwd: Path, roots: Roots | None = None, settings: Settings | None = None
) -> tuple[str, tuple[RegisteredTool, ...], list[str]]:
    """Instructions that list every skill in the roots, the tool that loads them, and their ids. For the coding agent.

    The more skills there are, the shorter each description is cut. One that cannot be read is left out with a warning.
    """
    skills = [skill for skill in list_skills(skill_roots(roots, cwd)) if not skill.is_for_the_user_alone]
    if not skills:
        return "", (), []
    from fabrica.skills.tool import GUIDANCE, loading_tool  # it loads pydantic

    if len(skills) > MAX_SKILLS_AT_HAND:
        logging.getLogger("fabrica").warning(
            "Only %d of the %d skills are offered. Choose with --skill-root.", MAX_SKILLS_AT_HAND, len(skills)
        )
        skills = sorted(skills, key=lambda skill: is_users_own(skill.skill_id, skill.folder))[:MAX_SKILLS_AT_HAND]
    room = max(_MIN_DESCRIPTION_CHARS, _CATALOGUE_CHARS // len(skills))
    masker = masker_at(cwd, settings)
    descriptions = {skill.skill_id: masked(skill.description, skill.skill_id, masker) for skill in skills}
    lines = [f"- {name}: {shortened(' '.join(text.split()), room)}" for name, text in descriptions.items()]
    tool = loading_tool(skills, SkillContextAugmentationOptions(), MAX_RESULT_CHARS, settings, scripts=True)
    catalogue = LocalAgentContextBlock("\n".join([GUIDANCE, *lines]), "Skills")
    return as_instructions([catalogue]), (tool,), [skill.skill_id for skill in skills]


def load_selection(
    options: SkillContextAugmentationOptions,
    *,
    on_demand: bool,
    max_result_chars: int = MAX_RESULT_CHARS,
    settings: Settings | None = None,
) -> tuple[list[LocalAgentContextBlock], tuple[RegisteredTool, ...]]:
    if on_demand and not options.skill_selections:
        raise SkillError("Only selected skills are loaded on demand. Select one, with --skill.", code="invalid_input")
    skills, blocks = load_context(options, on_demand=on_demand, settings=settings)
    if not on_demand:
        return blocks, ()
    from fabrica.skills.tool import GUIDANCE, loading_tool  # it loads pydantic

    tool = loading_tool(skills, options, max_result_chars, settings)
    return [LocalAgentContextBlock(GUIDANCE, "Skills"), *blocks], (tool,)


def as_instructions(blocks: Iterable[LocalAgentContextBlock]) -> str:
    """Each block's text, under its label as a heading."""
    return "\n\n".join(f"## {block.label}\n\n{block.text}" if block.label else block.text for block in blocks)


def _resource(selection: str) -> SelectedSkillResource:
    skill_id, colon, path = selection.partition(":")
    if not colon:
        raise SkillError("A resource is ID:PATH, such as python-testing:references/example.md.", code="invalid_path")
    return SelectedSkillResource(skill_id, path)
