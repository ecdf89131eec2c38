"""The default strategy: native tool calls, so that one request serves both reasoning and action."""

from dataclasses import replace
from typing import TYPE_CHECKING

from fabrica.core.errors import InputError
from fabrica.core.events import Event, NextState, ReasoningEvent
from fabrica.core.messages import AssistantMessage, Reasoning
from fabrica.core.ports import Model, ModelResponse
from fabrica.engine.strategy import Answer, Repairs, Turn, Verdict

if TYPE_CHECKING:
    from fabrica.engine.output import OutputType


class DirectStrategy:
    def __init__(self, model: Model, instructions: str, output: "OutputType | None", partial_output: bool) -> None:
        self._turn = Turn(model, instructions)
        if output:
            partial = output.partial if partial_output else None
            self._turn = replace(self._turn, output_schema=output.strict.schema, partial_output=partial)
        self._output = output
        self._repairs = Repairs()

    def next_turn(self) -> Turn:
        return self._turn

    async def judge(self, response: ModelResponse, step: int) -> Verdict:
        if response.tool_calls:
            self._repairs.count = 0
            return Verdict(events=_thoughts(response, step, NextState.tool_call))
        if not response.end_turn:
            return Verdict(events=_thoughts(response, step, NextState.reasoning))
        if not any(isinstance(item, AssistantMessage) and item.phase != "commentary" for item in response.items):
            return self._repairs.ask("it has neither a final answer nor a tool call.", "empty_response")
        answer = Answer(response.text, response.text)
        if self._output:
            try:
                answer = await self._output.parse(response.text)
            except InputError as problem:
                return self._repairs.ask(str(problem), "invalid_output", self._output.strict.schema)
        return Verdict(events=_thoughts(response, step, NextState.response), answer=answer)

    def reject(self, problem: str) -> Verdict:
        return self._repairs.ask(problem, "invalid_output")

    async def recall(self, last: ModelResponse) -> Answer | None:
        return (await self.judge(last, 0)).answer


def _thoughts(response: ModelResponse, step: int, next_state: NextState) -> list[Event]:
    events: list[Event] = []
    for item in response.items:
        if isinstance(item, Reasoning) and item.summary:
            text = "\n\n".join(item.summary)
            title = text.partition("\n")[0]  # a summary opens with a bold heading
            focus = title.strip("*") if title.startswith("**") and title.endswith("**") else ""
            events.append(ReasoningEvent(step=step, reasoning=text, focus=focus, next_state=next_state))
        elif isinstance(item, AssistantMessage) and item.phase == "commentary":
            events.append(ReasoningEvent(step=step, reasoning=item.text, focus="commentary", next_state=next_state))
    return events
