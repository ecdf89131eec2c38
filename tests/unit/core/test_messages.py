import base64
from pathlib import Path

import pytest

from fabrica import Agent, ImageMessage, InputError, TextMessage, ToolOutput
from fabrica.core.text import clip, printable, revealed
from fabrica.testing import Reply

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
PNG_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()


@pytest.mark.parametrize(
    "build",
    [
        lambda: TextMessage(text=" \n"),
        lambda: TextMessage(text="hi", role="wizard"),
        lambda: ImageMessage(image=b"%PDF-1.7"),
        lambda: ImageMessage(image="data:image/png;base64,aGVsbG8="),
        lambda: ImageMessage(image=PNG + bytes(33 * 2**20)),
        lambda: ToolOutput([]),
        lambda: ToolOutput([{"type": "text", "text": "a", "colour": "red"}]),
        lambda: Agent().run_stream(messages=[]),
        lambda: Agent().run_stream(messages=[{"role": "user"}]),
    ],
)
def test_bad_input_is_refused_at_once(build):
    with pytest.raises(InputError):
        build()


def test_unknown_fields_are_refused():
    with pytest.raises(TypeError, match="colour"):
        TextMessage(text="hi", colour="red")
    with pytest.raises(TypeError, match="temperature"):
        Agent(temperature=1)


async def test_images_of_every_kind_reach_the_model(backend):
    Path("a.txt").write_bytes(PNG)  # the content counts, not the name
    large = PNG + bytes(20 * 10**6)
    images = [ImageMessage(image=each) for each in ("https://example.com/a.png", "a.txt", Path("a.txt"), PNG, large)]
    backend.script("seen")
    result = await Agent().run(messages=[TextMessage(text="Be brief", role="system"), *images])
    first, *sent = backend.requests[0].json["input"]
    urls = [item["content"][0]["image_url"] for item in sent]
    assert (result.output, first["role"]) == ("seen", "developer")
    assert urls[:4] == ["https://example.com/a.png", PNG_URL, PNG_URL, PNG_URL]
    assert base64.b64decode(urls[4].partition(",")[2]) == large


@pytest.mark.parametrize(("name", "said"), [("notes.png", "not a PNG"), ("absent.png", "No such file")])
async def test_a_file_that_is_no_image_fails_before_any_request(backend, name, said):
    Path("notes.png").write_text("hello")
    result = await Agent().run(ImageMessage(image=name))
    assert name in result.error and said in result.error
    assert backend.requests == []


async def test_a_composed_tool_output_reaches_the_model(backend):
    Path("plot.png").write_bytes(PNG)

    def plot() -> ToolOutput:
        image = ToolOutput.image(Path("plot.png").absolute().as_uri(), caption="A plot")
        return ToolOutput.compose([ToolOutput.text("Done"), ToolOutput.json({"n": 1}), image])

    backend.script(Reply.call("plot"), "ok")
    await Agent(tools=[plot]).run("go")
    assert backend.requests[1].tool_outputs == [
        [{"type": "input_text", "text": 'Done\n{"n": 1}\nA plot'}, {"type": "input_image", "image_url": PNG_URL}]
    ]


def test_untrusted_text_cannot_steer_a_terminal():
    text = "a\x1b[2Jb\x1b]52;c;aGk=\x07c\rd\x9be\u202ef\tg\n東"
    assert printable(text) == "abcdef\tg\n東"
    assert revealed("ls\rrm\x1b") == r"ls\rrm\x1b"


@pytest.mark.parametrize("limit", [1, 5, 30, 100, 999])
def test_clipped_text_fits_and_says_so(limit):
    clipped = clip("x" * 1000, limit)
    assert len(clipped) == limit and clipped.endswith(("]", "…"))
