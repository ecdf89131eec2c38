"""Agent Skills: finding and loading them, and running their scripts once approved."""

from fabrica.skills.loading import load_skill
from fabrica.skills.skill import Skill, SkillError, parse_skill

__all__ = ["Skill", "SkillError", "load_skill", "parse_skill"]
