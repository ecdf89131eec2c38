"""The composition root: the `create_*` factories with their commands and options."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.bootstrap.runtime import (
        LocalAgentContextBlock,
        LocalAgentRunCommand,
        LocalAgentRuntime,
        SafeRuntimeMetadataValue,
        ToolAwareModel,
        ToolAwareModelResponse,
        ToolLoopLimits,
        create_codex_local_agent_runtime,
        create_registered_tool_loop_runtime,
    )
    from fabrica.bootstrap.scripts import (
        SelectedSkillScript,
        SkillScriptExecutionCommand,
        SkillScriptExecutionOptions,
        SkillScriptExecutionResult,
        SkillScriptMetadata,
        SkillScriptPolicyEvaluationCommand,
        SkillScriptPolicyEvaluationOptions,
        SkillScriptPolicyEvaluationResult,
        SkillScriptSandboxPolicy,
        create_skill_script_executor,
        create_skill_script_policy_evaluator,
    )
    from fabrica.core.messages import ToolCallRequest, ToolCallResult
    from fabrica.core.tools import RegisteredTool, ToolDefinition
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.bootstrap.runtime": "LocalAgentContextBlock LocalAgentRunCommand LocalAgentRuntime "
            "SafeRuntimeMetadataValue ToolAwareModel ToolAwareModelResponse "
            "ToolLoopLimits create_codex_local_agent_runtime "
            "create_registered_tool_loop_runtime",
            "fabrica.bootstrap.scripts": "SelectedSkillScript SkillScriptExecutionCommand "
            "SkillScriptExecutionOptions SkillScriptExecutionResult "
            "SkillScriptMetadata SkillScriptPolicyEvaluationCommand "
            "SkillScriptPolicyEvaluationOptions SkillScriptPolicyEvaluationResult "
            "SkillScriptSandboxPolicy create_skill_script_executor "
            "create_skill_script_policy_evaluator",
            "fabrica.core.messages": "ToolCallRequest ToolCallResult",
            "fabrica.core.tools": "RegisteredTool ToolDefinition",
        },
    )

__all__ = [
    "LocalAgentContextBlock",
    "LocalAgentRunCommand",
    "LocalAgentRuntime",
    "RegisteredTool",
    "SafeRuntimeMetadataValue",
    "SelectedSkillScript",
    "SkillScriptExecutionCommand",
    "SkillScriptExecutionOptions",
    "SkillScriptExecutionResult",
    "SkillScriptMetadata",
    "SkillScriptPolicyEvaluationCommand",
    "SkillScriptPolicyEvaluationOptions",
    "SkillScriptPolicyEvaluationResult",
    "SkillScriptSandboxPolicy",
    "ToolAwareModel",
    "ToolAwareModelResponse",
    "ToolCallRequest",
    "ToolCallResult",
    "ToolDefinition",
    "ToolLoopLimits",
    "create_codex_local_agent_runtime",
    "create_registered_tool_loop_runtime",
    "create_skill_script_executor",
    "create_skill_script_policy_evaluator",
]
