"""What a model gets of an MCP tool's result. No I/O."""

import binascii
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from fabrica.core.documents import is_pdf
from fabrica.core.tools import ToolOutput

_TEXT_TYPES = ("json", "xml", "yaml")  # the endings of media types that are text, beside text/*


def output_of(result: Mapping[str, Any]) -> ToolOutput:
    blocks = result.get("content") or []
    outputs = [_block_output(block) for block in blocks]
    data = result.get("structuredContent")
    if data is not None and not _repeats([block["text"] for block in blocks if block["type"] == "text"], data):
        outputs.append(ToolOutput.json(data))
    return ToolOutput.compose(outputs or [ToolOutput.text("[no content]")])


def _repeats(texts: Sequence[str], data: object) -> bool:
    """Whether the texts hold the structured content, as they should, so that sending it too would cost double.

    Servers wrap a result that is no object in one key, and give each item of a list a text of its own.
    """
    values = [_decoded(text) for text in texts]
    forms = [data, *data.values()] if isinstance(data, dict) and len(data) == 1 else [data]
    return bool(texts) and any(form in (*texts, *values, texts, values) for form in forms)


def _decoded(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _block_output(block: Mapping[str, Any]) -> ToolOutput:
    """No URI is ever opened: it is the server's word, and may name one of the user's files."""
    content = block.get("resource") or block
    label = " ".join(str(content[key]) for key in ("name", "uri", "mimeType", "description") if content.get(key))
    if content.get("text") is not None:
        return ToolOutput.text(f"[resource: {label}]\n{content['text']}" if label else content["text"])
    if encoded := content.get("data") or content.get("blob"):
        with suppress(ValueError):
            return _binary_output(binascii.a2b_base64(encoded), content, label)
        return ToolOutput.text(f"[{block['type']} that a model cannot take: {label}]")
    return ToolOutput.text(f"[{block['type']}: {label}]")


def _binary_output(data: bytes, content: Mapping[str, Any], label: str) -> ToolOutput:
    """Raises `ValueError` for what is no PDF, text or image."""
    if is_pdf(data):
        name = unquote(str(content.get("uri", "")).partition("?")[0].rpartition("/")[2])
        return ToolOutput.file(data, name if name.lower().endswith(".pdf") else None)
    media_type = str(content.get("mimeType")).partition(";")[0]
    if "blob" in content and (media_type.startswith("text/") or media_type.endswith(_TEXT_TYPES)):
        return ToolOutput.text(f"[resource: {label}]\n{data.decode('utf-8-sig')}")
    return ToolOutput.image(data)
