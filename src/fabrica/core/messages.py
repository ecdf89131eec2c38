"""The items of a transcript. They are frozen, and a transcript only grows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from typing import Any, Self

from fabrica.core.documents import is_pdf_url
from fabrica.core.errors import InputError
from fabrica.core.images import check_image_url, data_url, is_image_url
from fabrica.core.records import Record, to_json
from fabrica.core.tools import FilePart

_ROLES = ("user", "assistant", "developer", "system")
BRIEFING = "briefing"  # a key of an item's memo


class _Item(Record):
    @cached_property
    def encodings(self) -> dict[str, bytes]:
        """This item on the wire, by dialect. Models fill it, so that a long history is encoded only once."""
        return {}

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What else has been noted about this item. It is not part of its value, and an edited copy has none.

        Under `received` are the fields that a model's item came with and that its attributes do not hold, such as
        `status`, by the name of that model. They are stored with it, and sent back to that model alone.

        Under `briefing`, a model that can be told of a change in a new message notes the tools that it wrote the
        item under, and a digest of the instructions. A session stores that; a history's JSON does not.
        """
        return {}

    def with_memo(self, **memo: object) -> Self:
        """An equal item that has these notes too."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), memo=self.memo | memo)
        return twin


@dataclass(frozen=True)
class TextMessage(_Item):
    """Text for the model, which must not be blank. `role` is `user`, `assistant`, `developer` or `system`."""

    text: str
    role: str = "user"

    def __post_init__(self) -> None:
        _check_role(self.role)
        if not isinstance(self.text, str) or not self.text.strip():
            raise InputError("A message's text must be a string that is not blank.")


@dataclass(frozen=True)
class ImageMessage(_Item):
    """An image: a URL (passed on unfetched), a path (read when the run starts) or bytes."""

    image: str | PathLike[str] | bytes
    text: str | None = None
    role: str = "user"

    def __post_init__(self) -> None:
        _check_role(self.role)
        if self.role == "assistant":
            raise InputError("Models take no image in an assistant message. Use the role 'user'.")
        if not isinstance(self.image, str | PathLike | bytes) or not self.image:
            raise InputError("An image must be a URL, a path or bytes, and not empty.", code="invalid_image")
        if isinstance(self.image, bytes):
            data_url(self.image)
        elif isinstance(self.image, str):
            check_image_url(self.image)


@dataclass(frozen=True)
class FileMessage(_Item):
    """A PDF or a text file of at most 32 MiB: a path (read when the run starts) or bytes.

    A text file reaches the model as text. The model sees `filename`, by default the path's last part.

        agent.run_sync(FileMessage("invoice.pdf", "What is the total?"))
    """

    file: str | PathLike[str] | bytes  # in a transcript, always a PDF's data URL
    text: str | None = None
    role: str = "user"
    filename: str | None = None

    def __post_init__(self) -> None:
        _check_role(self.role)
        if self.role == "assistant":
            raise InputError("Models take no file in an assistant message. Use the role 'user'.")
        if not isinstance(self.file, str | PathLike | bytes) or not self.file:
            raise InputError("A file must be a path or bytes, and not empty.", code="invalid_file")
        if is_pdf_url(self.file):
            object.__setattr__(self, "filename", self.filename or "document.pdf")
        elif is_image_url(self.file):
            raise InputError("A file is a path or bytes, not a URL. Download it first.", code="invalid_file")


@dataclass(frozen=True)
class Citation(Record):
    """A web page that an answer draws on. `start` and `end` are offsets into the text that cites it."""

    url: str
    title: str = ""
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True)
class AssistantMessage(_Item):
    """What a model wrote. A `phase` of `commentary` marks a remark on the way, not the answer."""

    text: str
    phase: str | None = None
    id: str | None = None
    citations: tuple[Citation, ...] = ()


@dataclass(frozen=True)
class Reasoning(_Item):
    """A model's reasoning. It is replayed only to the model that wrote it."""

    model: str
    summary: tuple[str, ...] = ()
    encrypted_content: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class OpaqueItem(_Item):
    """Output that only its provider understands. It is kept, and replayed only to the model that wrote it."""

    model: str
    data: Mapping[str, Any]


@dataclass(frozen=True)
class WebSearchCall(OpaqueItem):
    """A search that the provider ran itself. It needs no result."""

    id: str = ""
    action: Mapping[str, Any] = field(default_factory=dict)  # such as {"type": "search", "query": ...}
    failed: bool = False


@dataclass(frozen=True)
class ToolCallRequest(_Item):
    """A model's request to run the tool `tool_name` with `arguments`. Its result carries the same `call_id`."""

    call_id: str
    tool_name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    id: str | None = None
    raw_arguments: str | None = None  # as the model wrote them
    malformed: bool = False  # `raw_arguments` is not a JSON object
    free_text: bool = False  # the model wrote `arguments["input"]` as plain text

    @classmethod
    def from_json(cls, call_id: str, tool_name: str, raw_arguments: str, id: str | None = None) -> Self:
        """A call from the JSON text that a model wrote. If that is not an object, the call is `malformed`."""
        try:
            arguments = json.loads(raw_arguments or "{}")
        except (ValueError, RecursionError):
            arguments = None
        malformed = not isinstance(arguments, dict)
        return cls(call_id, tool_name, {} if malformed else arguments, id, raw_arguments, malformed)

    @property
    def arguments_json(self) -> str:
        return self.raw_arguments or to_json(self.arguments)


@dataclass(frozen=True)
class ToolCallResult(_Item):
    """What the model is told about a call.

    `status` is `success`, `unknown_tool`, `invalid_arguments`, `tool_failure`, `timeout`, `denied`, `interrupted`, or
    the `code` of the `ToolError` that the tool raised.
    """

    call_id: str
    tool_name: str
    result_text: str
    status: str = "success"
    images: tuple[str, ...] = ()  # URLs
    files: tuple[FilePart, ...] = ()  # PDFs, as data URLs

    @classmethod
    def interrupted(cls, call: ToolCallRequest, *, started: bool) -> Self:
        """The result of a call that a stop or a crash cut short, or kept from starting."""
        outcome = "It may or may not have taken effect: check before you repeat it." if started else "It did not run."
        return cls(call.call_id, call.tool_name, f"Error: the call was interrupted. {outcome}", "interrupted")


Message = TextMessage | ImageMessage | FileMessage
OutputItem = AssistantMessage | Reasoning | ToolCallRequest | OpaqueItem  # what a model writes
Item = Message | OutputItem | ToolCallResult


def names_local_file(item: Item) -> bool:
    """Whether it holds a path or bytes, which must be read before a model can take it."""
    if isinstance(item, ImageMessage):
        return not is_image_url(item.image)
    return isinstance(item, FileMessage) and not is_pdf_url(item.file)


def unanswered_calls(items: Iterable[Item]) -> list[ToolCallRequest]:
    """The calls that have no result yet. A backend refuses a history that holds one."""
    calls: dict[str, ToolCallRequest] = {}
    for item in items:
        if isinstance(item, ToolCallRequest):
            calls[item.call_id] = item
        elif isinstance(item, ToolCallResult):
            calls.pop(item.call_id, None)
    return list(calls.values())


def _check_role(role: str) -> None:
    if role not in _ROLES:
        raise InputError(f"Unknown role {role!r}. Use one of: {', '.join(_ROLES)}.")
