import base64
from pathlib import Path

import pytest

from fabrica import Agent, FileMessage, ImageMessage, InputError, TextMessage
from fabrica.batch import run_batch
from fabrica.testing import ScriptedModel
from tests.support.batches import PDF, PNG, results

OUT = "out.jsonl"
PNG_URL = f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
PDF_URL = f"data:application/pdf;base64,{base64.b64encode(PDF).decode()}"


@pytest.fixture
def model():
    Path("scans").mkdir()
    Path("scans/a.png").write_bytes(PNG)
    Path("scans/b.pdf").write_bytes(PDF)
    return ScriptedModel(then="seen")


def sent(model):
    return [list(request.items) for request in model.requests]


async def test_a_column_of_paths(model):
    Path("in.csv").write_text("Scan,note\na.png,x\nb.pdf,y\n,z\n")
    options = {"prompt": "Read {note}", "attach": "scan", "workspace": "scans", "concurrency": 1}
    assert (await run_batch(Agent(model=model), "in.csv", OUT, **options)).error is None
    assert sent(model) == [
        [TextMessage("Read x"), ImageMessage(PNG_URL)],
        [TextMessage("Read y"), FileMessage(PDF_URL, filename="b.pdf")],
        [TextMessage("Read z")],
    ]
    Path("scans/a.png").write_bytes(PNG + b"edited")
    report = await run_batch(Agent(model=model), "in.csv", OUT, **options)
    assert (report.reused, sent(model)[-1][0]) == (2, TextMessage("Read x"))


@pytest.mark.parametrize(
    ("row", "prompt", "opening"),
    [
        (ImageMessage("scans/a.png"), None, []),
        (ImageMessage(PNG), None, []),
        ({"prompt": ImageMessage(Path("scans/a.png"))}, None, []),
        ([TextMessage("Look"), ImageMessage(PNG)], None, [TextMessage("Look")]),
        ({"prompt": "Look", "photo": ImageMessage(PNG)}, None, [TextMessage("Look")]),
        ({"photo": ImageMessage(PNG)}, "Look{photo}", [TextMessage("Look")]),
    ],
)
async def test_a_message_from_python_is_sent_as_a_message(model, row, prompt, opening):
    for _ in range(2):
        await run_batch(Agent(model=model), [row], "out.csv", prompt=prompt)
    assert sent(model) == [[*opening, ImageMessage(PNG_URL)]]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("../outside.png", "outside the workspace"),
        ("link.png", "outside the workspace"),
        (".env", "withheld"),
        ("absent.png", "Cannot read absent.png"),
        ("notes.txt", "not a PDF"),
        ("https://example.com/a.png", "not URLs"),
        (7, "must be the path"),
    ],
)
async def test_a_path_that_cannot_be_attached_is_refused_before_any_row_runs(model, path, message):
    Path("outside.png").write_bytes(PNG)
    Path("scans/link.png").symlink_to("../outside.png")
    Path("scans/.env").write_bytes(PNG)
    Path("scans/notes.txt").write_text("text")
    rows = [{"scan": "a.png"}, {"scan": path}]
    with pytest.raises(InputError, match=f"row 2: .*{message}"):
        await run_batch(Agent(model=model), rows, OUT, prompt="Read it.", attach="scan", workspace="scans")
    assert not model.requests


async def test_a_file_that_goes_during_the_batch_fails_only_its_row(model):
    model.script(lambda request: Path("scans/b.pdf").unlink() or "seen")
    rows = [{"scan": "scans/a.png"}, {"scan": "scans/b.pdf"}, {"scan": ["scans/a.png", Path("scans/a.png")]}]
    await run_batch(Agent(model=model), rows, OUT, prompt="Read it.", attach=["scan"], concurrency=1)
    assert [line["status"] for line in results()] == ["success", "invalid_input", "success"]
    assert len(sent(model)[-1]) == 3
