"""What a tool is, and what it returns."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from fabrica.core.details import Details
from fabrica.core.documents import is_pdf_url, pdf_url
from fabrica.core.errors import InputError
from fabrica.core.images import check_image_url, data_url, is_image_url
from fabrica.core.records import Record, to_json


@dataclass(frozen=True)
class ToolDefinition(Record):
    """What the model sees of a tool.

    Attributes:
        name: 1 to 64 ASCII letters, digits, `_` or `-`.
        description: When and how to use the tool.
        argument_schema: A JSON Schema of an object.
        free_text: The model writes plain text instead of JSON, and the handler gets `{"input": text}`. A provider
            without such tools is offered a function with that one argument.
        grammar: A Lark grammar that the free text must follow.
    """

    name: str
    description: str = ""
    argument_schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    free_text: bool = False
    grammar: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InputError(f"The tool name {self.name!r} must be 1 to 64 ASCII letters, digits, '_' or '-'.")
        if self.grammar and not self.free_text:
            raise InputError(f"The tool {self.name} has a grammar, which is for free text. Add `free_text=True`.")
        if self.free_text:
            schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
            object.__setattr__(self, "argument_schema", {**schema, "additionalProperties": False})


@dataclass(frozen=True)
class RegisteredTool:
    """A definition and the code behind it. For a plain function, use `fabrica.tools.function_tool`.

    Attributes:
        definition: What the model sees.
        handler: Takes the arguments as a mapping and checks them. It may be sync or async, and returns text, JSON
            data or a `ToolOutput`. `RunContext.current()` gives it the run's context.
        confirm: Asked first, off the tool's clock. Anything but True denies the call.
        reports_progress: Pass on the handler's `report_progress` calls while it works, and not only when it ends.
        read_only: It changes nothing. Such calls run together, and plan mode allows them.
        keep_results: Its results are rules to follow, so a compaction keeps them word for word.
    """

    definition: ToolDefinition
    handler: Callable[[Mapping[str, Any]], Any]
    confirm: Callable[[Mapping[str, Any]], bool | Awaitable[bool]] | None = None
    reports_progress: bool = False
    read_only: bool = False
    keep_results: bool = False


@dataclass(frozen=True, kw_only=True)
class WebSearch:
    """The provider's own web search, for an agent's `tools`. The sources are in `result.citations`.

        Agent(tools=[WebSearch(live=True, allowed_domains=["python.org"])])

    Attributes:
        live: Fetch pages from the web. By default the provider searches its own cache, so a page that misleads the
            model cannot make it contact a server.
        allowed_domains: Search only these sites and their subdomains.
    """

    live: bool = False
    allowed_domains: Sequence[str] = ()

    def __post_init__(self) -> None:
        domains = self.allowed_domains or ()
        if isinstance(domains, str) or not all(re.fullmatch(r"[^\s/:]+", str(domain)) for domain in domains):
            raise InputError('`allowed_domains` is a list of host names with no scheme, such as ["python.org"].')
        object.__setattr__(self, "allowed_domains", tuple(domains))


@dataclass(frozen=True)
class TextPart(Record):
    """Text in a `ToolOutput`."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True)
class JsonPart(Record):
    """JSON data in a `ToolOutput`."""

    data: Any
    type: Literal["json"] = "json"


@dataclass(frozen=True)
class ImagePart(Record):
    """An image in a `ToolOutput`: a URL, a path or bytes."""

    image_url: str  # a URL, or an absolute path
    caption: str | None = None
    type: Literal["image"] = "image"

    def __post_init__(self) -> None:
        source: object = self.image_url
        if isinstance(source, bytes):
            object.__setattr__(self, "image_url", data_url(source))
        elif not is_image_url(source):
            object.__setattr__(self, "image_url", local_path(self.image_url))


@dataclass(frozen=True)
class FilePart(Record):
    """A PDF or a text file in a `ToolOutput`. Make one with `ToolOutput.file`."""

    file_url: str  # a data URL, or an absolute path
    filename: str
    type: Literal["file"] = "file"


Part = TextPart | JsonPart | ImagePart | FilePart
# Their names in fabrix.
ToolTextPart = TextPart
ToolJSONPart = JsonPart
ToolImagePart = ImagePart


@dataclass(frozen=True, init=False)
class ToolOutput(Record):
    """A tool's result: text, JSON, images and files, in any mix.

    return ToolOutput.compose(ToolOutput.text("The chart:"), ToolOutput.image("chart.png"))
    """

    parts: tuple[Part, ...]
    details: Details | None = field(default=None, repr=False)  # for `ToolEvent.result.details`

    def __init__(self, parts: Iterable[Part | Mapping[str, Any]], details: Details | None = None) -> None:
        object.__setattr__(self, "details", details)
        object.__setattr__(self, "parts", tuple(map(_as_part, parts)))
        if not self.parts:
            raise InputError("A ToolOutput needs at least one part.")

    @classmethod
    def text(cls, text: str, details: Details | None = None) -> Self:
        """Text alone. A tool may as well return the string."""
        return cls([TextPart(text)], details)

    @classmethod
    def json(cls, data: Any) -> Self:
        """Plain data, a dataclass or a Pydantic model, which the model reads as JSON."""
        return cls([JsonPart(data)])

    @classmethod
    def image(cls, image: str | os.PathLike[str] | bytes, caption: str | None = None) -> Self:
        """A URL stays as it is, bytes become a data URL, and a file is read when the result goes to the model."""
        source = data_url(image) if isinstance(image, bytes) else os.fspath(image)
        check_image_url(source)
        return cls([ImagePart(source, caption)])

    @classmethod
    def file(cls, file: str | os.PathLike[str] | bytes, filename: str | None = None) -> Self:
        """A PDF's bytes, or the path of a PDF or a text file, which is read when the result goes to the model."""
        if isinstance(file, bytes):
            return cls([FilePart(pdf_url(file, filename or "The file"), filename or "document.pdf")])
        if is_pdf_url(file):
            return cls([FilePart(str(file), filename or "document.pdf")])
        return cls([FilePart(local_path(file), filename or os.path.basename(file))])

    @classmethod
    def compose(
        cls,
        *outputs: "ToolOutput | Part | Iterable[ToolOutput | Part | Mapping[str, Any]]",
        parts: "Iterable[ToolOutput | Part | Mapping[str, Any]]" = (),
    ) -> Self:
        """Join outputs or parts, given one by one or as a list."""
        joined: list[Part | Mapping[str, Any]] = []
        for output in (*outputs, parts):
            for each in [output] if isinstance(output, ToolOutput | Part | Mapping) else output:
                joined += each.parts if isinstance(each, ToolOutput) else [each]
        return cls(joined)

    @classmethod
    def of(cls, value: object) -> "ToolOutput":
        """Wrap whatever a tool returned."""
        if isinstance(value, ToolOutput):
            return value
        return cls.text(value) if isinstance(value, str) else cls.json(value)

    def as_text(self) -> str:
        """The text and JSON parts the images' captions and the files' names, a line each."""
        return "\n".join(text for part in self.parts if (text := _text_of(part)))

    def _dumped_fields(self) -> dict[str, Any]:
        return {"parts": self.parts}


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
    if isinstance(part, FilePart):
        return f"[file: {part.filename}]"
    return part.text if isinstance(part, TextPart) else part.caption


def _as_part(part: Part | Mapping[str, Any]) -> Part:
    if isinstance(part, Part):
        return part
    kinds: dict[str, type[Part]] = {"text": TextPart, "json": JsonPart, "image": ImagePart, "file": FilePart}
    try:
        return kinds[part["type"]](**part)
    except (KeyError, TypeError):
        raise InputError(
            "A part is {type: 'text', text}, {type: 'json', data} or {type: 'image', image_url, caption}."
        ) from None
