"""Ready-made runtimes and tools: the `create_*` factories, with their commands and options."""

from typing import TYPE_CHECKING

from fabrica.core.lazy import lazy_exports

if TYPE_CHECKING:
    from fabrica.bootstrap.git import (
        GitContextToolOptions,
        StagedGitToolOptions,
        create_git_context_registered_tools,
        create_staged_git_registered_tools,
    )
    from fabrica.bootstrap.pydantic_ai import (
        create_codex_pydantic_ai_local_agent_runtime,
        create_pydantic_ai_local_agent_runtime,
        create_pydantic_ai_registered_tool_loop_runtime,
    )
    from fabrica.bootstrap.runtime import (
        LocalAgentRunCommand,
        LocalAgentRuntime,
        ToolAwareModel,
        ToolAwareModelResponse,
        ToolLoopLimits,
        create_codex_local_agent_runtime,
        create_registered_tool_loop_runtime,
    )
    from fabrica.bootstrap.scripts import create_skill_script_executor, create_skill_script_policy_evaluator
    from fabrica.bootstrap.skills import (
        ModelDrivenSkillRuntime,
        create_model_driven_skill_runtime,
        create_skill_context_augmented_local_agent_command,
    )
    from fabrica.core.messages import ToolCallRequest, ToolCallResult
    from fabrica.core.tools import RegisteredTool, ToolDefinition
    from fabrica.skills.context import (
        LocalAgentContextBlock,
        SafeRuntimeMetadataValue,
        SelectedSkill,
        SelectedSkillResource,
        SkillContextAugmentationOptions,
        SkillContextBounds,
        SkillResourceContextBounds,
    )
    from fabrica.skills.execution import (
        SkillScriptExecutionCommand,
        SkillScriptExecutionOptions,
        SkillScriptExecutionResult,
        SkillScriptExecutor,
    )
    from fabrica.skills.policy import (
        SelectedSkillScript,
        SkillScriptMetadata,
        SkillScriptPolicyEvaluationCommand,
        SkillScriptPolicyEvaluationOptions,
        SkillScriptPolicyEvaluationResult,
        SkillScriptPolicyEvaluator,
        SkillScriptSandboxPolicy,
    )
    from fabrica.skills.selection import skill_context
else:
    __getattr__, __dir__ = lazy_exports(
        __name__,
        {
            "fabrica.bootstrap.git": "GitContextToolOptions StagedGitToolOptions create_git_context_registered_tools "
            "create_staged_git_registered_tools",
            "fabrica.bootstrap.pydantic_ai": "create_codex_pydantic_ai_local_agent_runtime "
            "create_pydantic_ai_local_agent_runtime create_pydantic_ai_registered_tool_loop_runtime",
            "fabrica.bootstrap.runtime": "LocalAgentRunCommand LocalAgentRuntime ToolAwareModel "
            "ToolAwareModelResponse ToolLoopLimits create_codex_local_agent_runtime "
            "create_registered_tool_loop_runtime",
            "fabrica.bootstrap.scripts": "create_skill_script_executor create_skill_script_policy_evaluator",
            "fabrica.bootstrap.skills": "ModelDrivenSkillRuntime create_model_driven_skill_runtime "
            "create_skill_context_augmented_local_agent_command",
            "fabrica.core.messages": "ToolCallRequest ToolCallResult",
            "fabrica.core.tools": "RegisteredTool ToolDefinition",
            "fabrica.skills.context": "LocalAgentContextBlock SafeRuntimeMetadataValue SelectedSkill "
            "SelectedSkillResource SkillContextAugmentationOptions SkillContextBounds SkillResourceContextBounds",
            "fabrica.skills.execution": "SkillScriptExecutionCommand SkillScriptExecutionOptions "
            "SkillScriptExecutionResult SkillScriptExecutor",
            "fabrica.skills.policy": "SelectedSkillScript SkillScriptMetadata SkillScriptPolicyEvaluationCommand "
            "SkillScriptPolicyEvaluationOptions SkillScriptPolicyEvaluationResult SkillScriptPolicyEvaluator "
            "SkillScriptSandboxPolicy",
            "fabrica.skills.selection": "skill_context",
        },
    )

__all__ = [
    "GitContextToolOptions",
    "LocalAgentContextBlock",
    "LocalAgentRunCommand",
    "LocalAgentRuntime",
    "ModelDrivenSkillRuntime",
    "RegisteredTool",
    "SafeRuntimeMetadataValue",
    "SelectedSkill",
    "SelectedSkillResource",
    "SelectedSkillScript",
    "SkillContextAugmentationOptions",
    "SkillContextBounds",
    "SkillResourceContextBounds",
    "SkillScriptExecutionCommand",
    "SkillScriptExecutionOptions",
    "SkillScriptExecutionResult",
    "SkillScriptExecutor",
    "SkillScriptMetadata",
    "SkillScriptPolicyEvaluationCommand",
    "SkillScriptPolicyEvaluationOptions",
    "SkillScriptPolicyEvaluationResult",
    "SkillScriptPolicyEvaluator",
    "SkillScriptSandboxPolicy",
    "StagedGitToolOptions",
    "ToolAwareModel",
    "ToolAwareModelResponse",
    "ToolCallRequest",
    "ToolCallResult",
    "ToolDefinition",
    "ToolLoopLimits",
    "create_codex_local_agent_runtime",
    "create_codex_pydantic_ai_local_agent_runtime",
    "create_git_context_registered_tools",
    "create_model_driven_skill_runtime",
    "create_pydantic_ai_local_agent_runtime",
    "create_pydantic_ai_registered_tool_loop_runtime",
    "create_registered_tool_loop_runtime",
    "create_skill_context_augmented_local_agent_command",
    "create_skill_script_executor",
    "create_skill_script_policy_evaluator",
    "create_staged_git_registered_tools",
    "skill_context",
]
