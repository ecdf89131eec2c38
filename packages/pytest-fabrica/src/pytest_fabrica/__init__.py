"""Fixtures for testing Fabrica agents. Pytest loads them by itself."""

from pytest_fabrica.mocking import RUNTIME_MODULES, FabricMocker

__all__ = ["RUNTIME_MODULES", "FabricMocker"]
