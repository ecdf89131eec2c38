"""A coding turn and a batch, as real processes, across two minutes in which the server is gone."""

import asyncio
import csv
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from fabrica.testing import Reply
from tests.support import FABRICA

OUTAGE_SECONDS = 120
ROWS = 200


class Gate:
    """Passes connections on to the backend, while it is open."""

    def __init__(self, backend):
        self.port = 0
        self._target = int(backend.origin.rpartition(":")[2])
        self._writers = []

    async def open(self):
        self._server = await asyncio.start_server(self._pass_on, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]

    def shut(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _pass_on(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@pytest.mark.timeout(600)
async def test_a_coding_turn_and_a_batch_finish(backend, monkeypatch):
    turn_is_midway, batch_is_midway, is_down = threading.Event(), threading.Event(), threading.Event()

    def reply(request):
        is_turn = "tools" in request.json
        if is_turn and not request.tool_outputs:
            return Reply.call("read_file", path="rows.csv")
        if is_turn or len(backend.requests) > 50:
            (turn_is_midway if is_turn else batch_is_midway).set()
            is_down.wait()
        return "Done."

    backend.script(then=reply)
    Path("rows.csv").write_text("number\n" + "".join(f"{number}\n" for number in range(ROWS)))
    gate = Gate(backend)
    await gate.open()
    monkeypatch.setenv("FABRICA_CODEX_BASE_URL", f"http://127.0.0.1:{gate.port}/backend-api")
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE) | {"stdin": asyncio.subprocess.DEVNULL}
    turn = await asyncio.create_subprocess_exec(*FABRICA, "code", "Read rows.csv.", **pipes)
    batch = await asyncio.create_subprocess_exec(
        *FABRICA, "batch", "rows.csv", "-p", "{number}", "-o", "out.csv", **pipes
    )
    for midway in (turn_is_midway, batch_is_midway):
        assert await asyncio.to_thread(midway.wait, 100)
    gate.shut()
    is_down.set()
    await asyncio.sleep(OUTAGE_SECONDS)
    assert (turn.returncode, batch.returncode) == (None, None)
    await gate.open()
    (answer, notices), (_, report) = await asyncio.gather(turn.communicate(), batch.communicate())
    gate.shut()
    print(notices.decode(), report.decode())
    assert (turn.returncode, answer, batch.returncode) == (0, b"Done.\n", 0)
    assert b"Trying again in" in notices
    with open("out.csv", encoding="utf-8-sig") as results:
        assert ["Done." in row.values() for row in csv.DictReader(results)] == [True] * ROWS
