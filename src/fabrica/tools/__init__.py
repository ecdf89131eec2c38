"""Tools for agents: plain functions, the files and shell of a workspace, web search, and MCP servers."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.core.ports import Toolset
    from fabrica.core.tools import WebSearch
    from fabrica.tools.functions import function_tool
    from fabrica.tools.mcp import McpServer, McpTools, load_mcp_config
    from fabrica.tools.workspace import workspace_tools
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.core.ports": "Toolset",
            "fabrica.core.tools": "WebSearch",
            "fabrica.tools.functions": "function_tool",
            "fabrica.tools.mcp": "McpServer McpTools load_mcp_config",
            "fabrica.tools.workspace": "workspace_tools",
        },
    )

__all__ = [
    "McpServer",
    "McpTools",
    "Toolset",
    "WebSearch",
    "function_tool",
    "load_mcp_config",
    "workspace_tools",
]
