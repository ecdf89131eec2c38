"""vendor-fabric's operations as tools. A provider is opened only when one of its tools is called."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol

from fabrica.core.errors import InputError, ToolSignatureError
from fabrica.core.tools import RegisteredTool
from fabrica.fabric.errors import choices
from fabrica.system.extras import require_extra

_HIDDEN = ("execution_role_arn", "role_session_name")  # a model does not choose whose rights a call has


class VendorCalls(Protocol):
    """What is used of `VendorData`."""

    fabric: Any

    def capabilities(self, provider_id: str | None = None, *, include_unavailable: bool = True) -> Any: ...

    def provider_info(self, provider_id: str) -> Any: ...

    def call(self, operation: str, provider_id: str | None = None, *arguments: Any, **keywords: Any) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class VendorTool(RegisteredTool):
    provider: str
    operation: str

    @property
    def name(self) -> str:
        return self.definition.name

    def __call__(self, **arguments: Any) -> Any:
        return self.handler(arguments)


def new_vendor_data() -> VendorCalls:
    require_extra("vendor", "A vendor tool")
    from vendor_fabric.vendor_data import VendorData

    data: VendorCalls = VendorData()
    return data


def vendor_tools(
    data: VendorCalls, provider: str | None = None, *, include_unavailable: bool = True
) -> list[VendorTool]:
    tools = []
    for route in data.capabilities(provider, include_unavailable=include_unavailable):
        try:
            tools.append(_tool(data, route))
        except ToolSignatureError as error:  # it takes something that no model can write, such as an HTTP response
            logging.getLogger("fabrica").debug("%s", error)
    return tools


def vendor_tool(data: VendorCalls, provider: str, operation: str) -> VendorTool:
    try:
        info = data.provider_info(provider)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    routes = {str(route["operation"]): route for route in data.capabilities(provider)}
    if not info.get("available"):
        raise InputError(f"The provider {provider} is not installed. Run: {info.get('install')}", code="missing_extra")
    if operation not in routes:
        raise InputError(f"{provider} has no operation `{operation}`. {choices(operation, routes)}")
    return _tool(data, routes[operation])


def _tool(data: VendorCalls, route: Mapping[str, Any]) -> VendorTool:
    from extended_data.containers import to_builtin

    from fabrica.tools.functions import function_tool

    provider, operation = str(route["provider"]), str(route["operation"])
    method = getattr(data.fabric.get_connector_adapter(provider).load_class(), str(route["method"]))

    def tool_taking(parameters: list[inspect.Parameter]) -> RegisteredTool:
        @wraps(method)
        def call(**arguments: Any) -> Any:
            return _readable(to_builtin(data.call(operation, provider, **arguments)))

        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return function_tool(call, name=f"{provider}_{operation}", description=str(route["description"]) or None)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in inspect.signature(method).parameters.values()
        if each.name not in ("self", *_HIDDEN) and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    try:
        tool = tool_taking(parameters)
    except ToolSignatureError:
        tool = tool_taking([each for each in parameters if each.default is each.empty or _fits(tool_taking, each)])
    return VendorTool(tool.definition, tool.handler, provider=provider, operation=operation)


def _fits(tool_taking: Callable[[list[inspect.Parameter]], object], parameter: inspect.Parameter) -> bool:
    try:
        return bool(tool_taking([parameter]))
    except ToolSignatureError:
        return False


def _readable(value: object) -> object:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
