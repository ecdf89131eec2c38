"""A call that is cancelled must not weaken the masking of the next."""

import asyncio
import threading
from pathlib import Path

from fabrica.core.threads import in_thread, is_abandoned
from fabrica.system.masking import Masker
from fabrica.system.secrets import SecretFiles
from fabrica.system.settings import Settings
from tests.support import wait_until
from tests.support.workspace import commit_all, make


async def test_a_history_that_was_read_in_part_is_not_remembered():
    make({".env": "SALT=vq83LmzT0p4x\n"})
    commit_all()
    Path(".env").unlink()
    masker = Masker(SecretFiles(Path.cwd(), Settings()))
    began = threading.Event()
    ended = threading.Event()

    def read_after_the_cancel():
        began.set()
        try:
            wait_until(is_abandoned)
            masker.read_history()
        finally:
            ended.set()

    call = asyncio.create_task(in_thread(read_after_the_cancel))
    await in_thread(began.wait)
    call.cancel()
    await in_thread(ended.wait)
    for each in (masker, Masker(SecretFiles(Path.cwd(), Settings()))):
        assert each.mask_values("see vq83LmzT0p4x") == ("see [masked secret]", 1)
