"""Factories for inspecting and running the scripts of Agent Skills."""

from fabrica.skills.execution import (
    SkillScriptExecutionOptions,
    SkillScriptExecutor,
)
from fabrica.skills.policy import (
    SkillScriptPolicyEvaluationOptions,
    SkillScriptPolicyEvaluator,
)


def create_skill_script_policy_evaluator(
    options: SkillScriptPolicyEvaluationOptions | None = None,
) -> SkillScriptPolicyEvaluator:
    """An evaluator, which inspects a skill's script and says whether it is approved. It runs nothing."""
    return SkillScriptPolicyEvaluator(options or SkillScriptPolicyEvaluationOptions())


def create_skill_script_executor(options: SkillScriptExecutionOptions | None = None) -> SkillScriptExecutor:
    """An executor, which runs a skill's script if an approval in `options` matches it."""
    return SkillScriptExecutor(options or SkillScriptExecutionOptions())
