"""What a tool is, and what it returns."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from fabrica.core.errors import InputError
from fabrica.core.images import check_image_url, data_url, is_image_url
from fabrica.core.records import Record, to_json


@dataclass(frozen=True)
class ToolDefinition(Record):
    """What the model sees of a tool. `argument_schema` is a JSON Schema of an object."""

    name: str
    description: str = ""
    argument_schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(f"The tool name {self.name!r} must be 1 to 64 ASCII letters, digits, '_' or '-'.")


@dataclass(frozen=True)
class RegisteredTool:
    """A definition and the code behind it.

    `handler` takes the arguments as a mapping and checks them. It returns text, JSON data or a `ToolOutput`, and may
    be sync or async. `confirm`, if given, is asked first, off the tool's clock: anything but True denies the call.
    """

    definition: ToolDefinition
    handler: Callable[[Mapping[str, Any]], Any]
    confirm: Callable[[Mapping[str, Any]], bool | Awaitable[bool]] | None = None


@dataclass(frozen=True)
class TextPart(Record):
    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class JsonPart(Record):
    data: Any
    type: Literal["json"] = "json"


@dataclass(frozen=True)
class ImagePart(Record):
    image_url: str  # a URL, or an absolute path
    caption: str | None = None
    type: Literal["image"] = "image"


Part = TextPart | JsonPart | ImagePart


@dataclass(frozen=True, init=False)
class ToolOutput(Record):
    """A tool's result: text, JSON and images, in any mix."""

    parts: tuple[Part, ...]

    def __init__(self, parts: Iterable[Part | Mapping[str, Any]]) -> None:
        object.__setattr__(self, "parts", tuple(map(_as_part, parts)))
        if not self.parts:
            raise InputError("A ToolOutput needs at least one part.")

    @classmethod
    def text(cls, text: str) -> Self:
        return cls([TextPart(text)])

    @classmethod
    def json(cls, data: Any) -> Self:
        return cls([JsonPart(data)])

    @classmethod
    def image(cls, image: str | os.PathLike[str] | bytes, caption: str | None = None) -> Self:
        """A URL stays as it is, bytes become a data URL, and a file is read when the result goes to the model."""
        if isinstance(image, bytes):
            return cls([ImagePart(data_url(image), caption)])
        source = os.fspath(image)
        if is_image_url(source):
            check_image_url(source)
            return cls([ImagePart(source, caption)])
        return cls([ImagePart(local_path(source), caption)])

    @classmethod
    def compose(cls, *outputs: "ToolOutput | Part | Iterable[ToolOutput | Part | Mapping[str, Any]]") -> Self:
        """Join outputs or parts, given one by one or as a list."""
        parts: list[Part | Mapping[str, Any]] = []
        for output in outputs:
            for each in [output] if isinstance(output, ToolOutput | Part | Mapping) else output:
                parts += each.parts if isinstance(each, ToolOutput) else [each]
        return cls(parts)

    @classmethod
    def of(cls, value: object) -> "ToolOutput":
        """Wrap whatever a tool returned."""
        if isinstance(value, ToolOutput):
            return value
        return cls.text(value) if isinstance(value, str) else cls.json(value)

    def as_text(self) -> str:
        """The text and JSON parts and the images' captions, a line each."""
        return "\n".join(text for part in self.parts if (text := _text_of(part)))


def local_path(source: str | os.PathLike[str]) -> str:
    """The absolute path for a path or a `file://` URL."""
    path = os.fspath(source)
    if path.startswith("file://"):
        from urllib.parse import unquote, urlsplit

        path = unquote(urlsplit(path).path)
    return os.path.abspath(os.path.expanduser(path))


def _text_of(part: Part) -> str | None:
    if isinstance(part, JsonPart):
        return to_json(part.data)
    return part.text if isinstance(part, TextPart) else part.caption


def _as_part(part: Part | Mapping[str, Any]) -> Part:
    if isinstance(part, Part):
        return part
    kinds: dict[str, type[Part]] = {"text": TextPart, "json": JsonPart, "image": ImagePart}
    try:
        return kinds[part["type"]](**part)
    except (KeyError, TypeError):
        raise InputError(
            "A part is {type: 'text', text}, {type: 'json', data} or {type: 'image', image_url, caption}."
        ) from None
