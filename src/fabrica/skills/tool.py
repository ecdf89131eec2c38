"""Progressive disclosure: a read-only tool through which a model loads the selected skills, and no others."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import NonNegativeInt, WithJsonSchema

from fabrica.core.errors import FabricaError, ToolError
from fabrica.core.tools import RegisteredTool
from fabrica.skills.context import SkillContextAugmentationOptions, body_for_model, resource_for_model
from fabrica.skills.files import file_id, is_script, list_files
from fabrica.skills.loading import read_skill
from fabrica.skills.skill import SKILL_FILE, Skill
from fabrica.system.settings import Settings
from fabrica.tools.functions import function_tool

GUIDANCE = (
    "Only the descriptions of the skills below are loaded. When one fits the task, call `load_skill` to read its "
    "instructions before you act, and follow them. You cannot run a skill's scripts."
)
_NOTICE_CHARS = 80  # room for the line that says how to go on


def loading_tool(
    skills: Sequence[Skill],
    options: SkillContextAugmentationOptions,
    max_result_chars: int,
    settings: Settings | None,
    *,
    scripts: bool = False,
) -> RegisteredTool:
    """A text that would not fit in `max_result_chars` comes in pages. With `scripts`, those can be read too."""
    by_id = {skill.skill_id: skill for skill in skills}
    bounds = options.resource_bounds
    page = max(1, max_result_chars - _NOTICE_CHARS)
    # Pydantic would describe a single choice with `const`, which not every server takes.
    skill_ids = Annotated[Literal[*by_id], WithJsonSchema({"type": "string", "enum": list(by_id)})]  # type: ignore[valid-type]

    def text_of(skill: Skill, path: str) -> str:
        assert skill.folder
        if (path := file_id(path, bounds.max_label_chars)) != SKILL_FILE:
            return resource_for_model(
                skill.skill_id, skill.folder, path, bounds.max_chars_per_resource, settings, scripts=scripts
            )
        # A listed skill has been read no further than its frontmatter.
        whole = skill if skill.body else read_skill(skill.skill_id, skill.folder, warn=False)
        files = [
            name for name in list_files(skill.folder) if "/." not in f"/{name}" and (scripts or not is_script(name))
        ]
        listing = ["\nFiles of this skill, which you can load by `path`:", *files] if files else []
        return "\n".join([body_for_model(skill, whole.body or whole.text, settings), *listing])

    def load_skill(skill_id: skill_ids, path: str | None = None, offset: NonNegativeInt | None = None) -> str:
        """Read a skill's instructions, or one of its text files.

        Args:
            path: A file of the skill. Leave it out to get the instructions.
            offset: Where to go on, if the last result said there is more.
        """
        try:
            text = text_of(by_id[skill_id], path or SKILL_FILE)
        except FabricaError as error:
            raise ToolError(str(error)) from None
        start = offset or 0
        if start > len(text):
            raise ToolError(f"That text has only {len(text)} characters.", code="invalid_arguments")
        end = start + page
        return text[start:end] + (f"\n[There is more. Call again with offset={end}.]" if end < len(text) else "")

    return replace(function_tool(load_skill), read_only=True, keep_results=True)
