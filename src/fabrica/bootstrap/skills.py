"""Factories that give selected Agent Skills to a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from fabrica.agent import Tool
from fabrica.bootstrap.runtime import (
    LocalAgentContextBlock,
    LocalAgentRunCommand,
    LocalAgentRuntime,
    ToolAwareModel,
    ToolLoopLimits,
    create_registered_tool_loop_runtime,
    instructions_from,
)
from fabrica.core.errors import InputError
from fabrica.core.ports import Model
from fabrica.core.results import RunResult
from fabrica.core.toolbox import MAX_RESULT_CHARS
from fabrica.core.tools import RegisteredTool
from fabrica.skills.context import (
    SelectedSkill,
    SelectedSkillResource,
    SkillContextAugmentationOptions,
    SkillContextBounds,
    SkillResourceContextBounds,
    load_context,
)
from fabrica.skills.loading import Roots
from fabrica.skills.skill import SkillError
from fabrica.skills.tool import GUIDANCE, loading_tool

__all__ = [
    "SelectedSkill",
    "SelectedSkillResource",
    "SkillContextAugmentationOptions",
    "SkillContextBounds",
    "SkillResourceContextBounds",
    "create_model_driven_skill_runtime",
    "create_skill_context_augmented_local_agent_command",
    "skill_context",
]

_ON_DEMAND_LIMITS = ToolLoopLimits(max_tool_iterations=16, max_tool_result_chars=MAX_RESULT_CHARS)


def skill_context(
    skills: Sequence[str],
    resources: Sequence[str] = (),
    roots: Roots | None = None,
    *,
    on_demand: bool = False,
    verbose: bool = False,
) -> tuple[str, tuple[RegisteredTool, ...]]:
    """Instructions and tools for an `Agent`. A resource is "ID:PATH"."""
    if isinstance(skills, str) or isinstance(resources, str):
        raise InputError("`skills` and `resources` are lists. Put the value in brackets.")
    options = SkillContextAugmentationOptions(
        skill_selections=[SelectedSkill(skill_id) for skill_id in skills],
        resource_selections=[_resource(each) for each in resources],
        skill_roots=roots,
        verbose_diagnostics=verbose,
    )
    blocks, tools = _load(options, on_demand, _ON_DEMAND_LIMITS)
    return instructions_from(blocks), tools


def create_skill_context_augmented_local_agent_command(
    command: LocalAgentRunCommand, options: SkillContextAugmentationOptions
) -> LocalAgentRunCommand:
    blocks, _ = _load(options, False, ToolLoopLimits())
    return replace(command, context=(*command.context, *blocks))


@dataclass(frozen=True)
class ModelDrivenSkillRuntime:
    runtime: LocalAgentRuntime
    context: SkillContextAugmentationOptions
    on_demand: bool

    def run(self, command: LocalAgentRunCommand) -> RunResult[str]:
        try:
            blocks, loaders = _load(self.context, self.on_demand, self.runtime.limits)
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


def _load(
    options: SkillContextAugmentationOptions, on_demand: bool, limits: ToolLoopLimits
) -> tuple[tuple[LocalAgentContextBlock, ...], tuple[RegisteredTool, ...]]:
    if on_demand and not options.skill_selections:
        raise SkillError("Only selected skills are loaded on demand. Select one, with --skill.", code="invalid_input")
    skills, loaded = load_context(options, on_demand=on_demand)
    blocks = tuple(LocalAgentContextBlock(block.text, block.label, block.metadata) for block in loaded)
    if not on_demand:
        return blocks, ()
    guidance = LocalAgentContextBlock(GUIDANCE, "Skills")
    return (guidance, *blocks), (loading_tool(skills, options, limits.max_tool_result_chars),)


def _resource(selection: str) -> SelectedSkillResource:
    skill_id, colon, path = selection.partition(":")
    if not colon:
        raise SkillError("A resource is ID:PATH, such as python-testing:references/example.md.", code="invalid_path")
    return SelectedSkillResource(skill_id, path)
