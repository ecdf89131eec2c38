"""Scripted replies as a server would send them. `tools` are the request's, as they were on the wire."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from os import urandom
from typing import Any

from fabrica.core.usage import Usage
from fabrica.testing.replies import Fault, Reply

Tools = Sequence[Mapping[str, Any]]
_ids = count(1)
_process = urandom(3).hex()  # keeps ids apart when a session outlives its backend


def responses_stream(step: Reply | Fault, model: str, input_tokens: int, tools: Tools = ()) -> list[bytes]:
    return [
        f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="replace")
        for event in responses_events(step, model, input_tokens, tools)
    ]


def responses_events(step: Reply | Fault, model: str, input_tokens: int, tools: Tools = ()) -> list[Mapping[str, Any]]:
    started = {"id": _id("resp"), "model": model, "status": "in_progress", "output": []}
    events: list[Mapping[str, Any]] = [
        {"type": "response.created", "response": started},
        {"type": "response.in_progress", "response": started},
    ]
    if isinstance(step, Fault):
        if step.text:
            events += list(_item_events(_message(step.text, "final_answer"), 0))[:-1]
        events += step.events
    else:
        response = responses_document(step, model, input_tokens, tools)
        events += [event for index, item in enumerate(response["output"]) for event in _item_events(item, index)]
        events.append({"type": "response.completed", "response": {**response, "id": started["id"], "output": []}})
    return events


def responses_document(reply: Reply, model: str, input_tokens: int, tools: Tools = ()) -> dict[str, Any]:
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": model, "status": "completed"}
    usage = _usage(reply, input_tokens, "input", "output")
    ending: dict[str, Any] = {} if reply.end_turn else {"end_turn": False}
    if reply.usage and reply.usage.dropped_reasoning:
        removal = {"type": "reasoning", "id": _id("rs"), "action": "removed", "reason": "prefix_mismatch"}
        ending["input_transformations"] = [removal] * reply.usage.dropped_reasoning
    return {**head, "output": list(_items(reply, model, tools)), "usage": usage, **ending}


def chat_stream(step: Reply | Fault, model: str, input_tokens: int, tools: Tools = ()) -> list[bytes]:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": model}
    deltas: list[dict[str, Any]] = [{"content": word} for word in _words(step.text or "")]
    if isinstance(step, Fault):
        ending = [_chat_fault(event["response"]) for event in step.events]
    else:
        for index, call in enumerate(_chat_calls(step)):
            function = call["function"]
            deltas.append({"tool_calls": [{"index": index, **call, "function": {"name": function["name"]}}]})
            for part in _words(function["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
        ending = [
            {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if step.calls else "stop"}]},
            {"choices": [], "usage": _usage(step, input_tokens, "prompt", "completion")},
        ]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + ending
    lines = [f"data: {json.dumps({**head, **chunk})}\n\n".encode() for chunk in chunks]
    return lines if isinstance(step, Fault) else [*lines, b"data: [DONE]\n\n"]


def chat_document(reply: Reply, model: str, input_tokens: int, tools: Tools = ()) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply.text}
    if reply.calls:
        message["tool_calls"] = _chat_calls(reply)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": model}
    return {**head, "choices": [choice], "usage": _usage(reply, input_tokens, "prompt", "completion")}


def _chat_calls(reply: Reply) -> list[dict[str, Any]]:
    functions = [{"name": name, "arguments": _as_json(arguments)} for name, arguments in reply.calls]
    return [{"id": _id("call"), "type": "function", "function": function} for function in functions]


def _chat_fault(response: Mapping[str, Any]) -> dict[str, Any]:
    if "error" in response:
        return {"error": response["error"]}
    usage = response.get("usage", {})
    tokens = {"prompt_tokens": usage.get("input_tokens"), "completion_tokens": usage.get("output_tokens")}
    return {"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}], "usage": tokens}


def _items(reply: Reply, model: str, tools: Tools) -> Iterator[dict[str, Any]]:
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
        yield {"type": "reasoning", "id": _id("rs"), "summary": summary, "encrypted_content": _id(f"sealed:{model}:")}
    if reply.commentary is not None:
        yield _message(reply.commentary, "commentary")
    for query in reply.searches:
        action = {"type": "search", "query": query}
        yield {"type": "web_search_call", "id": _id("ws"), "status": "completed", "action": action}
    yield from map(dict, reply.other_items)
    if reply.text is not None:
        yield _message(reply.text, "final_answer", reply.citations)
    for name, arguments in reply.calls:
        yield _call(name, arguments, tools)


def _call(name: str, arguments: Mapping[str, Any] | str, tools: Tools) -> dict[str, Any]:
    """In the form in which the tool was offered: as free text or as a function, in a namespace or not."""
    call = {"status": "completed", "call_id": _id("call"), "name": name}
    for entry in tools:
        for tool in entry.get("tools", [entry]):
            if tool.get("name") == name and entry["type"] == "namespace":
                call["namespace"] = entry["name"]
            if tool.get("name") == name and tool["type"] == "custom":
                text = arguments if isinstance(arguments, str) else arguments["input"]
                return {"type": "custom_tool_call", "id": _id("ctc"), **call, "input": text}
    return {"type": "function_call", "id": _id("fc"), **call, "arguments": _as_json(arguments)}


def _as_json(arguments: Mapping[str, Any] | str) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _item_events(item: dict[str, Any], index: int) -> Iterator[dict[str, Any]]:
    blanks = {"content": [], "arguments": "", "input": "", "encrypted_content": "unfinished"}
    unfinished = {key: blanks.get(key, value) for key, value in item.items()}
    yield {"type": "response.output_item.added", "output_index": index, "item": unfinished}
    place = {"item_id": item.get("id"), "output_index": index}
    if item["type"] == "message":
        for word in _words(item["content"][0]["text"]):
            yield {"type": "response.output_text.delta", **place, "content_index": 0, "delta": word}
    elif item["type"] == "function_call":
        yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
    elif item["type"] == "custom_tool_call":
        yield {"type": "response.custom_tool_call_input.delta", **place, "delta": item["input"]}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def _message(text: str, phase: str, citations: Sequence[tuple[str, str]] = ()) -> dict[str, Any]:
    span = {"start_index": 0, "end_index": len(text)}
    annotations = [{"type": "url_citation", "url": url, "title": title, **span} for url, title in citations]
    content = [{"type": "output_text", "text": text, "annotations": annotations}]
    head = {"type": "message", "id": _id("msg"), "status": "completed"}
    return {**head, "role": "assistant", "phase": phase, "content": content}


def output_tokens(reply: Reply) -> int:
    return 1 + len(f"{reply.text or ''}{reply.calls or ''}") // 4


def _usage(reply: Reply, input_tokens: int, inward: str, outward: str) -> dict[str, Any]:
    usage = reply.usage or Usage(input_tokens, output_tokens(reply))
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
