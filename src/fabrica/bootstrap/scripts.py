"""Factories for inspecting and running the scripts of Agent Skills."""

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

__all__ = [
    "SelectedSkillScript",
    "SkillScriptExecutionCommand",
    "SkillScriptExecutionOptions",
    "SkillScriptExecutionResult",
    "SkillScriptMetadata",
    "SkillScriptPolicyEvaluationCommand",
    "SkillScriptPolicyEvaluationOptions",
    "SkillScriptPolicyEvaluationResult",
    "SkillScriptSandboxPolicy",
    "create_skill_script_executor",
    "create_skill_script_policy_evaluator",
]


def create_skill_script_policy_evaluator(
    options: SkillScriptPolicyEvaluationOptions | None = None,
) -> SkillScriptPolicyEvaluator:
    return SkillScriptPolicyEvaluator(options or SkillScriptPolicyEvaluationOptions())


def create_skill_script_executor(options: SkillScriptExecutionOptions | None = None) -> SkillScriptExecutor:
    return SkillScriptExecutor(options or SkillScriptExecutionOptions())
