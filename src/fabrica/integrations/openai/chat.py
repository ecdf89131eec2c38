"""A Chat Completions call, read and answered. No I/O."""

from collections.abc import Iterator
from typing import Any

from fabrica.integrations.bridge import Answer
from fabrica.integrations.memo import Memos
from fabrica.integrations.openai.calls import Call, Json, content_of, new_id, usage_of
from fabrica.integrations.prompt import chat_call, definition_of


class ChatCall(Call):
    """This API has no place for reasoning, so `memos` keeps it for the replies that called tools."""

    def __init__(self, body: Json, memos: Memos) -> None:
        super().__init__(body)
        self._memos = memos
        self._id = new_id("chatcmpl-")
        self._reports_usage = (body.get("stream_options") or {}).get("include_usage")
        self._has_begun = False
        stop = body.get("stop") or ()
        self.prompt.stop = [stop] if isinstance(stop, str) else stop
        self._set_effort(body.get("reasoning_effort"))
        self.prompt.tools = [definition_of(tool) for tool in body.get("tools") or ()]
        for message in body["messages"]:
            may_be_empty = message["role"] in ("assistant", "tool")
            content = message.get("content") if may_be_empty else message["content"]
            self.prompt.add_chat_message(message, content_of(content), memos)
        self._set_format(body.get("response_format"))

    def document(self, answer: Answer) -> Json:
        calls = self._calls(answer)
        message = {"role": "assistant", "content": answer.text or (None if calls else ""), "tool_calls": calls or None}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer), "logprobs": None}
        usage = usage_of(answer.response.usage, "prompt", "completion")
        return {**self._head("chat.completion", answer.response.model), "choices": [choice], "usage": usage}

    def events(self, piece: str | Answer) -> Iterator[Json]:
        if not self._has_begun:
            self._has_begun = True
            yield self._chunk({"role": "assistant", "content": ""})
        if isinstance(piece, str):
            yield self._chunk({"content": piece})
            return
        self.model = piece.response.model
        for index, call in enumerate(self._calls(piece)):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, _finish_reason(piece))
        if self._reports_usage:
            yield {**self._chunk({}), "choices": [], "usage": usage_of(piece.response.usage, "prompt", "completion")}

    def _calls(self, answer: Answer) -> list[Json]:
        self._memos.keep(answer.response)
        return [chat_call(call) for call in answer.response.tool_calls]

    def _head(self, kind: str, model: str) -> dict[str, Any]:
        return {"id": self._id, "object": kind, "created": self.created, "model": model}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**self._head("chat.completion.chunk", self.model), "choices": [choice]}


def _finish_reason(answer: Answer) -> str:
    if answer.is_cut_off:
        return "length"
    return "tool_calls" if answer.response.tool_calls else "stop"
