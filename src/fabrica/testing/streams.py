"""Scripted replies as the backend would stream them."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import count
from os import urandom
from typing import Any

from fabrica.core.usage import Usage
from fabrica.testing.replies import Fault, Reply

_ids = count(1)
_process = urandom(3).hex()  # keeps ids apart when a session outlives its backend


def responses_stream(step: Reply | Fault, model: str, input_tokens: int) -> list[bytes]:
    events: list[Mapping[str, Any]] = [
        {
            "type": f"response.{kind}",
            "response": {"id": "resp_1", "model": model, "status": "in_progress", "output": []},
        }
        for kind in ("created", "in_progress")
    ]
    if isinstance(step, Fault):
        events += [
            *(list(_item_events(_message(step.text, "final_answer"), 0))[:-1] if step.text else ()),
            *step.events,
        ]
    else:
        items = list(_items(step, model))
        events += [event for index, item in enumerate(items) for event in _item_events(item, index)]
        usage = _usage(step, input_tokens, "input", "output")
        response = {"id": "resp_1", "model": model, "status": "completed", "output": [], "usage": usage}
        events.append({"type": "response.completed", "response": response})
    return [
        f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="replace")
        for event in events
    ]


def chat_stream(step: Reply | Fault, model: str, input_tokens: int) -> list[bytes]:
    deltas: list[dict[str, Any]] = [{"content": word} for word in _words(step.text or "")]
    if isinstance(step, Fault):
        errors = [{"error": event["response"]["error"]} for event in step.events]
        return _chat_lines([{"choices": [{"delta": delta}]} for delta in deltas] + errors)
    for index, item in enumerate(each for each in _items(step, model) if each["type"] == "function_call"):
        deltas.append({"tool_calls": [{"index": index, "id": item["call_id"], "function": {"name": item["name"]}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in _words(item["arguments"])
        ]
    chunks: list[dict[str, Any]] = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"delta": {}, "finish_reason": "tool_calls" if step.calls else "stop"}]})
    chunks.append({"choices": [], "usage": _usage(step, input_tokens, "prompt", "completion")})
    return [*_chat_lines(chunks), b"data: [DONE]\n\n"]


def _chat_lines(chunks: list[dict[str, Any]]) -> list[bytes]:
    return [f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks]


def _items(reply: Reply, model: str) -> Iterator[dict[str, Any]]:
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
        yield {"type": "reasoning", "id": _id("rs"), "summary": summary, "encrypted_content": _id(f"sealed:{model}:")}
    if reply.commentary is not None:
        yield _message(reply.commentary, "commentary")
    if reply.text is not None:
        yield _message(reply.text, "final_answer")
    for name, arguments in reply.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield {"type": "function_call", "id": _id("fc"), "call_id": _id("call"), "name": name, "arguments": text}


def _item_events(item: dict[str, Any], index: int) -> Iterator[dict[str, Any]]:
    unfinished = {
        key: {"content": [], "arguments": "", "encrypted_content": "unfinished"}.get(key, value)
        for key, value in item.items()
    }
    yield {"type": "response.output_item.added", "output_index": index, "item": unfinished}
    place = {"item_id": item["id"], "output_index": index}
    if item["type"] == "message":
        for word in _words(item["content"][0]["text"]):
            yield {"type": "response.output_text.delta", **place, "content_index": 0, "delta": word}
    elif item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _message(text: str, phase: str) -> dict[str, Any]:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": _id("msg"), "role": "assistant", "phase": phase, "content": content}


def _usage(reply: Reply, input_tokens: int, inward: str, outward: str) -> dict[str, Any]:
    usage = reply.usage or Usage(input_tokens, 1 + len(f"{reply.text or ''}{reply.calls or ''}") // 4)
    return {
        f"{inward}_tokens": usage.input_tokens,
        f"{inward}_tokens_details": {"cached_tokens": usage.cached_tokens},
        f"{outward}_tokens": usage.output_tokens,
        f"{outward}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _id(prefix: str) -> str:
    return f"{prefix}_{_process}{next(_ids)}"
