"""An agent as plain data: what the flags say, and what a session or a batch stores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from fabrica.core.budget import DEFAULT_MAX_STEPS

CODING_SETS = ("read", "write", "shell")  # the coding agent has its own form of these
AGENT_KEYS = ("max_steps", "max_tokens", "timeout", "quota_reserve", "wait_for_quota", "trace", "max_credits")
# Sessions and batches keep these keys, so they never change.
_SKILL_KEYS = ("skills", "resources", "skill_roots", "skills_on_demand")
_TOOL_KEYS = ("tools", "approve", "workspace", "add_dirs", "allow_network", "mcp_config", "mcp_tools", "coding")
_STORED_KEYS = ("instructions", "output_schema", *_SKILL_KEYS, *_TOOL_KEYS, *AGENT_KEYS, "mode")


@dataclass(frozen=True)
class AgentSpec:
    """An agent as plain data, which a session or a batch can store. Paths are absolute."""

    instructions: str = ""
    output_schema: Mapping[str, Any] | None = None
    skills: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    skill_roots: tuple[str, ...] = ()
    skills_on_demand: bool = False
    tools: tuple[str, ...] = ()
    approve: tuple[str, ...] = ()
    workspace: str = "."
    mcp_config: str | None = None
    max_steps: int = DEFAULT_MAX_STEPS
    max_tokens: int | None = None
    timeout: float | None = None
    quota_reserve: float | None = None
    wait_for_quota: bool = False
    trace: bool | Literal["content"] = False
    add_dirs: tuple[str, ...] = ()
    allow_network: bool = False
    mcp_tools: tuple[str, ...] = ()  # each SERVER or SERVER/TOOL; with none, all are offered
    coding: bool = False  # the preset of `fabrica code`
    mode: Literal["plan", "ask", "auto"] = "ask"  # of a conversation
    max_credits: float | None = None

    @property
    def can_write(self) -> bool:
        """Whether it has tools that change the workspace. In a session, its turns can then be undone."""
        return self.coding or "write" in self.tools or "shell" in self.tools

    @property
    def has_modes(self) -> bool:
        """Whether it has any tool that may change something, which an MCP server's can."""
        return self.can_write or bool(self.mcp_config)

    def agent_options(self) -> dict[str, Any]:
        """The fields that `Agent` takes as they are."""
        return {name: getattr(self, name) for name in AGENT_KEYS} | {"project": self.workspace}

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _STORED_KEYS}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Unknown keys are ignored, and missing ones get their default."""
        known: dict[str, Any] = {key: data[key] for key in _STORED_KEYS if key in data}
        known |= {key: tuple(value) for key, value in known.items() if isinstance(value, list)}
        return cls(**known)
