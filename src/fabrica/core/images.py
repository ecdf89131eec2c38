"""Which images a model can take. One bad image in a history would fail every later request."""

import binascii
import re

from fabrica.core.errors import InputError

MAX_IMAGE_BYTES = 32 * 2**20
_SIGNATURES = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def is_image_url(source: object) -> bool:
    """Whether `source` goes to a model as it is, as opposed to naming a local file."""
    return isinstance(source, str) and source[:8].lower().startswith(("http://", "https://", "data:"))


def data_url(data: bytes, name: str = "The image") -> str:
    kind = _checked_kind(data, name)
    return f"data:image/{kind};base64,{binascii.b2a_base64(data, newline=False).decode()}"


def check_image_url(url: str) -> None:
    """Check the content of a data URL. A remote URL is never fetched."""
    if url[:5].lower() != "data:":
        return
    payload = url.partition(";base64,")[2]
    try:
        data = binascii.a2b_base64(payload, strict_mode=True)
    except ValueError:
        raise InputError("The image's data URL is not valid base64.", code="invalid_image") from None
    _checked_kind(data, "The data URL")


def _checked_kind(data: bytes, name: str) -> str:
    if len(data) > MAX_IMAGE_BYTES:
        raise InputError(f"{name} is over {MAX_IMAGE_BYTES >> 20} MiB. Scale it down.", code="invalid_image")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return kind
    raise InputError(f"{name} is not a PNG, JPEG, GIF or WebP image. Convert it to one.", code="invalid_image")
