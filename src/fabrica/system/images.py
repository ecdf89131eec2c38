"""Scaling an image down to what a model can use, and turning it upright. It is sent again with every request."""

import binascii
import hashlib
import math
import os
import warnings
from dataclasses import replace
from io import BytesIO
from typing import TYPE_CHECKING, TypeVar

from fabrica.core.errors import InputError
from fabrica.core.images import MAX_IMAGE_BYTES, data_url, is_image_url
from fabrica.core.messages import ImageMessage, Item, ToolCallResult
from fabrica.core.tools import local_path
from fabrica.system.files import read_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

ItemT = TypeVar("ItemT", bound=Item)

# OpenAI's models read an image as at most 10,000 patches of 32 by 32 pixels.
_PATCH = 32
_MAX_PATCHES = 10_000
_MAX_SIDE = 6000
_QUALITY = 85
_ORIENTATION_TAG = 0x0112
_MAX_REMEMBERED = 32
_remembered: dict[bytes, str] = {}  # by the original's digest: a framework sends the original again at each step


def has_images(item: Item) -> bool:
    return isinstance(item, ImageMessage) or (isinstance(item, ToolCallResult) and bool(item.images))


def with_images_read(item: ItemT) -> ItemT:
    if isinstance(item, ImageMessage):
        return replace(item, image=read_image(item.image))
    if isinstance(item, ToolCallResult):
        return replace(item, images=tuple(map(read_image, item.images)))
    return item


def image_url(source: str | os.PathLike[str] | bytes) -> str:
    """A URL that a model can take. Never call this with a path that a model wrote."""
    if isinstance(source, bytes):
        return data_url(source)
    if is_image_url(source):
        return str(source)
    name = os.fspath(source)
    return data_url(read_bytes(local_path(source), max_bytes=MAX_IMAGE_BYTES, name=name), name)


def read_image(source: str | os.PathLike[str] | bytes) -> str:
    """The URL of the image as a model should get it. A remote image, or one that fits, stays as it is.

    Never call this with a path that a model wrote.
    """
    url = image_url(source)
    if url[:5].lower() != "data:":
        return url
    digest = hashlib.sha256(url.encode()).digest()
    if known := _remembered.get(digest):
        return known
    data = _converted(binascii.a2b_base64(url.partition(";base64,")[2]))
    if data is None:
        return url
    url = _remembered[digest] = data_url(data)
    for oldest in list(_remembered)[:-_MAX_REMEMBERED]:
        _remembered.pop(oldest, None)
    return url


def _converted(data: bytes) -> bytes | None:
    """None if the image needs no change, or cannot be decoded here. The provider then judges it."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            image = Image.open(BytesIO(data), formats=("JPEG", "PNG", "GIF", "WEBP"))
        size = _fitting_size(*image.size)
        # Without the first test, Pillow would decode a whole PNG in search of its tags.
        is_turned = "exif" in image.info and image.getexif().get(_ORIENTATION_TAG) in range(2, 9)
        return _encoded(image, size) if is_turned or size != image.size else None
    except Image.DecompressionBombError:
        raise InputError("The image has over 178 megapixels. Scale it down.", code="invalid_image") from None
    except (OSError, ValueError, SyntaxError):
        return None


def _fitting_size(width: int, height: int) -> tuple[int, int]:
    scale = min(1, _MAX_SIDE / max(width, height), math.sqrt(_MAX_PATCHES * _PATCH**2 / (width * height)))
    while math.ceil(width * scale / _PATCH) * math.ceil(height * scale / _PATCH) > _MAX_PATCHES:
        scale *= 0.995  # a patch that is partly filled counts as a whole one
    return max(1, int(width * scale)), max(1, int(height * scale))


def _encoded(image: "Image", size: tuple[int, int]) -> bytes:
    """A photo stays a JPEG or a WebP. Anything else becomes a PNG, which keeps text sharp and transparency whole."""
    from PIL import ImageOps

    kind = {"JPEG": "JPEG", "MPO": "JPEG", "WEBP": "WEBP"}.get(str(image.format), "PNG")
    image.draft(None, size)  # a JPEG decodes much faster at half its size
    if image.mode in ("1", "P"):  # these would be scaled by dropping pixels
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    upright = ImageOps.exif_transpose(image.resize(size))
    output = BytesIO()
    upright.save(output, kind, quality=_QUALITY, icc_profile=image.info.get("icc_profile"))
    return output.getvalue()
