"""Telling a model of new tools or further instructions without editing the past, so that the cache holds. No I/O.

The first item of a response notes the instructions and tools that it was written under, if they were new. From those
notes every later request is built the same way: it opens as the conversation did, and each change follows where it
was made. A history that has lost its notes simply opens with today's. So does one whose instructions were replaced,
since the model must no longer see what was taken out of them.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from fabrica.core.codec import encode_item
from fabrica.core.messages import BRIEFING, Item, Message, ToolCallRequest
from fabrica.core.ports import ModelRequest
from fabrica.models.dialects.base import encode

Tools = Mapping[str, Mapping[str, Any]]  # as they are on the wire, by name

_LEAST_CACHED_BYTES = 4096


@dataclass(frozen=True)
class Briefing:
    """The instructions and tools that hold from the item `at` on."""

    at: int
    instructions: str
    tools: Tools

    def says_the_same(self, other: "Briefing") -> bool:
        if self.instructions != other.instructions or self.tools.keys() != other.tools.keys():
            return False
        return self.tools == other.tools or _agree(self.tools, other.tools)

    def note(self, *, opens: bool) -> dict[str, Any]:
        """For an item's memo. The keys are a stored format. Instructions may hold private data, so they stay out."""
        instructions = {"length": len(self.instructions), "digest": _digest(self.instructions)}
        return {**instructions, "tools": dict(self.tools), "opens": opens}


@dataclass(frozen=True)
class Change:
    """What is said before the item `at`."""

    at: int
    tools: list[Mapping[str, Any]]  # those that are declared here
    text: str


def briefings_in(request: ModelRequest) -> list[Briefing]:
    """The one that opens the conversation, and those since. Empty unless the request's instructions extend theirs."""
    notes = [(at, item.memo[BRIEFING]) for at, item in enumerate(request.items) if BRIEFING in item.memo]
    found: list[Briefing] = []
    for at, note in reversed(notes):
        instructions = request.instructions[: note["length"]]
        if _digest(instructions) != note["digest"]:
            return []
        found.append(Briefing(start_of_request(request.items, at), instructions, note["tools"]))
        if note["opens"]:
            break
    return found[::-1]


def start_of_request(items: Sequence[Item], end: int) -> int:
    """Where the messages begin that the response at `end` answers. A change is said before them."""
    while end and isinstance(items[end - 1], Message):
        end -= 1
    return end


def may_follow(past: Sequence[Briefing], new: Briefing, items: Sequence[Item]) -> bool:
    """Whether `new` can be said as a change, and that is cheaper than to open with it."""
    latest = past[-1]
    declared = {name: tool for briefing in past for name, tool in briefing.tools.items()}
    if not _agree(declared, new.tools):
        return False  # a name cannot be declared twice
    added = new.tools.keys() - declared.keys()
    if any(isinstance(item, ToolCallRequest) and item.tool_name in added for item in items):
        return False  # the server would look for those calls in the namespace of an added tool
    addition = new.instructions.removeprefix(latest.instructions)
    if addition and latest.instructions and not addition.startswith("\n"):
        return False  # their last line has changed
    if addition and latest.tools.keys() - new.tools.keys():
        return False  # this is another agent, as after a handoff, and it should not see the former's tools
    gone = sum(len(encode(tool)) for name, tool in declared.items() if name not in new.tools)
    history = sum(len(encode(encode_item(item))) for item in items)
    opening = len(encode([past[0].instructions, past[0].tools]))
    return gone <= history and opening + history >= _LEAST_CACHED_BYTES


def changes(briefings: Sequence[Briefing]) -> list[Change]:
    """A tool cannot be taken back, so the model is told which ones it may no longer call."""
    found = []
    declared = set(briefings[0].tools)
    for before, after in pairwise(briefings):
        paragraphs = []
        if gone := before.tools.keys() - after.tools.keys():
            paragraphs.append(f"These tools are gone, so do not call them: {', '.join(sorted(gone))}.")
        if back := declared & (after.tools.keys() - before.tools.keys()):
            paragraphs.append(f"These tools are available again: {', '.join(sorted(back))}.")
        if addition := after.instructions.removeprefix(before.instructions).strip():
            paragraphs += ["Follow these instructions too:", addition]
        tools = [tool for name, tool in after.tools.items() if name not in declared]
        found.append(Change(after.at, tools, "\n\n".join(paragraphs)))
        declared.update(after.tools)
    return found


@lru_cache(maxsize=32)
def _digest(instructions: str) -> str:
    return hashlib.sha256(encode(instructions)).hexdigest()


def _agree(ours: Tools, theirs: Tools) -> bool:
    """Whether they define the names that they share alike. A tuple that was stored comes back as a list."""
    shared = ours.keys() & theirs.keys()
    return all(ours[name] == theirs[name] or encode(ours[name]) == encode(theirs[name]) for name in shared)
