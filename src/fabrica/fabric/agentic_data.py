"""`AgenticData`: a value together with its providers, its runtime and its fabric agents."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from fabrica.fabric.core import decomposer
from fabrica.fabric.errors import NotFoundError, choices
from fabrica.fabric.options import FabricOptions
from fabrica.fabric.plain_data import PlainData
from fabrica.fabric.runners import registry
from fabrica.fabric.vendor import VendorTool, vendor_tools
from fabrica.system.extras import has_extra

if TYPE_CHECKING or not has_extra("vendor"):
    _Data = PlainData
else:
    from vendor_fabric.vendor_data import VendorData as _Data


class AgenticData(_Data):
    """A value together with a runtime and named fabric agents. With the `vendor` extra it is a `VendorData`.

    data = AgenticData({"task": "summarize"}).use_runtime("native")
    data.register_fabric_agent("announce", find_fabric_agent("announce"))
    text = data.run_announce(input="CHANGES.md")
    """

    vendor_fabric_available = _Data is not PlainData

    def __init__(
        self,
        value: Any = None,
        *,
        fabric: Any = None,
        fabric_agents: Mapping[str, Mapping[str, Any]] | None = None,
        logger: Any = None,
        active_runtime: str | None = None,
        **keywords: Any,
    ) -> None:
        """`keywords` are the facade's options (`model`, `allow_tools`, ...) and then vendor-fabric's own."""
        self._options: Any = {key: keywords.pop(key) for key in keywords.keys() & FabricOptions.__optional_keys__}
        self._fabric_agents = {name: dict(config) for name, config in (fabric_agents or {}).items()}
        self._active_runtime = registry.runtime_name(active_runtime)
        super().__init__(value, fabric=fabric, logger=logger, **keywords)

    @property
    def fabric_agents(self) -> Mapping[str, Mapping[str, Any]]:
        """The registered configurations by name, read-only."""
        return MappingProxyType(self._fabric_agents)

    @property
    def active_runtime(self) -> str | None:
        """The runtime that `use_runtime` chose, if any."""
        return self._active_runtime

    def register_fabric_agent(self, name: str, fabric_agent_config: Mapping[str, Any]) -> Self:
        """Keep a configuration under `name`, and offer the method `run_<name>`."""
        self._fabric_agents[name] = dict(fabric_agent_config)
        return self

    def unregister_fabric_agent(self, name: str) -> Self:
        """Forget the configuration under `name`, if there is one."""
        self._fabric_agents.pop(name, None)
        return self

    def use_runtime(self, runtime: str, *, strict: bool = True) -> Self:
        """Unless `strict`, a runtime that is not installed fails only when something is run on it."""
        name = registry.runtime_name(runtime) or self.select_runtime()
        self._active_runtime = registry.require_runtime(name) if strict else name
        return self

    def clear_runtime(self) -> Self:
        """Undo `use_runtime`."""
        self._active_runtime = None
        return self

    def runtimes(self) -> list[dict[str, Any]]:
        """Every runtime, as `get_framework_info` describes it."""
        return decomposer.get_framework_info()

    def runtime_info(self, runtime: str | None = None) -> list[dict[str, Any]] | dict[str, Any]:
        """The same as `get_framework_info`."""
        return decomposer.get_framework_info(runtime)

    def is_runtime_available(self, runtime: str) -> bool:
        """Whether that runtime is installed."""
        return registry.is_runtime_available(runtime)

    def select_runtime(
        self, runtime: str | None = None, *, fabric_agent_config: Mapping[str, Any] | None = None
    ) -> str:
        """`runtime`, else the active one, else the required one, else the preferred one if installed, else `native`.

        A conflict with the runtime that the configuration requires is a `ValueError`.
        """
        return registry.select_runtime(runtime, fabric_agent_config, active=self._active_runtime)

    def run_fabric_agent(
        self,
        fabric_agent: str | Mapping[str, Any],
        inputs: Mapping[str, Any] | None = None,
        *,
        runtime: str | None = None,
        **more_inputs: Any,
    ) -> str:
        """Run a registered name or a configuration, and return its text. Keywords are further inputs."""
        if isinstance(fabric_agent, str):
            if fabric_agent not in self._fabric_agents:
                hint = choices(fabric_agent, self._fabric_agents)
                raise NotFoundError(f"No fabric agent `{fabric_agent}` is registered. {hint}")
            fabric_agent = {"name": fabric_agent, **self._fabric_agents[fabric_agent]}
        runtime = self.select_runtime(runtime, fabric_agent_config=fabric_agent)
        return decomposer.run_fabric_agent_auto(
            fabric_agent, {**(inputs or {}), **more_inputs}, runtime, **self._runner_options()
        )

    def call_runtime(self, capability: str, *arguments: Any, runtime: str | None = None, **keywords: Any) -> Any:
        """Call a capability of the runner, such as `get_llm`."""
        runner = decomposer.get_runner(self.select_runtime(runtime), **self._runner_options())
        return runner.call_capability(capability, *arguments, **keywords)

    def vendor_tools(self, provider: str | None = None, *, include_unavailable: bool = True) -> list[VendorTool]:
        """Every operation that a model could call, those that delete too. Pass on only the ones you want.

        A tool's schema is its operation's signature, without `execution_role_arn` and `role_session_name`. Its provider
        is opened at the first call.
        """
        return vendor_tools(self, provider, include_unavailable=include_unavailable)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("run_") and name[4:] in self._fabric_agents:
            return partial(self.run_fabric_agent, name[4:])
        # VendorData takes any other name for an operation.
        return getattr(super(), "__getattr__", super().__getattribute__)(name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(f"run_{name}" for name in self._fabric_agents)})

    def _runner_options(self) -> Any:
        return {"vendor_data": self, **self._options} if self.vendor_fabric_available else self._options
