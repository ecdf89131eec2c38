"""Fabrica puts a ChatGPT (Codex) subscription to work from Python and the shell."""

from fabrica.core.lazy import lazy_exports
from fabrica.core.version import __version__ as __version__

TYPE_CHECKING = False  # see core/lazy.py
if TYPE_CHECKING:
    from fabrica.agent import Agent
    from fabrica.core.errors import ConfigurationError, FabricaError, InputError, ModelError, RunFailedError, ToolError
    from fabrica.core.events import (
        Event,
        NextState,
        ReasoningEvent,
        ResponseEvent,
        RetryEvent,
        TaskFailedEvent,
        TextDeltaEvent,
        ToolEvent,
        ToolExecutionResult,
        UsageEvent,
    )
    from fabrica.core.messages import (
        AssistantMessage,
        ImageMessage,
        Reasoning,
        TextMessage,
        ToolCallRequest,
        ToolCallResult,
    )
    from fabrica.core.results import RunResult
    from fabrica.core.tools import ImagePart, JsonPart, RegisteredTool, TextPart, ToolDefinition, ToolOutput
    from fabrica.core.usage import Quota, QuotaWindow, Usage
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.agent": "Agent",
            "fabrica.core.errors": "ConfigurationError FabricaError InputError ModelError RunFailedError ToolError",
            "fabrica.core.events": "Event NextState ReasoningEvent ResponseEvent RetryEvent TaskFailedEvent "
            "TextDeltaEvent ToolEvent ToolExecutionResult UsageEvent",
            "fabrica.core.messages": "AssistantMessage ImageMessage Reasoning TextMessage ToolCallRequest "
            "ToolCallResult",
            "fabrica.core.results": "RunResult",
            "fabrica.core.tools": "ImagePart JsonPart RegisteredTool TextPart ToolDefinition ToolOutput",
            "fabrica.core.usage": "Quota QuotaWindow Usage",
        },
    )

__all__ = [
    "Agent",
    "AssistantMessage",
    "ConfigurationError",
    "Event",
    "FabricaError",
    "ImageMessage",
    "ImagePart",
    "InputError",
    "JsonPart",
    "ModelError",
    "NextState",
    "Quota",
    "QuotaWindow",
    "Reasoning",
    "ReasoningEvent",
    "RegisteredTool",
    "ResponseEvent",
    "RetryEvent",
    "RunFailedError",
    "RunResult",
    "TaskFailedEvent",
    "TextDeltaEvent",
    "TextMessage",
    "TextPart",
    "ToolCallRequest",
    "ToolCallResult",
    "ToolDefinition",
    "ToolError",
    "ToolEvent",
    "ToolExecutionResult",
    "ToolOutput",
    "Usage",
    "UsageEvent",
]
