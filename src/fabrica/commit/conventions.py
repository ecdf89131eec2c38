"""The skill that decides a message's format, and the rules of the built-in one."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Literal, get_args

from fabrica.core.text import printable, unfenced
from fabrica.skills import Skill, SkillError, load_skill, parse_skill
from fabrica.skills.loading import Roots

DEFAULT_SKILL = "conventional-commits"
MAX_SUBJECT_CHARS = 72
CommitType = Literal["feat", "fix", "perf", "refactor", "style", "docs", "test", "build", "ci", "revert", "chore"]
_TYPES = "|".join(get_args(CommitType))
_SUBJECT = re.compile(rf"(?:{_TYPES})(?:\([^()\s][^()\n]{{0,70}}\))?(?P<breaking>!)?: \S")
_SUBJECT_START = re.compile(rf"(?i)\A(?:{_TYPES})(?:\([^()\n]*\))?!?:\s*")
_ANY_PREFIX = re.compile(r"[\w-]+(?:\([^()\n]*\))?!?:")
_FOOTER = re.compile(r"BREAKING[ -]CHANGE: \S")


def commit_skill(skill_id: str, roots: Roots, cwd: Path) -> Skill:
    """The user's skill of this name. The built-in one, which has no `folder`, stands in for the default."""
    try:
        return load_skill(skill_id, roots, cwd=cwd)
    except SkillError as error:
        if skill_id != DEFAULT_SKILL or error.code != "skill_not_found":
            raise
    return parse_skill(files("fabrica.commit").joinpath(f"{DEFAULT_SKILL}.md").read_text("utf-8"), DEFAULT_SKILL)


def tidied(message: str) -> str:
    """With nothing that a terminal would hide, so that what is shown is what is committed."""
    return "\n".join(line.rstrip() for line in printable(message).split("\n")).strip()


def from_model(message: str, commit_type: str | None = None) -> str:
    """Mend what needs no second call: a code fence, and a type that the model chose but left out of the subject."""
    message = tidied(unfenced(message))
    return f"{commit_type}: {message}" if commit_type and message and not _ANY_PREFIX.match(message) else message


def as_subject(message: str, commit_type: str) -> str:
    """The first sentence as a valid subject, for a model too small to mend its own answer."""
    words = re.split(r"\n|\.\s", _SUBJECT_START.sub("", message), maxsplit=1)[0].rstrip(". ")
    if words[1:2].islower():
        words = words[0].lower() + words[1:]
    subject = f"{commit_type}: {' '.join(words.split())}"
    if len(subject) > MAX_SUBJECT_CHARS:
        end = subject.rfind(" ", MAX_SUBJECT_CHARS // 2, MAX_SUBJECT_CHARS + 1)
        subject = subject[: end if end > 0 else MAX_SUBJECT_CHARS].rstrip(",;: ")
    return subject


def problems(message: str) -> Iterator[str]:
    """What keeps `message` from being a Conventional Commit. The message is never quoted: it may hold diff lines."""
    subject, *body = message.split("\n")
    if not (parsed := _SUBJECT.match(subject)):
        yield f"the subject must be `type: description` or `type(scope): description`, with a type from {_TYPES}"
    if len(subject) > MAX_SUBJECT_CHARS:
        yield f"the subject has {len(subject)} characters; shorten it to at most {MAX_SUBJECT_CHARS}"
    if body and body[0]:
        yield "a blank line must follow the subject"
    if any(_SUBJECT.match(line.lstrip("-* ")) for line in body):
        yield "there must be one subject for the whole change, not one for each file"
    if sum(line.startswith("```") for line in (subject, *body)) % 2 or subject.startswith("```"):
        yield "the message must not be in a code fence"
    footers = [line for line in body if re.match(r"(?i)breaking[ -]changes?:", line)]
    if not all(map(_FOOTER.match, footers)):
        yield "the footer must read `BREAKING CHANGE: ` and then what breaks"
    elif parsed and parsed["breaking"] and not footers:
        yield "a `!` in the subject needs a `BREAKING CHANGE: ` footer that says what breaks"
