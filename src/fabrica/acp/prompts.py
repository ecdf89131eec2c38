"""An editor's prompt as text and attachments. Files pass the same secret filter as an `@path` in the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from fabrica.app.mentions import Mentions
from fabrica.core.errors import InputError
from fabrica.core.messages import ImageMessage, Message
from fabrica.core.tools import local_path


@dataclass
class EditorPrompt:
    text: str = ""
    attachments: list[Message] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why a file is only named, and not attached


def read_prompt(blocks: Sequence[Any], mentions: Mentions) -> EditorPrompt:
    prompt = EditorPrompt()
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            prompt.text += block.text
        elif isinstance(block, schema.ImageContentBlock):
            prompt.text += " [image] "
            prompt.attachments.append(ImageMessage(f"data:{block.mime_type};base64,{block.data}"))
        elif isinstance(block, schema.ResourceContentBlock):
            _add_resource(prompt, block.uri, None, mentions)
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            _add_resource(prompt, block.resource.uri, getattr(block.resource, "text", None), mentions)
        else:
            raise InputError("A prompt can hold text, images and files, but no audio.")
    return prompt


def _add_resource(prompt: EditorPrompt, uri: str, text: str | None, mentions: Mentions) -> None:
    """With `text`, it is a selection, or a buffer that is not saved."""
    is_file = uri.startswith("file://")
    name = uri
    try:
        if is_file:
            name = local_path(uri)
        if text is not None:
            prompt.attachments.append(mentions.excerpt(name, text))
        elif is_file:
            prompt.attachments.append(mentions.attachment(name))
    except ValueError as error:  # a refusal, or a malformed URL or path
        prompt.problems.append(str(error))
    prompt.text += f" `{name}` "
