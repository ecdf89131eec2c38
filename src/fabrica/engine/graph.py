"""Graph mode: reasoning, acting and answering are separate steps, and each may have a model of its own."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from fabrica.core.errors import InputError
from fabrica.core.events import NextState, ReasoningEvent, ResponseEvent, TextDeltaEvent
from fabrica.core.images import is_image_url
from fabrica.core.messages import ToolCallRequest
from fabrica.core.ports import Model, ModelResponse
from fabrica.core.schema import StrictSchema, embedded, parse_json
from fabrica.core.tools import ImagePart, JsonPart, Part, TextPart, ToolDefinition, ToolOutput
from fabrica.core.validation import problems_in
from fabrica.engine.output import OutputType
from fabrica.engine.strategy import Answer, Repairs, Turn, Verdict, runtime_note

REASONING, TOOL_CALL, RESPONSE, END = NextState.reasoning, NextState.tool_call, NextState.response, None

# A run starts in REASONING. TOOL_CALL is offered only when there are tools.
TRANSITIONS: dict[NextState, tuple[NextState | None, ...]] = {
    REASONING: (REASONING, TOOL_CALL, RESPONSE),
    TOOL_CALL: (REASONING, TOOL_CALL, RESPONSE),
    RESPONSE: (REASONING, TOOL_CALL, RESPONSE, END),
}

_PROTOCOL = """\
You work in steps. Before each step you are told its state, and you reply with that state's JSON object.
- reasoning: sum up in a few sentences what you know and what is missing.
- tool_call: list the tool calls to make. Their results come before the next step.
- response: speak to the user. Set next_state to null when the task is done.
Each reply names the next state. Take no more steps than the task needs."""


class ReasoningState(BaseModel):
    reasoning: str
    focus: str = Field(description="What the next step is about, in a few words.")
    next_state: NextState


class PlannedCall(BaseModel):
    name: str
    arguments: dict[str, Any]


class ToolCallState(BaseModel):
    tool_calls: list[PlannedCall] = Field(min_length=1)
    next_state: NextState


class WrittenText(BaseModel):
    type: Literal["text"]
    text: str


class WrittenJson(BaseModel):
    type: Literal["json"]
    data: Any


class WrittenImage(BaseModel):
    type: Literal["image"]
    image_url: str
    caption: str | None = None


class ResponseState(BaseModel):
    response: str | None = None
    parts: list[WrittenText | WrittenJson | WrittenImage] | None = None
    output: Any = None  # offered only when the agent has an output type
    next_state: NextState | None


_OUTPUTS: dict[NextState, type[ReasoningState | ToolCallState | ResponseState]] = {
    REASONING: ReasoningState,
    TOOL_CALL: ToolCallState,
    RESPONSE: ResponseState,
}


class GraphStrategy:
    def __init__(
        self,
        models: Mapping[NextState, Model],
        instructions: str,
        tools: Sequence[ToolDefinition],
        output: OutputType | None,
        *,
        searches: bool,
    ) -> None:
        self._searches = searches
        self._models = models
        self._tools = tools
        self._output = output
        self._instructions = f"{instructions}\n\n{_PROTOCOL}".strip()  # the same at every step, for the prompt cache
        self._schemas: dict[NextState, StrictSchema] = {}
        self._state = REASONING
        self._last_said = ""  # the answer, if the final response is empty
        self._repairs = Repairs()

    def next_turn(self) -> Turn:
        state = self._state
        if state not in self._schemas:
            self._schemas[state] = StrictSchema(self._schema(state))
        notes = (runtime_note(f"State: {state}"),)
        schema = self._schemas[state].schema
        tool_choice = "auto" if self._searches and state is REASONING else "none"  # which forbids searches too
        return Turn(self._models[state], self._instructions, notes, tool_choice, schema, streams_text=False)

    async def judge(self, response: ModelResponse, step: int) -> Verdict:
        if response.tool_calls:  # not asked for in this form, but the calls run, and the state is asked again
            return Verdict()
        if not response.end_turn and not response.text:
            return Verdict()
        schema = self._schemas[self._state]
        try:
            written = _OUTPUTS[self._state].model_validate(parse_json(response.text, schema))
            if written.next_state not in self._exits(self._state):
                raise InputError(f"next_state cannot be {written.next_state} here.")
            verdict = await self._verdict(written, step)
        except ValidationError as error:
            return self._repairs.ask(problems_in(error), "invalid_state_type", schema.schema)
        except InputError as problem:
            return self._repairs.ask(str(problem), "invalid_state_type", schema.schema)
        self._state = written.next_state or RESPONSE
        if not verdict.answer:  # the agent's check may yet send an answer back
            self._repairs.count = 0
        return verdict

    def reject(self, problem: str) -> Verdict:
        return self._repairs.ask(problem, "invalid_output")

    async def recall(self, last: ModelResponse) -> Answer | None:
        try:
            written = ResponseState.model_validate(parse_json(last.text, StrictSchema(self._schema(RESPONSE))))
            return (await self._verdict(written, 0)).answer
        except (ValidationError, InputError):
            return None

    async def _verdict(self, written: ReasoningState | ToolCallState | ResponseState, step: int) -> Verdict:
        if isinstance(written, ReasoningState):
            return Verdict(events=[ReasoningEvent(step=step, **dict(written))])
        if isinstance(written, ToolCallState):
            run = os.urandom(4).hex()  # a continued conversation counts its steps from 1 again
            calls = enumerate(written.tool_calls, 1)
            return Verdict([ToolCallRequest(f"s{step}_c{at}_{run}", each.name, each.arguments) for at, each in calls])
        parts = tuple(map(_part, written.parts)) if written.parts else None
        text = written.response or (ToolOutput(parts).as_text() if parts else "")
        if written.next_state is not END:
            self._last_said = text or self._last_said
            return Verdict(events=[ResponseEvent(step=step, response=written.response, parts=parts)])
        if self._output:
            answer = await self._output.check(written.output)
        else:
            answer = Answer(text or self._last_said, text or self._last_said, parts, already_sent=not text)
        return Verdict(events=[TextDeltaEvent(step=step, text=answer.text)] if answer.text else [], answer=answer)

    def _exits(self, state: NextState) -> list[NextState | None]:
        return [target for target in TRANSITIONS[state] if target is not TOOL_CALL or self._tools]

    def _schema(self, state: NextState) -> dict[str, Any]:
        schema = _OUTPUTS[state].model_json_schema()
        properties = schema["properties"]
        definitions = schema["$defs"]
        properties["next_state"] = {"enum": [target and target.value for target in self._exits(state)]}
        if state is TOOL_CALL:
            definitions["PlannedCall"] = {"anyOf": [_call_schema(tool, definitions) for tool in self._tools]}
        elif state is RESPONSE and self._output:
            definitions["output"] = embedded(self._output.schema, "#/$defs/output")
            properties["output"] = {"$ref": "#/$defs/output"}
        elif state is RESPONSE:
            del properties["output"]
        return schema


def _call_schema(tool: ToolDefinition, definitions: dict[str, Any]) -> dict[str, Any]:
    pointer = f"#/$defs/arguments_of_{tool.name}"
    definitions[f"arguments_of_{tool.name}"] = embedded(tool.argument_schema, pointer)
    properties = {"name": {"const": tool.name}, "arguments": {"$ref": pointer}}
    return {"type": "object", "properties": properties, "required": list(properties)}


def _part(written: WrittenText | WrittenJson | WrittenImage) -> Part:
    if isinstance(written, WrittenImage):  # a path that a model wrote stays text, so that nothing ever opens it
        url = written.image_url
        return ImagePart(url, written.caption) if is_image_url(url) else TextPart(url)
    return TextPart(written.text) if isinstance(written, WrittenText) else JsonPart(written.data)
