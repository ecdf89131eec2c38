"""An image is scaled once, and turned upright, however it arrives."""

import asyncio
import base64
import math
import struct
import zlib
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image

from fabrica import Agent, ImageMessage, ToolOutput
from fabrica.core.images import data_url
from fabrica.integrations import prompt
from fabrica.integrations.bridge import Bridge
from fabrica.system.images import read_image
from fabrica.testing import Reply

RED = (255, 0, 0)


def picture(size, kind="JPEG", mode="RGB", orientation=None):
    """White, with a red top left quarter."""
    image = Image.new("RGB", size, "white")
    image.paste(RED, (0, 0, size[0] // 2, size[1] // 2))
    if "A" in mode:
        image.putalpha(128)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    output = BytesIO()
    (image if mode == "RGB" else image.convert(mode)).save(output, kind, exif=exif)
    return output.getvalue()


def opened(url):
    return Image.open(BytesIO(base64.b64decode(url.partition(",")[2])))


def sent_images(request):
    lists = [item.get("content") or item.get("output") for item in request.items]
    return [part["image_url"] for parts in lists if isinstance(parts, list) for part in parts if "image_url" in part]


def is_red(image, place):
    return math.dist(image.convert("RGB").getpixel(place), RED) < 20


def test_a_48_megapixel_photo_is_scaled_once_and_upright(backend):
    def step() -> str:
        return "Go on."

    backend.script(*[Reply.call("step")] * 10, "Done.")
    assert Agent(tools=[step]).run_sync(ImageMessage(picture((8000, 6000), orientation=6))).succeeded
    (url,) = {url for request in backend.requests for url in sent_images(request)}
    image = opened(url)
    assert 9800 < math.ceil(image.width / 32) * math.ceil(image.height / 32) <= 10_000
    assert image.height / image.width == pytest.approx(4 / 3, abs=0.001)
    assert is_red(image, (image.width - 10, 10)) and not is_red(image, (10, 10))
    assert not image.getexif()


@pytest.mark.parametrize("way", ["flag", "data URL", "read_file", "tool bytes", "tool path", "batch", "framework"])
async def test_every_way_in_scales(backend, cli, way):
    data = picture((12_000, 40))
    Path("wide.jpg").write_bytes(data)
    Path("rows.csv").write_text("photo\nwide.jpg\n")

    def look() -> ToolOutput:
        return ToolOutput.image(data if way == "tool bytes" else "wide.jpg")

    if way == "read_file":
        backend.script(Reply.call("read_file", path="wide.jpg"))
    elif way.startswith("tool"):
        backend.script(Reply.call("look"))
    backend.script("Wide.")
    commands = {
        "flag": ["run", "--image", "wide.jpg", "Look"],
        "read_file": ["run", "--tools", "read", "Look"],
        "batch": ["batch", "rows.csv", "-o", "out.jsonl", "--prompt", "Look", "--attach", "photo"],
    }
    if way in commands:
        await asyncio.to_thread(cli, *commands[way])
    elif way == "framework":
        asked = prompt.Prompt()
        asked.add_message("user", [prompt.Image(data_url(data))])
        await Bridge(None, lambda error: None).answer(asked)
    else:
        await Agent(tools=[look]).run(ImageMessage(data_url(data)) if way == "data URL" else "Look")
    assert [opened(url).size for url in sent_images(backend.requests[-1])] == [(6000, 20)]


@pytest.mark.parametrize(
    ("kind", "mode", "sent_as"),
    [
        ("PNG", "RGBA", "PNG"),
        ("PNG", "P", "PNG"),
        ("PNG", "1", "PNG"),
        ("PNG", "I;16", "PNG"),
        ("PNG", "LA", "PNG"),
        ("GIF", "P", "PNG"),
        ("WEBP", "RGBA", "WEBP"),
        ("JPEG", "CMYK", "JPEG"),
        ("JPEG", "L", "JPEG"),
    ],
)
def test_each_format_is_scaled(kind, mode, sent_as):
    url = read_image(picture((40, 12_000), kind, mode))
    assert url.startswith(f"data:image/{sent_as.lower()};")
    assert (opened(url).size, "A" in opened(url).mode) == ((20, 6000), "A" in mode)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_a_small_image_is_only_turned(kind):
    image = opened(read_image(picture((80, 40), kind, orientation=8)))
    assert image.size == (40, 80) and is_red(image, (5, 75))


@pytest.mark.parametrize("data", [picture((80, 40), orientation=1), picture((12_000, 40))[:900], b"\x89PNG\r\n\x1a\n"])
def test_what_fits_or_cannot_be_decoded_goes_as_it_is(data):
    assert read_image(data) == data_url(data)


def test_an_image_that_would_fill_the_memory_is_refused(backend):
    data = picture((8, 8), "PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + data[24:29]
    result = Agent().run_sync(ImageMessage(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]))
    assert (result.status, backend.requests) == ("invalid_image", []) and "178 megapixels" in result.error
