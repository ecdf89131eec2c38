"""Items and usage as stored JSON. Sessions, exports and every other file that holds them use this one codec.

The keys written here are a promise to users: a field of a class may be renamed, a key may not. A reader ignores keys
that it does not know.
"""

from collections.abc import Mapping
from typing import Any

from fabrica.core.errors import FabricaError
from fabrica.core.messages import (
    AssistantMessage,
    Citation,
    FileMessage,
    ImageMessage,
    Item,
    OpaqueItem,
    Reasoning,
    TextMessage,
    ToolCallRequest,
    ToolCallResult,
    WebSearchCall,
)
from fabrica.core.tools import FilePart
from fabrica.core.usage import Usage

Data = Mapping[str, Any]
_VALUE_TYPES: dict[str, type] = {
    **dict.fromkeys(("type", "text", "role", "image", "file", "filename", "phase", "id", "model", "status"), str),
    **dict.fromkeys(("encrypted_content", "call_id", "tool_name", "raw_arguments", "result_text"), str),
    **dict.fromkeys(("summary", "images", "files", "citations"), list),
    **dict.fromkeys(("arguments", "data", "action", "received"), dict),
}
_MAY_BE_NULL = {
    "image": ("text",),
    "file": ("text",),
    "assistant": ("phase", "id"),
    "reasoning": ("encrypted_content", "id"),
    "tool_call": ("id", "raw_arguments"),
}


def encode_item(item: Item) -> tuple[str, dict[str, Any]]:
    """The item's stored type, and its data."""
    kind, data = _encode_value(item)
    return kind, data | _if_any(received=item.memo.get("received"))


def _encode_value(item: Item) -> tuple[str, dict[str, Any]]:
    match item:
        case TextMessage():
            return "message", {"text": item.text, "role": item.role}
        case ImageMessage():
            return "image", {"image": item.image, "text": item.text, "role": item.role}
        case FileMessage():
            return "file", {"file": item.file, "filename": item.filename, "text": item.text, "role": item.role}
        case AssistantMessage():
            citations = [_encode_citation(citation) for citation in item.citations]
            return "assistant", {"text": item.text, "phase": item.phase, "id": item.id, **_if_any(citations=citations)}
        case WebSearchCall():
            search = {"id": item.id, "action": item.action, "failed": item.failed}
            return "web_search", {"model": item.model, "data": item.data, **search}
        case OpaqueItem():
            return "opaque", {"model": item.model, "data": item.data}
        case Reasoning():
            content = {"summary": list(item.summary), "encrypted_content": item.encrypted_content}
            return "reasoning", {"model": item.model, **content, "id": item.id}
        case ToolCallRequest():
            call = {"call_id": item.call_id, "tool_name": item.tool_name, "arguments": item.arguments, "id": item.id}
            written = {"raw_arguments": item.raw_arguments, "malformed": item.malformed}
            return "tool_call", {**call, **written, **_if_any(free_text=item.free_text)}
        case ToolCallResult():
            result = {"result_text": item.result_text, "status": item.status, "images": list(item.images)}
            files = [{"file": file.file_url, "filename": file.filename} for file in item.files]
            return "tool_result", {
                "call_id": item.call_id,
                "tool_name": item.tool_name,
                **result,
                **_if_any(files=files),
            }


def decode_item(kind: str, data: Data) -> Item:
    """Raises `KeyError` if a key is missing. A call may leave out the `arguments` that its raw text holds."""
    item = _decode_value(kind, data)
    return item.with_memo(received=data["received"]) if "received" in data else item


def _decode_value(kind: str, data: Data) -> Item:
    match kind:
        case "message":
            return TextMessage(data["text"], data["role"])
        case "image":
            return ImageMessage(data["image"], data["text"], data["role"])
        case "file":
            return FileMessage(data["file"], data["text"], data["role"], data["filename"])
        case "assistant":
            citations = tuple(map(_decode_citation, data.get("citations", ())))
            return AssistantMessage(data["text"], data["phase"], data["id"], citations)
        case "web_search":
            return WebSearchCall(data["model"], data["data"], data["id"], data["action"], data["failed"])
        case "opaque":
            return OpaqueItem(data["model"], data["data"])
        case "reasoning":
            return Reasoning(data["model"], tuple(data["summary"]), data["encrypted_content"], data["id"])
        case "tool_call" if "arguments" not in data:
            return ToolCallRequest.from_json(data["call_id"], data["tool_name"], data["raw_arguments"], data["id"])
        case "tool_call":
            written = (data["raw_arguments"], data["malformed"], data.get("free_text", False))
            return ToolCallRequest(data["call_id"], data["tool_name"], data["arguments"], data["id"], *written)
        case "tool_result":
            images = tuple(data["images"])
            files = tuple(FilePart(file["file"], file["filename"]) for file in data.get("files", ()))
            return ToolCallResult(
                data["call_id"], data["tool_name"], data["result_text"], data["status"], images, files
            )
    message = f"The conversation holds an item of the type {kind!r}, from a newer Fabrica. Upgrade Fabrica."
    raise FabricaError(message, code="store_too_new")


def decode_foreign_item(data: Data) -> Item:
    """For data with no checksum, which a person or another program may have changed. It holds its own `type`."""
    for key, value in data.items():
        if key not in _VALUE_TYPES or (value is None and key in _MAY_BE_NULL.get(data["type"], ())):
            continue
        if not isinstance(value, _VALUE_TYPES[key]):
            raise TypeError(f"an item's `{key}` has the wrong type")
        if key in ("summary", "images") and not all(isinstance(each, str) for each in data[key]):
            raise TypeError(f"an item's `{key}` must hold text")
    for fields in data.get("received", {}).values():
        if not all(isinstance(part, dict) for part in fields.get("content", ())):
            raise TypeError("an item's `received` has the wrong type")
    if data.get("free_text") and not isinstance(data["arguments"]["input"], str):
        raise TypeError("a free-text call's `input` must be text")
    return decode_item(data["type"], data)


def _encode_citation(citation: Citation) -> dict[str, Any]:
    return {"url": citation.url, "title": citation.title, "start": citation.start, "end": citation.end}


def _decode_citation(data: Data) -> Citation:
    return Citation(data["url"], data["title"], data["start"], data["end"])


def _if_any(**values: object) -> dict[str, object]:
    """Keys that came after format 1 are written only when they say something."""
    return {key: value for key, value in values.items() if value}


def encode_usage(usage: Usage) -> dict[str, Any]:
    estimate = {} if usage.credits is None else {"credits": usage.credits}
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "requests": usage.requests,
        **estimate,
        **_if_any(dropped_reasoning=usage.dropped_reasoning),
    }


def decode_usage(data: Data) -> Usage:
    return Usage(
        data["input_tokens"],
        data["output_tokens"],
        data["cached_tokens"],
        data["reasoning_tokens"],
        data["requests"],
        data.get("credits"),
        data.get("dropped_reasoning", 0),
    )


def check_version(found: int, newest: int, what: str, *, code: str = "store_too_new") -> None:
    """Refuse a format from a later release. `what` begins the sentence: "The session store /path"."""
    if found > newest:
        raise FabricaError(
            f"{what} has format {found}, from a newer Fabrica; this one reads format {newest} and has left it as it "
            "is. Upgrade Fabrica.",
            code=code,
        )
