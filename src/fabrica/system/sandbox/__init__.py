"""Confining a command to what it is granted."""
