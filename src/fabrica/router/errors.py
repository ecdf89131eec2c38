"""The router's failures. A policy file that cannot be used raises `ConfigurationError` (`invalid_policy`)."""

from fabrica.core.errors import ConfigurationError, InputError
from fabrica.core.text import shortened


class PolicyViolation(InputError):
    """The policy does not allow that effort."""

    code = "policy_violation"


class ProtocolViolation(InputError):
    """A hook document is not what Codex's protocol describes."""

    code = "protocol_violation"


class InstallationError(ConfigurationError):
    """An install or a rollback refused. `code` is the status that the report would have."""

    code = "installation_conflict"


def shown(value: object) -> str:
    """A value from outside, short and harmless enough for a message."""
    return shortened(repr(value[:200] if isinstance(value, str) else value), 80)
