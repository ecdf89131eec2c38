"""Fabrica's models and tools inside other frameworks. Each framework has a module, and only that one imports it."""
