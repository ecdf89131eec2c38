"""Conversations that outlive their process."""

from fabrica.sessions.session import Session

__all__ = ["Session"]
