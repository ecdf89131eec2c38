"""Selected skills and resources as context for a model. Only what the caller names is read."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fabrica.core.errors import InputError
from fabrica.skills.files import MAX_CHARS, MAX_FILE_ID_CHARS, confined, file_id, read_document, read_resource
from fabrica.skills.links import located
from fabrica.skills.loading import (
    MAX_SKILL_ID_CHARS,
    Roots,
    checked_id,
    naming_roots,
    nearest_folder,
    read_skill,
    skill_roots,
)
from fabrica.skills.skill import Skill, SkillError
from fabrica.system.exclusions import settings_for
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles, mask_secrets
from fabrica.system.settings import Settings

MAX_TOTAL_CHARS = 1_000_000
SafeRuntimeMetadataValue = str | int | float | bool | None


@dataclass(frozen=True)
class SelectedSkill:
    """Names a skill by its folder's name: `SelectedSkill("python-testing")`."""

    skill_id: str


@dataclass(frozen=True)
class SelectedSkillResource:
    """Names one text file of a skill: `SelectedSkillResource("python-testing", "references/example.md")`."""

    skill_id: str
    resource_id: str  # relative to the skill's folder


class _Bounds:
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or not 1 <= value <= MAX_TOTAL_CHARS:
                raise InputError(f"`{name}` must be a whole number from 1 to {MAX_TOTAL_CHARS:,}.")


@dataclass(frozen=True)
class SkillContextBounds(_Bounds):
    """Limits on the selected skills. Past one, loading fails with a `SkillError`; nothing is cut short."""

    max_selected_skills: int = 8
    max_chars_per_skill: int = MAX_CHARS
    max_total_chars: int = MAX_TOTAL_CHARS
    max_label_chars: int = MAX_SKILL_ID_CHARS


@dataclass(frozen=True)
class SkillResourceContextBounds(_Bounds):
    """Limits on the selected resources. Past one, loading fails with a `SkillError`; nothing is cut short."""

    max_selected_resources: int = 8
    max_chars_per_resource: int = MAX_CHARS
    max_total_chars: int = MAX_TOTAL_CHARS
    max_label_chars: int = MAX_FILE_ID_CHARS


@dataclass(frozen=True, kw_only=True)
class SkillContextAugmentationOptions:
    """Which skills and resources a model gets, where they are found, and how large they may be.

    `skill_roots` replaces the default `.agents/skills` folders. With `verbose_diagnostics`, errors name paths.

        SkillContextAugmentationOptions(skill_selections=[SelectedSkill("python-testing")])
    """

    skill_selections: Sequence[SelectedSkill] = ()
    resource_selections: Sequence[SelectedSkillResource] = ()
    skill_roots: Roots | None = None
    skill_bounds: SkillContextBounds = field(default_factory=SkillContextBounds)
    resource_bounds: SkillResourceContextBounds = field(default_factory=SkillResourceContextBounds)
    verbose_diagnostics: bool = False


@dataclass(frozen=True)
class LocalAgentContextBlock:
    """Text that a run gets as instructions, under its `label`. The `metadata` is for you, and is not sent."""

    text: str
    label: str | None = None
    metadata: Mapping[str, SafeRuntimeMetadataValue] = field(default_factory=dict)


def load_context(
    options: SkillContextAugmentationOptions, *, on_demand: bool, settings: Settings | None
) -> tuple[list[Skill], list[LocalAgentContextBlock]]:
    """The selected skills, and the blocks for the model. `on_demand` gives each skill's description for its text."""
    bounds, resource_bounds = options.skill_bounds, options.resource_bounds
    skill_ids = dict.fromkeys(checked_id(each.skill_id, bounds.max_label_chars) for each in options.skill_selections)
    resource_ids = dict.fromkeys(
        (checked_id(each.skill_id, bounds.max_label_chars), file_id(each.resource_id, resource_bounds.max_label_chars))
        for each in options.resource_selections
    )
    _at_most(len(skill_ids), bounds.max_selected_skills, "skills")
    _at_most(len(resource_ids), resource_bounds.max_selected_resources, "resources")

    roots = skill_roots(options.skill_roots)
    max_chars = resource_bounds.max_chars_per_resource
    with naming_roots(roots, options.verbose_diagnostics):
        named = dict.fromkeys([*skill_ids, *(skill_id for skill_id, _ in resource_ids)])
        folders = {skill_id: nearest_folder(skill_id, roots) for skill_id in named}
        skills = [read_skill(skill_id, folders[skill_id], bounds.max_chars_per_skill) for skill_id in skill_ids]
        resources = [
            LocalAgentContextBlock(
                resource_for_model(skill_id, folders[skill_id], path, max_chars, settings),
                f"Skill resource: {skill_id}:{path}",
                {"skill_id": skill_id, "resource_id": path},
            )
            for skill_id, path in resource_ids
        ]
    blocks = [_skill_block(skill, on_demand, settings) for skill in skills]
    _at_most(_size(blocks), bounds.max_total_chars, "characters of skills")
    _at_most(_size(resources), resource_bounds.max_total_chars, "characters of resources")
    _at_most(_size(blocks + resources), MAX_TOTAL_CHARS, "characters of skills and resources")
    return skills, blocks + resources


def resource_for_model(
    skill_id: str, folder: Path, path: str, max_chars: int, settings: Settings | None, *, scripts: bool = False
) -> str:
    """With `scripts`, a script is read like any other text."""
    label = f"{skill_id}:{path}"
    settings = settings_for(folder, settings)
    secret_files = SecretFiles(folder, settings)
    source, name = located(skill_id, folder, path, settings)
    names = {path, os.path.relpath(confined(source, name, label), source)}  # a link is judged by its target too
    if any(".git" in each.split("/") or each in secret_files for each in names):
        raise SkillError(
            f"`{label}` may hold secrets, or is excluded, so it never goes to a model.", code="secret_file"
        )
    read = read_document if scripts else read_resource
    text = read(source, name, label, max_chars)
    is_unmasked = secret_files.is_unmasked(os.path.realpath(source / name))
    return text if is_unmasked else masked(text, label, Masker(secret_files))


def masked(text: str, label: str, masker: Masker | None) -> str:
    text, values = masker.mask_values(text, label) if masker else (text, 0)
    text, count = mask_secrets(text)
    count += values
    if count:
        logging.getLogger("fabrica").warning("Masked %d likely secret%s in `%s`.", count, "s" * (count > 1), label)
    return text


def body_for_model(skill: Skill, text: str, settings: Settings | None) -> str:
    return masked(text, skill.skill_id, masker_at(skill.folder, settings) if skill.folder else None)


def masker_at(folder: Path, settings: Settings | None) -> Masker:
    return Masker(SecretFiles(folder, settings_for(folder, settings)))


def _skill_block(skill: Skill, on_demand: bool, settings: Settings | None) -> LocalAgentContextBlock:
    text = body_for_model(skill, skill.description if on_demand else skill.text, settings)
    kind = "Skill (not loaded)" if on_demand else "Skill"
    return LocalAgentContextBlock(text, f"{kind}: {skill.skill_id}", {"skill_id": skill.skill_id})


def _size(blocks: Sequence[LocalAgentContextBlock]) -> int:
    return sum(len(block.text) for block in blocks)


def _at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SkillError(
            f"{count:,} {what} are selected; the limit is {limit:,}. Select fewer.", code="skill_too_large"
        )
