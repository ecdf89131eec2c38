"""What the real Codex backend is known or reported to refuse."""

from collections.abc import Collection
from typing import Any

from fabrica.core.documents import is_pdf_url
from fabrica.core.errors import InputError
from fabrica.core.images import check_image_url
from fabrica.system.settings import VERBOSITIES
from fabrica.testing.replies import Fault
from fabrica.testing.tool_rules import tool_refusal

_UNSUPPORTED = ("max_output_tokens", "temperature", "top_p", "metadata", "previous_response_id")
_CALLS = ("function_call", "custom_tool_call")
_EFFORTS = (None, "low", "medium", "high", "xhigh", "max")
_NOT_STRICT = ("oneOf", "allOf", "default", "prefixItems", "patternProperties", "uniqueItems", "discriminator")


def refusal(body: dict[str, Any], models: Collection[str]) -> Fault | None:
    """The 400 that `body` would get, if any."""
    problem = _envelope(body, models) or tool_refusal(tools(body)) or _items(body)
    if isinstance(problem, str):
        return Fault.http(400, {"detail": problem})
    schema = body.get("text", {}).get("format", {}).get("schema")
    if schema is not None and (flaw := _schema(schema) if schema.get("type") == "object" else "the root is no object"):
        return _error("invalid_json_schema", f"Invalid schema for response_format: {flaw}.")
    return problem


def tools(body: dict[str, Any]) -> list[dict[str, Any]]:
    """The tools that `body` offers, with those inside namespaces."""
    return [tool for entry in declarations(body) for tool in entry.get("tools", [entry])]


def declarations(body: dict[str, Any]) -> list[dict[str, Any]]:
    """Its tools and namespaces. A plain tool that an item adds gets a namespace of its own name."""
    entries = list(body.get("tools") or ())
    for item in body["input"] if isinstance(body.get("input"), list) else ():
        if item.get("type") != "additional_tools" or not isinstance(item.get("tools"), list):
            continue
        for tool in item["tools"]:
            entries.append(
                tool if "tools" in tool else {"type": "namespace", "name": tool.get("name"), "tools": [tool]}
            )
    return entries


def _envelope(body: dict[str, Any], models: Collection[str]) -> str | None:
    checks = {
        "Stream must be set to true": body.get("stream") is True,
        "Store must be set to false": body.get("store") is False,
        "Input must be a list": isinstance(body.get("input"), list),
        **{f"Unsupported parameter: {name}": name not in body for name in _UNSUPPORTED},
        f"The '{body.get('model')}' model is not supported when using Codex with a ChatGPT account.": body.get("model")
        in models,
        "Unsupported value for reasoning.effort": body.get("reasoning", {}).get("effort") in _EFFORTS,
        # The real backend accepts this, and silently rewrites the tool's schema.
        "Every tool must say whether it is strict": all(
            "strict" in tool for tool in tools(body) if tool.get("type") == "function"
        ),
        "Unsupported value for text.verbosity": body.get("text", {}).get("verbosity") in (None, *VERBOSITIES),
    }
    return next((message for message, holds in checks.items() if not holds), None)


def _items(body: dict[str, Any]) -> str | Fault | None:
    waiting: dict[str, str] = {}  # the type of each call that has no result yet
    entries = declarations(body)
    namespaces = {tool.get("name"): entry["name"] for entry in entries for tool in entry.get("tools", ())}
    namespaces |= {entry.get("name"): None for entry in entries if "tools" not in entry}
    for item in body["input"]:
        kind = item.get("type", "message")
        if kind in _CALLS and item.get("namespace") != namespaces.get(item["name"], item.get("namespace")):
            return f"Missing namespace for {kind} '{item['name']}'."
        if item.get("role") == "system":
            return "System messages are not allowed"
        if kind == "reasoning" and not item.get("encrypted_content", "").startswith(f"sealed:{body['model']}:"):
            return _error("invalid_encrypted_content", "The encrypted content could not be verified.")
        if kind in _CALLS:
            waiting[item["call_id"]] = kind
        elif kind.removesuffix("_output") in _CALLS and f"{waiting.pop(item['call_id'], None)}_output" != kind:
            return f"No tool call found for {kind.replace('_', ' ')} with call_id {item['call_id']}."
        parts = item.get("content") or item.get("output")
        if isinstance(parts, list) and (problem := next(filter(None, map(_part, parts)), None)):
            return problem
    return f"No tool output found for function call {min(waiting)}." if waiting else None


def _part(part: dict[str, Any]) -> str | None:
    if part.get("type") == "input_file" and not (part.get("filename") and is_pdf_url(part.get("file_data"))):
        return "The file you uploaded is badly formatted or corrupted."
    try:
        check_image_url(part.get("image_url", ""))
    except InputError:
        return "The image data you provided does not represent a valid image."
    return None


def _schema(node: dict[str, Any]) -> str | None:
    if keyword := next((keyword for keyword in _NOT_STRICT if keyword in node), None):
        return f"'{keyword}' is not permitted"
    if "$ref" in node and len(node) > 1:
        return "$ref cannot have keywords beside it"
    if not node.keys() & {"type", "anyOf", "$ref"}:
        return "a schema must have a 'type'"
    if node.get("type") == "array" and "items" not in node:
        return "an array must have 'items'"
    properties = node.get("properties", {})
    if node.get("type") == "object" and (
        node.get("additionalProperties") is not False or set(node.get("required", ())) != set(properties)
    ):
        return "every property must be required, and 'additionalProperties' false"
    children = [*properties.values(), *node.get("$defs", {}).values(), *node.get("anyOf", ())]
    return next(filter(None, map(_schema, children + ([node["items"]] if "items" in node else []))), None)


def _error(code: str, message: str) -> Fault:
    return Fault.http(400, {"error": {"type": "invalid_request_error", "code": code, "message": message}})
