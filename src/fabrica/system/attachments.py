"""Reading the images and files that messages and tool results name. Never pass a path that a model wrote."""

import os
from dataclasses import replace

from fabrica.core.documents import MAX_FILE_BYTES, file_as_text, is_pdf, pdf_url
from fabrica.core.errors import InputError
from fabrica.core.messages import FileMessage, ImageMessage, Message, TextMessage
from fabrica.core.tools import FilePart, TextPart, local_path
from fabrica.system.files import decode_text, read_bytes
from fabrica.system.images import image_url


def read_attachment(message: Message) -> Message:
    """The message as a model takes it: with a data URL, or, for a text file, as text."""
    if isinstance(message, ImageMessage):
        return replace(message, image=image_url(message.image))
    if not isinstance(message, FileMessage):
        return message
    part = read_file_part(message.file, message.filename)
    if isinstance(part, FilePart):
        return replace(message, file=part.file_url, filename=part.filename)
    return TextMessage(f"{message.text or ''}\n\n{part.text}".lstrip(), message.role)


def read_file_part(source: str | os.PathLike[str] | bytes, filename: str | None) -> FilePart | TextPart:
    if isinstance(source, bytes):
        data = source
        name = filename or ("document.pdf" if is_pdf(data) else "document.txt")
    else:
        data = read_bytes(local_path(source), max_bytes=MAX_FILE_BYTES, name=os.fspath(source))
        name = filename or os.path.basename(source)
    if is_pdf(data):
        return FilePart(pdf_url(data, name), name)
    try:
        return TextPart(file_as_text(name, decode_text(data, name)))
    except InputError:
        message = f"{name} is neither a PDF nor UTF-8 text. Save it as one of those, or give an image as an image."
        raise InputError(message, code="invalid_file") from None
