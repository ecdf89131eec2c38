"""Any Fabrica model as a CrewAI LLM."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from fabrica.core import threads
from fabrica.core.ports import Model, ModelSettings
from fabrica.core.tools import RegisteredTool, ToolDefinition
from fabrica.integrations.bridge import Answer, Bridge, overflow_as
from fabrica.integrations.memo import Memos
from fabrica.integrations.prompt import Content, Image, Prompt, chat_call, definition_of, model_settings, unsupported
from fabrica.integrations.tools import run_tool
from fabrica.system.extras import require_extra

try:
    from crewai import BaseLLM
    from crewai.events.types.llm_events import LLMCallType
    from crewai.llms.base_llm import llm_call_context
    from crewai.llms.context_window import CONTEXT_WINDOW_USAGE_RATIO
    from crewai.tools import BaseTool
    from crewai.utilities.exceptions.context_window_exceeding_exception import LLMContextLengthExceededError
    from crewai.utilities.message_utils import message_content_text
    from crewai.utilities.string_utils import sanitize_tool_name
    from pydantic import BaseModel, ValidationError
except ImportError:
    require_extra("crewai", "fabrica.integrations.crewai")
    raise

__all__ = ["FabricaLLM", "as_tool"]


class FabricaLLM(BaseLLM):  # type: ignore[misc]
    """A CrewAI LLM that answers with your subscription, or with any other Fabrica model.

    Args:
        model: Any Fabrica model, a model's name, or None for the one that your settings choose at first use.
        **fields: `reasoning_effort`, such as "low" or "high", model settings such as `temperature` and
            `max_tokens`, and CrewAI's own `stream` and `stop`.

    Example:
        agent = crewai.Agent(role="Grocer", goal="Help shoppers.", backstory="You know fruit.", llm=FabricaLLM())
        agent.kickoff("Name a fruit.")
    """

    reasoning_effort: str | None = None
    _bridge: Bridge
    _settings: ModelSettings
    _memos: Memos  # CrewAI rebuilds its messages, and keeps nothing of ours

    def __init__(self, model: Model | str | None = None, **fields: Any) -> None:
        bridge = Bridge(
            model, overflow_as(lambda cause: LLMContextLengthExceededError(f"context length exceeded: {cause}"))
        )
        super().__init__(**{**fields, "model": bridge.name, "provider": "fabrica"})
        self._bridge = bridge
        self._memos = Memos()
        self._settings = model_settings(fields)

    def call(self, messages: str | list[Any], *arguments: Any, **options: Any) -> Any:
        """Ask the model once. The answer is its text, an instance of `response_model`, or its tool calls."""
        return threads.run_sync(self._call(messages, *arguments, **options))

    async def acall(self, messages: str | list[Any], *arguments: Any, **options: Any) -> Any:
        """The same as `call`, for async code."""
        return await self._call(messages, *arguments, **options)

    def supports_function_calling(self) -> bool:
        """Tools are called natively, and not parsed out of text."""
        return True

    def supports_stop_words(self) -> bool:
        """CrewAI's own stop words would cut an answer that has a line `Observation:`, and hold back every stream."""
        return False

    def get_input_tokens_count(self, messages: str | list[Any], *_: Any, **__: Any) -> int:
        """CrewAI's own estimate, without its warning at every step."""
        return (len(messages) if isinstance(messages, str) else sum(map(len, map(message_content_text, messages)))) // 4

    def supports_multimodal(self) -> bool:
        """Messages may hold images."""
        return True

    def get_context_window_size(self) -> int:
        """The tokens that CrewAI may fill before it summarises."""
        return int((self.context_window_size or self._bridge.model.context_window) * CONTEXT_WINDOW_USAGE_RATIO)

    def _multimodal_formatter_name(self) -> str:
        return "openai"

    async def _call(
        self,
        messages: str | list[Any],
        tools: Sequence[Mapping[str, Any]] | None = None,
        callbacks: list[Any] | None = None,
        available_functions: dict[str, Any] | None = None,
        from_task: Any = None,
        from_agent: Any = None,
        response_model: type[BaseModel] | None = None,
    ) -> Any:
        origin = {"from_task": from_task, "from_agent": from_agent}
        self.model = self._bridge.model.name
        with llm_call_context():
            self._emit_call_started_event(messages, tools, callbacks, available_functions, **origin)
            try:
                messages = self._format_messages(messages)
                await threads.in_thread(self._invoke_before_llm_call_hooks, messages, from_agent)
                prompt = self._prompt(messages, response_model)
                prompt.tools = _definitions(tools or (), from_agent, from_task)
                answer = await self._ask(prompt, origin)
            except Exception as error:
                self._emit_call_failed_event(str(error), **origin)
                raise
            calls = answer.response.tool_calls
            result = [chat_call(call) for call in calls] or _parsed(answer.text, response_model)
            kind = LLMCallType.TOOL_CALL if calls else LLMCallType.LLM_CALL
            self._emit_call_completed_event(result, kind, messages=messages, usage=self._note(answer), **origin)
            if calls and available_functions:  # a direct caller wants the first call's result, as from CrewAI's own
                first = calls[0].tool_name, dict(calls[0].arguments), available_functions, from_task, from_agent
                return await threads.in_thread(self._handle_tool_execution, *first)
            return await threads.in_thread(self._invoke_after_llm_call_hooks, messages, result, from_agent)

    def _prompt(self, messages: Sequence[Mapping[str, Any]], response_model: type[BaseModel] | None) -> Prompt:
        settings = model_settings(self._settings, vars(self))  # CrewAI has fields for some, which may be set later
        prompt = Prompt(effort=self.reasoning_effort, stop=self.stop, settings=settings)
        if response_model:
            prompt.output_schema = response_model.model_json_schema()
        for message in messages:
            prompt.add_chat_message(message, _content(message["content"]), self._memos)
        return prompt

    async def _ask(self, prompt: Prompt, origin: Mapping[str, Any]) -> Answer:
        if not self._effective_stream():
            return await self._bridge.answer(prompt)
        async with aclosing(self._bridge.stream(prompt)) as events:
            while isinstance(event := await anext(events), str):
                self._emit_stream_chunk_event(event, call_type=LLMCallType.LLM_CALL, **origin)
        return event

    def _note(self, answer: Answer) -> dict[str, int]:
        """Keep the reply's memo and count its usage, which is returned."""
        self._memos.keep(answer.response)
        usage = answer.response.usage.model_dump()
        self._track_token_usage_internal(usage)
        return usage


def as_tool(tool: RegisteredTool) -> BaseTool:
    """A Fabrica tool as a CrewAI tool.

    The tool still checks its arguments and asks for its confirmation. CrewAI never caches its results, and
    cannot pass on an image that it returns.

    Example:
        tools = [as_tool(tool) for tool in workspace_tools(".")]
        crewai.Agent(role="Reader", goal="Explain code.", backstory="You read well.", llm=FabricaLLM(), tools=tools)
    """

    class Arguments(BaseModel, extra="allow"):
        """It has no fields, so every argument reaches the tool as the model wrote it. The tool checks them."""

        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return copy.deepcopy(dict(tool.definition.argument_schema))

    class Tool(_Tool):
        def _run(self, /, **arguments: Any) -> str:
            return threads.run_sync(self._arun(**arguments))

        async def _arun(self, /, **arguments: Any) -> str:
            result = await run_tool(tool, arguments)
            return result.result_text + "\n[An image is left out: CrewAI's tools return text.]" * len(result.images)

    return Tool(
        name=tool.definition.name,
        description=tool.definition.description,
        args_schema=Arguments,
        cache_function=_never_cached,
    )


class _Tool(BaseTool):  # type: ignore[misc]
    """Marks the tools that are ours."""


def _never_cached(*_: object) -> bool:
    """A file that is read twice may have changed in between."""
    return False


def _definitions(tools: Sequence[Mapping[str, Any]], *owners: Any) -> list[ToolDefinition]:
    """CrewAI makes every argument required and closes every map. Our own tools get their true schemas back."""
    schemas = {
        sanitize_tool_name(tool.name): tool.args_schema.model_json_schema()
        for owner in owners
        for tool in getattr(owner, "tools", None) or ()
        if isinstance(tool, _Tool)
    }
    definitions = map(definition_of, tools)
    return [replace(each, argument_schema=schemas.get(each.name, each.argument_schema)) for each in definitions]


def _content(content: str | Sequence[Mapping[str, Any]] | None) -> Content:
    if isinstance(content, str):
        yield content
        return
    for part in content or ():
        if "text" in part:
            yield part["text"]
        elif image := part.get("image_url"):
            yield Image(image if isinstance(image, str) else image["url"])
        else:
            raise unsupported(f"a {part.get('type')!r} part")


def _parsed(text: str, response_model: type[BaseModel] | None) -> str | BaseModel:
    with suppress(ValidationError):  # CrewAI repairs text that does not fit
        return response_model.model_validate_json(text) if response_model else text
    return text
