"""The facade: pick a runtime, and build or run a fabric agent on it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from fabrica.fabric.errors import NotFoundError
from fabrica.fabric.runners import registry

if TYPE_CHECKING:
    from fabrica.fabric.fabric_agent import FabricAgent
    from fabrica.fabric.options import FabricOptions
    from fabrica.fabric.runners.base import BaseRunner
    from fabrica.fabric.runners.local_cli import LocalCLIRunner

__all__ = [
    "compose_fabric_agent",
    "detect_framework",
    "get_available_cli_runners",
    "get_available_frameworks",
    "get_cli_runner",
    "get_framework_info",
    "get_runner",
    "is_cli_runner_available",
    "is_framework_available",
    "run_fabric_agent_auto",
]


def detect_framework(preferred: str | None = None) -> str:
    """`preferred` if it is installed, else the first runtime that is."""
    return registry.select_runtime(None, {"preferred_framework": preferred})


def is_framework_available(framework: str) -> bool:
    return registry.is_runtime_available(framework)


def get_available_frameworks() -> list[str]:
    return registry.available_runtimes()


@overload
def get_framework_info(framework: None = None) -> list[dict[str, Any]]: ...
@overload
def get_framework_info(framework: str) -> dict[str, Any]: ...
def get_framework_info(framework: str | None = None) -> list[dict[str, Any]] | dict[str, Any]:
    if framework is None:
        return [registry.runtime_info(name) for name in registry.runtime_names()]
    return registry.runtime_info(framework)


def get_runner(framework: str | None = None, **options: "Unpack[FabricOptions]") -> "BaseRunner":
    return registry.load_runner(registry.select_runtime(framework), **options)


def compose_fabric_agent(
    fabric_agent_config: Mapping[str, Any], framework: str | None = None, **options: "Unpack[FabricOptions]"
) -> "FabricAgent":
    """Check the configuration and its grants, and return an agent that is ready to run. No model is called."""
    runner = get_runner(registry.select_runtime(framework, fabric_agent_config), **options)
    return runner.build_fabric_agent(fabric_agent_config)


def run_fabric_agent_auto(
    fabric_agent_config: Mapping[str, Any],
    inputs: Mapping[str, Any] | None = None,
    framework: str | None = None,
    **options: "Unpack[FabricOptions]",
) -> str:
    """The output of the last task. A failed run raises `RunFailedError`."""
    runner: registry.Runner = get_runner(registry.select_runtime(framework, fabric_agent_config), **options)
    return runner.run(runner.build_fabric_agent(fabric_agent_config), inputs or {})


def get_cli_runner(profile: str | Mapping[str, Any], model: str | None = None) -> "LocalCLIRunner":
    from fabrica.fabric.runners.local_cli import LocalCLIRunner

    return LocalCLIRunner(profile, model)


def get_available_cli_runners() -> list[str]:
    """The name of every profile, whether or not its program is installed."""
    from fabrica.fabric.runners.profiles import load_profiles

    return list(load_profiles())


def is_cli_runner_available(profile: str) -> bool:
    try:
        return get_cli_runner(profile).is_available()
    except NotFoundError:
        return False
