"""Factories that give selected Agent Skills to a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from fabrica.agent.facade import Tool
from fabrica.bootstrap.runtime import (
    LocalAgentRunCommand,
    LocalAgentRuntime,
    ToolAwareModel,
    ToolLoopLimits,
    create_registered_tool_loop_runtime,
)
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.toolbox import MAX_RESULT_CHARS
from fabrica.skills.context import (
    SkillContextAugmentationOptions,
)
from fabrica.skills.selection import load_selection
from fabrica.skills.skill import SkillError

_ON_DEMAND_LIMITS = ToolLoopLimits(max_tool_iterations=16, max_tool_result_chars=MAX_RESULT_CHARS)


def create_skill_context_augmented_local_agent_command(
    command: LocalAgentRunCommand, options: SkillContextAugmentationOptions
) -> LocalAgentRunCommand:
    """`command`, with the selected skills and resources added to its context. Raises `SkillError` for a bad one."""
    blocks, _ = load_selection(options, on_demand=False)
    return replace(command, context=(*command.context, *blocks))


@dataclass(frozen=True)
class ModelDrivenSkillRuntime:
    """A runtime that loads its skills at each run. Make one with `create_model_driven_skill_runtime`."""

    runtime: LocalAgentRuntime
    context: SkillContextAugmentationOptions
    on_demand: bool

    def run(self, command: LocalAgentRunCommand) -> RunResult[str]:
        """Run to the end. A skill that cannot be loaded gives a failed result."""
        try:
            blocks, loaders = load_selection(
                self.context, on_demand=self.on_demand, max_result_chars=self.runtime.limits.max_tool_result_chars
            )
        except SkillError as error:
            return RunResult(error.code, error=str(error))
        runtime = replace(self.runtime, tools=(*self.runtime.tools, *loaders))
        return runtime.run(replace(command, context=(*command.context, *blocks)))


def create_model_driven_skill_runtime(
    *,
    model: Model | ToolAwareModel,
    context: SkillContextAugmentationOptions,
    skill_tools: Mapping[str, Iterable[Tool]] | None = None,
    limits: ToolLoopLimits | None = None,
    on_demand: bool = False,
) -> ModelDrivenSkillRuntime:
    """`skill_tools` maps a skill's id to the caller's tools for it. The model gets those of the selected skills."""
    tools = {id(tool): tool for each in context.skill_selections for tool in (skill_tools or {}).get(each.skill_id, ())}
    limits = limits or (_ON_DEMAND_LIMITS if on_demand else None)
    runtime = create_registered_tool_loop_runtime(model=model, tools=tools.values(), limits=limits)
    return ModelDrivenSkillRuntime(runtime, context, on_demand)
