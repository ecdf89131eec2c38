"""A real model on this machine, with no account and no server to start."""

from fabrica.models.local.model import LocalModel

__all__ = ["LocalModel"]
