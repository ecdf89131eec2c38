"""A skill, and the rules of the Agent Skills format."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabrica.core.errors import InputError
from fabrica.skills.frontmatter import read_frontmatter

SKILL_FILE = "SKILL.md"
KEYS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}


class SkillError(InputError):
    """A skill, or a file of it, cannot be used. The message names ids, never paths."""

    code = "invalid_skill"


@dataclass(frozen=True)
class Skill:
    """One SKILL.md, as `load_skill` or `parse_skill` has read it. `body` holds the instructions."""

    skill_id: str  # the name of its folder
    text: str = field(repr=False)  # the whole SKILL.md
    body: str = field(repr=False)  # what follows the frontmatter
    frontmatter: Mapping[str, Any] | None = field(default=None, repr=False)
    yaml_fault: str | None = field(default=None, repr=False)
    folder: Path | None = field(default=None, repr=False)  # resolved; None for a skill that is not on disk

    @property
    def name(self) -> str:
        """The frontmatter's, or else the id."""
        return self._value("name") or self.skill_id

    @property
    def description(self) -> str:
        """The frontmatter's, or else the first line of the body."""
        return self._value("description") or self.body.partition("\n")[0].lstrip("# ")[: _LENGTHS["description"]]

    @property
    def is_for_the_user_alone(self) -> bool:
        """Whether `disable-model-invocation` says that only the user may start it, as for a deployment."""
        return str((self.frontmatter or {}).get("disable-model-invocation")).lower() in ("true", "yes")

    def warnings(self) -> Iterator[str]:
        """The problems that are worth a word whenever the skill is used."""
        if self.yaml_fault:
            yield f"the frontmatter {self.yaml_fault}"
        if name := unicodedata.normalize("NFC", self._value("name")):
            if name != name.lower() or not re.fullmatch(r"[^\W_]+(-[^\W_]+)*", name):
                yield "`name` must be lower-case letters, digits and single inner hyphens"
            if name != unicodedata.normalize("NFC", self.skill_id):
                yield f"`name` is {name[:80]!r}, but must equal the folder's name"

    def problems(self) -> Iterator[str]:
        """Everything that breaks the format."""
        if self.frontmatter is None:
            yield "there is no frontmatter; start the file with `name:` and `description:` between two `---` lines"
            return
        yield from self.warnings()
        for key in ("name", "description", "license", "compatibility"):
            value = self.frontmatter.get(key, "")
            if not isinstance(value, str):
                yield f"`{key}` must be text; put quotes around it"
            elif key in ("name", "description") and not value.strip():
                yield f"`{key}` is required"
            elif key in _LENGTHS and len(value.strip()) > _LENGTHS[key]:
                yield f"`{key}` has {len(value.strip()):,} characters; the limit is {_LENGTHS[key]:,}"
        if not isinstance(self.frontmatter.get("metadata") or {}, dict):
            yield "`metadata` must be a set of `key: value` lines"

    def _value(self, key: str) -> str:
        value = (self.frontmatter or {}).get(key)
        return value.strip() if isinstance(value, str) else ""


def parse_skill(text: str, skill_id: str, folder: Path | None = None) -> Skill:
    """Make a `Skill` from the text of a SKILL.md. Faulty frontmatter is read leniently; see `Skill.problems`.

    `skill_id` stands for the name of the skill's folder, and `folder` is where its other files are, if it has any.

        skill = parse_skill("---\\nname: demo\\ndescription: A demo.\\n---\\nBe brief.", "demo")
    """
    if not (text := text.lstrip("\ufeff").strip()):
        raise SkillError(f"The {SKILL_FILE} of the skill `{skill_id}` is empty. Write its instructions there.")
    if found := read_frontmatter(text):
        return Skill(skill_id, text, text[found.end :].lstrip("\n"), found.fields, found.fault, folder)
    return Skill(skill_id, text, text, folder=folder)
