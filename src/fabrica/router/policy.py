"""The routing policy: which model and effort a child may use, and how many children there may be."""

import os
from dataclasses import dataclass
from typing import Any

from fabrica.core.errors import ConfigurationError, InputError
from fabrica.router.errors import PolicyViolation, shown
from fabrica.router.toml_files import read_toml

DEFAULT_POLICY_FILE = os.path.join(os.path.dirname(__file__), "default_policy.toml")
PROHIBITED_EFFORT = "ultra"
PROHIBITED_REASON = f"child reasoning effort '{PROHIBITED_EFFORT}' is prohibited"
MAX_ROUTES = 200  # all of them must fit in the context that a hook may add


@dataclass(frozen=True)
class Route:
    """A model and a reasoning effort on which a child may run: `Route("gpt-5.6-sol", "high")`."""

    model: str
    effort: str

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if not isinstance(value, str) or not value.isprintable() or value.split() != [value] or len(value) > 100:
                raise _invalid(f"`{key}` must be a name of up to 100 characters with no spaces, not {shown(value)}")
        if self.effort.lower() == PROHIBITED_EFFORT:
            raise _invalid(f"{PROHIBITED_REASON}, also in a policy. Remove that route")
        if self.effort != self.effort.lower():
            raise _invalid(f"Codex spells efforts in lower case. Write {shown(self.effort.lower())}")

    def __str__(self) -> str:
        return f"{self.model}/{self.effort}"


@dataclass(frozen=True)
class RoutingPolicy:
    """The routes that children may use, and the limits on spawning them. `load_policy` reads one from a file.

    Attributes:
        routine: The routes for everyday work, from least to most capable.
        conditional: Also allowed, but the model is asked to keep them for escalation.
        max_children: How many children one session may start, at all depths together.
        allow_nested: Whether a child may spawn.
        allow_numeric_fork_turns: Whether `fork_turns` may be a number.
    """

    routine: tuple[Route, ...]
    conditional: tuple[Route, ...] = ()
    max_children: int | None = None
    allow_nested: bool = True
    allow_numeric_fork_turns: bool = True

    def __post_init__(self) -> None:
        if not self.routine:
            raise _invalid("`routine` needs at least one route. To forbid all children, also set max_children = 0")
        if not all(isinstance(route, Route) for route in self.routes):
            raise _invalid("each route must be a `Route(model, effort)`")
        if len(self.routes) > MAX_ROUTES:
            raise _invalid(f"a policy may have at most {MAX_ROUTES} routes")
        if len(set(self.routes)) != len(self.routes):
            raise _invalid(f"the route {max(self.routes, key=self.routes.count)} is listed twice. Remove one")
        if self.max_children is not None and (type(self.max_children) is not int or self.max_children < 0):
            raise _invalid("`max_children` must be a whole number, at least 0, with no quotes")
        for key in ("allow_nested", "allow_numeric_fork_turns"):
            if not isinstance(getattr(self, key), bool):
                raise _invalid(f"`{key}` must be true or false, with no quotes")

    @property
    def routes(self) -> tuple[Route, ...]:
        return (*self.routine, *self.conditional)

    def denial(self, model: str | None, effort: str | None) -> str | None:
        """Why a child may not run on this route, and which routes it may use. None if it is allowed."""
        objection = self._objection(model, effort)
        return objection and f"{objection}. {self._offer()}"

    def _objection(self, model: object, effort: object) -> str | None:
        if effort == PROHIBITED_EFFORT:
            return PROHIBITED_REASON
        if not model or not effort:
            return "a child needs an explicit model and reasoning effort"
        if not any((route.model, route.effort) == (model, effort) for route in self.routes):
            return f"model {shown(model)} at reasoning effort {shown(effort)} is not an allowed route"
        return None

    def _offer(self) -> str:
        offer = f"Allowed routes (model/reasoning_effort): {', '.join(map(str, self.routine))}."
        return f"{offer} Only to escalate: {', '.join(map(str, self.conditional))}." if self.conditional else offer


def load_policy(path: str | os.PathLike[str] | None = None) -> RoutingPolicy:
    """Read a policy file, or with None the packaged default. A broken file raises; nothing stands in for it."""
    file = DEFAULT_POLICY_FILE if path is None else os.path.expanduser(path)
    try:
        return policy_from(read_toml(file), file)
    except InputError as error:
        raise ConfigurationError(str(error), code="invalid_policy") from None


def routine_routes() -> tuple[Route, ...]:
    """The packaged policy's routes for everyday work, from least to most capable."""
    return load_policy().routine


def conditional_routes() -> tuple[Route, ...]:
    """The packaged policy's routes for escalation."""
    return load_policy().conditional


def validate_child_effort(effort: str, policy: RoutingPolicy | None = None) -> str:
    """Return `effort` if some route uses it. Otherwise raise `PolicyViolation`."""
    if effort == PROHIBITED_EFFORT:
        raise PolicyViolation(PROHIBITED_REASON)
    policy = policy or load_policy()
    if not any(route.effort == effort for route in policy.routes):
        raise PolicyViolation(f"child reasoning effort {shown(effort)} is not in the policy. {policy._offer()}")
    return effort


def policy_from(table: dict[str, Any], name: str) -> RoutingPolicy:
    keys = list(RoutingPolicy.__annotations__)
    try:
        if (version := table.get("version", 1)) != 1:
            raise _invalid(f"this Fabrica reads `version = 1`, not {shown(version)}. Correct it, or upgrade Fabrica")
        if unknown := sorted(table.keys() - {"version", *keys}):
            raise _invalid(f"unknown key {shown(unknown[0])}. The keys are: version, {', '.join(keys)}")
        routine, conditional = (_routes(key, table.get(key, [])) for key in keys[:2])
        return RoutingPolicy(routine, conditional, **{key: table[key] for key in keys[2:] if key in table})
    except ConfigurationError as error:
        raise ConfigurationError(f"{name}: {error}", code=error.code) from None


def _routes(key: str, entries: object) -> tuple[Route, ...]:
    form = '{ model = "...", effort = "..." }'
    if not isinstance(entries, list):
        raise _invalid(f"`{key}` must be a list of {form}")
    for number, entry in enumerate(entries, 1):
        if isinstance(entry, dict) and (misplaced := entry.keys() & RoutingPolicy.__annotations__):
            raise _invalid(f"`{min(misplaced)}` is inside route {number} of `{key}`. Move it to the top of the file")
        if not isinstance(entry, dict) or entry.keys() != {"model", "effort"}:
            raise _invalid(f"route {number} of `{key}` must be {form}, not {shown(entry)}")
    return tuple(Route(**entry) for entry in entries)


def _invalid(problem: str) -> ConfigurationError:
    return ConfigurationError(f"{problem}.", code="invalid_policy")
