"""The images and files that go with a row's prompt. They are read to check them, and again when the row runs."""

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

from fabrica.batch.tables.template import Attachment
from fabrica.core.codec import decode_item, encode_item
from fabrica.core.documents import is_pdf, pdf_url
from fabrica.core.errors import InputError, ToolError
from fabrica.core.images import data_url, is_image_url
from fabrica.core.messages import FileMessage, ImageMessage, Message, TextMessage
from fabrica.system.attachments import read_attachment
from fabrica.system.settings import Settings


class Attachments:
    """A path in a cell may come from anyone, so it reaches only what a workspace tool could read."""

    def __init__(self, workspace: str | os.PathLike[str] = ".", settings: Settings | None = None) -> None:
        self._root = os.path.abspath(workspace)
        self._settings = settings or Settings()

    def digest(self, attachments: Sequence[Attachment]) -> str:
        """Of their content, so that a row runs again when its file has changed."""
        digest = hashlib.sha256()
        for attachment in attachments:
            digest.update(json.dumps(encode_item(self._read(attachment))).encode())
        return digest.hexdigest()

    def messages(self, prompt: str, attachments: Sequence[Attachment]) -> list[Message]:
        """The text comes first, since that is the part which rows have in common."""
        opening: list[Message] = [TextMessage(prompt)] if prompt.strip() else []
        return opening + [self._read(attachment) for attachment in attachments]

    def _read(self, attachment: Attachment) -> Message:
        if not isinstance(attachment, str):
            return read_attachment(attachment)
        data = self._read_confined(attachment)
        if is_pdf(data):
            return FileMessage(pdf_url(data, attachment), filename=os.path.basename(attachment))
        try:
            return ImageMessage(data_url(data, attachment))
        except InputError:
            raise InputError(f"{attachment} is not a PDF, nor a PNG, JPEG, GIF or WebP image. Convert it.") from None

    def _read_confined(self, path: str) -> bytes:
        from fabrica.tools.files.confinement import Workspace

        if is_image_url(path):
            raise InputError("--attach takes files, not URLs. Download it into the workspace, and give its path.")
        try:
            workspace = Workspace(self._root, self._settings)
            with workspace.explained("read", path):
                folder, relative = workspace.resolve(path)
                return folder.read(relative)[0]
        except ToolError as error:
            raise InputError(f"{error} Attached files must be in {self._root}, or in another --workspace.") from None


def encode_attachments(attachments: Sequence[Attachment]) -> str:
    """For the time between the check and the run. A file stays a path, so that it takes no room."""
    return json.dumps([_encoded(attachment) for attachment in attachments], default=os.fspath)


def decode_attachments(text: str) -> list[Attachment]:
    decoded: list[Any] = [each if isinstance(each, str) else decode_item(*each) for each in json.loads(text)]
    return decoded


def _encoded(attachment: Attachment) -> object:
    if isinstance(attachment, str):
        return attachment
    kind, data = encode_item(attachment)
    if any(isinstance(value, bytes) for value in data.values()):
        return encode_item(read_attachment(attachment))
    return kind, data
