"""Agent Skills: finding and loading them, and running their scripts once approved.

A skill's folder may be a link. A project's SKILL.md may link to a Markdown file in that project or in your own skills,
and its other files must stay inside the skill. In your home's skills, a file may link anywhere. No link opens a secret
or excluded file. If two different skills have one id, the nearer wins with a warning, and their scripts are refused as
ambiguous.

A resource is a text file inside the skill. It cannot be SKILL.md, a secret or excluded file, or a script: a `.py` or
shell file, one that starts with `#!`, or other code in `scripts/`. In frontmatter, `compatibility` may have 500
characters, `license` is text and `metadata` a mapping.

An approval of a whole skill covers each file, link and executable bit, apart from `.git`, `__pycache__` and
`.DS_Store`. A script can then import its siblings, and from the skill's top folder. Its output is printed when it ends.
"""

from fabrica.skills.loading import load_skill
from fabrica.skills.skill import Skill, SkillError, parse_skill

__all__ = ["Skill", "SkillError", "load_skill", "parse_skill"]
