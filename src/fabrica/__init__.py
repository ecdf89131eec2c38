"""Fabrica puts a ChatGPT (Codex) subscription to work from Python and the shell."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports
from fabrica.core.version import __version__ as __version__

if TYPE_CHECKING:
    from fabrica.agent.facade import Agent, AgentOptions, Compaction, Handoff
    from fabrica.core.approval import PAUSE, Consent
    from fabrica.core.context import RunContext
    from fabrica.core.details import CommandDetails, EditDetails
    from fabrica.core.errors import (
        ConfigurationError,
        FabricaError,
        InputError,
        ModelError,
        ModelRetry,
        RunFailedError,
        ToolError,
    )
    from fabrica.core.events import (
        AgentEvent,
        ChildEvent,
        Event,
        NextState,
        PartialOutputEvent,
        ProgressEvent,
        ReasoningEvent,
        ResponseEvent,
        RetryEvent,
        SteeringEvent,
        TaskFailedEvent,
        TextDeltaEvent,
        ToolEvent,
        ToolExecutionResult,
        UsageEvent,
    )
    from fabrica.core.history import History, history_from_json, history_to_json
    from fabrica.core.inbox import Inbox
    from fabrica.core.messages import (
        AssistantMessage,
        Citation,
        FileMessage,
        ImageMessage,
        Item,
        Message,
        OpaqueItem,
        Reasoning,
        TextMessage,
        ToolCallRequest,
        ToolCallResult,
        WebSearchCall,
    )
    from fabrica.core.ports import ModelSettings, Toolset
    from fabrica.core.results import RunResult
    from fabrica.core.tools import (
        FilePart,
        ImagePart,
        JsonPart,
        RegisteredTool,
        TextPart,
        ToolDefinition,
        ToolImagePart,
        ToolJSONPart,
        ToolOutput,
        ToolTextPart,
    )
    from fabrica.core.usage import Quota, QuotaWindow, Rate, Usage
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.agent.facade": "Agent AgentOptions Compaction Handoff",
            "fabrica.core.context": "RunContext",
            "fabrica.core.errors": "ConfigurationError FabricaError InputError ModelError ModelRetry "
            "RunFailedError ToolError",
            "fabrica.core.events": "AgentEvent Event NextState PartialOutputEvent ProgressEvent "
            "ReasoningEvent ResponseEvent RetryEvent TaskFailedEvent TextDeltaEvent "
            "ToolEvent ToolExecutionResult UsageEvent ChildEvent SteeringEvent",
            "fabrica.core.history": "History history_from_json history_to_json",
            "fabrica.core.messages": "AssistantMessage Citation FileMessage ImageMessage Item Message "
            "OpaqueItem Reasoning TextMessage ToolCallRequest ToolCallResult "
            "WebSearchCall",
            "fabrica.core.ports": "ModelSettings Toolset",
            "fabrica.core.results": "RunResult",
            "fabrica.core.approval": "PAUSE Consent",
            "fabrica.core.details": "CommandDetails EditDetails",
            "fabrica.core.inbox": "Inbox",
            "fabrica.core.tools": "FilePart ImagePart JsonPart RegisteredTool TextPart ToolDefinition "
            "ToolImagePart ToolJSONPart ToolOutput ToolTextPart",
            "fabrica.core.usage": "Quota QuotaWindow Rate Usage",
        },
    )

__all__ = [
    "PAUSE",
    "Agent",
    "AgentEvent",
    "AgentOptions",
    "AssistantMessage",
    "ChildEvent",
    "Citation",
    "CommandDetails",
    "Compaction",
    "ConfigurationError",
    "Consent",
    "EditDetails",
    "Event",
    "FabricaError",
    "FileMessage",
    "FilePart",
    "Handoff",
    "History",
    "ImageMessage",
    "ImagePart",
    "Inbox",
    "InputError",
    "Item",
    "JsonPart",
    "Message",
    "ModelError",
    "ModelRetry",
    "ModelSettings",
    "NextState",
    "OpaqueItem",
    "PartialOutputEvent",
    "ProgressEvent",
    "Quota",
    "QuotaWindow",
    "Rate",
    "Reasoning",
    "ReasoningEvent",
    "RegisteredTool",
    "ResponseEvent",
    "RetryEvent",
    "RunContext",
    "RunFailedError",
    "RunResult",
    "SteeringEvent",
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
    "ToolImagePart",
    "ToolJSONPart",
    "ToolOutput",
    "ToolTextPart",
    "Toolset",
    "Usage",
    "UsageEvent",
    "WebSearchCall",
    "history_from_json",
    "history_to_json",
]
