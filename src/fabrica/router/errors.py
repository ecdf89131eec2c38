"""The router's failures. A policy file that cannot be used raises `ConfigurationError` (`invalid_policy`)."""

from fabrica.core.errors import ConfigurationError, InputError


class PolicyViolation(InputError):
    code = "policy_violation"


class ProtocolViolation(InputError):
    code = "protocol_violation"


class InstallationError(ConfigurationError):
    code = "installation_conflict"
