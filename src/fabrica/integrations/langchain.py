"""Any Fabrica model as a LangChain chat model, for LangChain and LangGraph."""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from operator import itemgetter
from typing import Any

from fabrica.core.messages import ToolCallRequest
from fabrica.core.ports import Model
from fabrica.core.threads import iterate_sync, run_sync
from fabrica.core.tools import RegisteredTool
from fabrica.integrations.bridge import Answer, Bridge, overflow_as
from fabrica.integrations.prompt import Content, Image, Prompt, definition_of, model_settings, unsupported
from fabrica.integrations.tools import run_tool
from fabrica.system.extras import require_extra

try:
    from langchain_core import messages as lc
    from langchain_core.exceptions import ContextOverflowError
    from langchain_core.language_models import BaseChatModel, LanguageModelInput, ModelProfile
    from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
    from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
    from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
    from langchain_core.tools import BaseTool, StructuredTool, ToolException
    from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
    from pydantic import BaseModel, Field
except ImportError:
    require_extra("langgraph", "fabrica.integrations.langchain")
    raise

__all__ = ["FabricaChatModel", "as_tool"]
_MEMO = "fabrica"  # its key in a message's `additional_kwargs`


class FabricaChatModel(BaseChatModel):
    """A LangChain chat model that answers with your subscription, or with any other Fabrica model.

    Args:
        model: Any Fabrica model, a model's name, or None for the one that your settings choose at first use.
        **fields: `reasoning_effort`, such as "low" or "high", model settings such as `temperature` and
            `max_tokens`, and the fields of any chat model, such as `callbacks`.

    Example:
        agent = create_agent(FabricaChatModel(reasoning_effort="low"))
        agent.invoke({"messages": "Name a fruit."})
    """

    reasoning_effort: str | None = None
    settings: Mapping[str, Any] = Field(default_factory=dict)
    bridge: Bridge = Field(exclude=True, repr=False)  # a field, because `configurable_fields` rebuilds from those

    def __init__(self, model: Model | str | None = None, **fields: Any) -> None:
        bridge = Bridge(model or fields.pop("model_name", None), overflow_as(ContextOverflowError))
        super().__init__(**{"bridge": bridge, "settings": model_settings(fields), **fields})

    @property
    def model_name(self) -> str:
        """The model's name, or "default" until a model that the settings choose has been used."""
        return self.bridge.name

    @property
    def _llm_type(self) -> str:
        return "fabrica"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """The key of LangChain's response cache."""
        return {"model_name": self.bridge.model.name, "reasoning_effort": self.reasoning_effort, **self.settings}

    def _resolve_model_profile(self) -> ModelProfile:
        return ModelProfile(tool_calling=True, tool_choice=True, structured_output=True, image_inputs=True)

    def bind_tools(
        self,
        tools: Sequence[Mapping[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: str | bool | Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, lc.AIMessage]:
        """This model with `tools` on offer. `tool_choice` is a tool's name, "any" to require a call, or "none"."""
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], tool_choice=tool_choice, **kwargs)

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """This model with answers that fit `schema`: an instance of a Pydantic class, and otherwise a dict.

        With `include_raw`, each answer is a dict of `raw`, `parsed` and `parsing_error`.
        """
        if kwargs.get("method") == "function_calling":
            return super().with_structured_output(schema, include_raw=include_raw, **kwargs)
        model = self.bind(response_format=schema)
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        parser = PydanticOutputParser[Any](pydantic_object=schema) if is_model else JsonOutputParser()  # type: ignore[arg-type]
        if not include_raw:
            return model | parser
        parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")

    def _generate(
        self, messages: list[lc.BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return run_sync(self._agenerate(messages, stop, **kwargs))

    async def _agenerate(
        self, messages: list[lc.BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        answer = await self.bridge.answer(self._prompt(messages, stop, kwargs))
        calls = answer.response.tool_calls
        message = lc.AIMessage(
            answer.text,
            tool_calls=[
                lc.ToolCall(id=call.call_id, name=call.tool_name, args=dict(call.arguments))
                for call in calls
                if not call.malformed
            ],
            invalid_tool_calls=[
                {"id": call.call_id, "name": call.tool_name, "args": call.raw_arguments, "error": "Not a JSON object."}
                for call in calls
                if call.malformed
            ],
            **_details(answer),
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(
        self, messages: list[lc.BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        return iterate_sync(self._astream(messages, stop, **kwargs))

    async def _astream(
        self, messages: list[lc.BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncGenerator[ChatGenerationChunk, None]:
        async with aclosing(self.bridge.stream(self._prompt(messages, stop, kwargs))) as events:
            async for event in events:
                chunk = lc.AIMessageChunk(content=event) if isinstance(event, str) else _last_chunk(event)
                yield ChatGenerationChunk(message=chunk)

    def _prompt(self, messages: list[lc.BaseMessage], stop: list[str] | None, options: Mapping[str, Any]) -> Prompt:
        prompt = Prompt(
            tools=[definition_of(tool) for tool in options.get("tools") or ()],
            tool_choice=_tool_choice(options.get("tool_choice")),
            output_schema=_output_schema(options.get("response_format")),
            effort=options.get("reasoning_effort") or self.reasoning_effort,
            stop=stop or (),
            settings=model_settings(self.settings, options),
        )
        for message in messages:
            if isinstance(message, lc.AIMessage):
                prompt.add_reply(str(message.text), _calls(message), message.additional_kwargs.get(_MEMO))
            elif isinstance(message, lc.ToolMessage):
                prompt.add_result(message.tool_call_id, message.name or "", _content(message))
            else:
                role = "system" if isinstance(message, lc.SystemMessage) else getattr(message, "role", "user")
                prompt.add_message(role, _content(message))
        return prompt


def as_tool(tool: RegisteredTool) -> BaseTool:
    """A Fabrica tool as a LangChain tool.

    The tool still checks its arguments and asks for its confirmation. The model reads a failure as an error result.

    Example:
        create_agent(FabricaChatModel(), [as_tool(tool) for tool in workspace_tools(".")])
    """

    async def run(**arguments: Any) -> str | list[dict[str, Any]]:
        result = await run_tool(tool, arguments)
        if result.status != "success":
            raise ToolException(result.result_text)
        images: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": url}} for url in result.images]
        return [{"type": "text", "text": result.result_text}, *images] if images else result.result_text

    return _Tool(
        name=tool.definition.name,
        description=tool.definition.description,
        args_schema=dict(tool.definition.argument_schema),
        coroutine=run,
        handle_tool_error=True,
    )


class _Tool(StructuredTool):
    """`StructuredTool` keeps arguments named `config` or `run_manager` for itself."""

    def _run(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        return run_sync(self._arun(**arguments))

    async def _arun(self, /, **arguments: Any) -> Any:  # type: ignore[override]
        assert self.coroutine
        return await self.coroutine(**arguments)


def _content(message: lc.BaseMessage) -> Content:
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        if block["type"] in ("text", "text-plain") and "text" in block:
            yield block["text"]
        elif block["type"] == "image" and "base64" in block:
            yield Image(f"data:{block.get('mime_type', 'image/png')};base64,{block['base64']}")
        elif block["type"] == "image":
            yield Image(block.get("url", ""))
        else:
            raise unsupported(f"a {block['type']!r} block")


def _calls(message: lc.AIMessage) -> Iterator[ToolCallRequest]:
    for call in message.tool_calls:
        yield ToolCallRequest(call["id"] or "", call["name"], call["args"])
    for invalid in message.invalid_tool_calls:
        yield ToolCallRequest.from_json(invalid["id"] or "", invalid["name"] or "", invalid["args"] or "")


def _tool_choice(choice: Any) -> str:
    if isinstance(choice, Mapping):
        return str(choice.get("function", choice)["name"])
    return "required" if choice in (True, "any") else choice or "auto"


def _output_schema(form: Any) -> Mapping[str, Any] | None:
    """From a class, a JSON Schema, or OpenAI's `response_format`."""
    if isinstance(form, type):
        return form.model_json_schema() if issubclass(form, BaseModel) else convert_to_json_schema(form)
    if form is None or form.get("type") == "text":
        return None
    if form.get("type") == "json_object":
        return {"type": "object"}
    form = form.get("json_schema") or form.get("function") or form
    return dict(form.get("schema") or form.get("parameters") or form)


def _last_chunk(answer: Answer) -> lc.AIMessageChunk:
    calls = [
        lc.ToolCallChunk(id=call.call_id, name=call.tool_name, args=call.arguments_json, index=index)
        for index, call in enumerate(answer.response.tool_calls)
    ]
    return lc.AIMessageChunk(content="", tool_call_chunks=calls, chunk_position="last", **_details(answer))


def _details(answer: Answer) -> dict[str, Any]:
    response, usage = answer.response, answer.response.usage
    return {
        "additional_kwargs": {_MEMO: answer.memo}
        | ({"reasoning_content": answer.reasoning} if answer.reasoning else {}),
        "response_metadata": {
            "model_name": response.model,
            "finish_reason": "tool_calls" if response.tool_calls else "stop",
        },
        "usage_metadata": lc.UsageMetadata(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            total_tokens=usage.total_tokens,
            input_token_details={"cache_read": usage.cached_tokens},
            output_token_details={"reasoning": usage.reasoning_tokens},
        ),
    }
