"""Progressive disclosure: a read-only tool through which a model loads the selected skills, and no others."""

from collections.abc import Mapping, Sequence
from typing import Any

from fabrica.core.errors import FabricaError, ToolError
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.skills.context import SkillContextAugmentationOptions, masked, resource_for_model
from fabrica.skills.files import file_id, is_script, list_files
from fabrica.skills.skill import SKILL_FILE, Skill

GUIDANCE = (
    "Only the descriptions of the skills below are loaded. When one fits the task, call `load_skill` to read its "
    "instructions before you act, and follow them. You cannot run a skill's scripts."
)
_NOTICE_CHARS = 80  # room for the line that says how to go on


def loading_tool(
    skills: Sequence[Skill], options: SkillContextAugmentationOptions, max_result_chars: int
) -> RegisteredTool:
    """A text that would not fit in `max_result_chars` comes in pages."""
    by_id = {skill.skill_id: skill for skill in skills}
    bounds, page = options.resource_bounds, max(1, max_result_chars - _NOTICE_CHARS)

    def text_of(skill: Skill, path: str) -> str:
        assert skill.folder
        if (path := file_id(path, bounds.max_label_chars)) != SKILL_FILE:
            return resource_for_model(skill.skill_id, skill.folder, path, bounds.max_chars_per_resource)
        files = [name for name in list_files(skill.folder) if not is_script(name) and "/." not in f"/{name}"]
        listing = ["\nFiles of this skill, which you can load by `path`:", *files] if files else []
        return "\n".join([masked(skill.body or skill.text, skill.skill_id), *listing])

    def load(arguments: Mapping[str, Any]) -> str:
        skill_id, path = arguments.get("skill_id"), arguments.get("path") or SKILL_FILE
        offset = arguments.get("offset") or 0
        if not isinstance(skill_id, str) or skill_id not in by_id:
            raise ToolError(f"`skill_id` must be one of: {', '.join(by_id)}.", code="invalid_arguments")
        if not isinstance(path, str) or not isinstance(offset, int) or offset < 0:
            raise ToolError("`path` must be text, and `offset` a whole number from 0.", code="invalid_arguments")
        try:
            text = text_of(by_id[skill_id], path)
        except FabricaError as error:
            raise ToolError(str(error)) from None
        if offset > len(text):
            raise ToolError(f"That text has only {len(text)} characters.", code="invalid_arguments")
        end = offset + page
        return text[offset:end] + (f"\n[There is more. Call again with offset={end}.]" if end < len(text) else "")

    properties = {
        "skill_id": {"type": "string", "enum": list(by_id)},
        "path": {"type": "string", "description": "A file of the skill. Leave it out to get the instructions."},
        "offset": {"type": "integer", "description": "Where to go on, if the last result said there is more."},
    }
    definition = ToolDefinition(
        "load_skill",
        "Read a skill's instructions, or one of its text files.",
        {"type": "object", "properties": properties, "required": ["skill_id"]},
    )
    return RegisteredTool(definition, load)
