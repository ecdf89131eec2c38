"""Closing the terminal while another program's token is refreshed does not lose its successor."""

import asyncio
import json
import signal
import subprocess
import threading
from contextlib import suppress

from fabrica.tools.mcp.logins import LoginStore
from tests.interop.models.test_refresh import codex_home  # noqa: F401
from tests.interop.tools.test_mcp_hosted import host, sign_in  # noqa: F401
from tests.support import FABRICA

ASKED = threading.Event()
MAY_ANSWER = threading.Event()


def held(refresh):
    ASKED.clear()
    MAY_ANSWER.clear()

    def hold(*arguments):
        ASKED.set()
        MAY_ANSWER.wait(60)
        return refresh(*arguments)

    return hold


def hang_up_during_the_refresh(*flags):
    with subprocess.Popen([*FABRICA, "run", "hi", *flags], stdin=subprocess.DEVNULL) as run:
        assert ASKED.wait(60)
        run.send_signal(signal.SIGHUP)
        with suppress(subprocess.TimeoutExpired):
            run.wait(2)  # time enough to exit, if it did not wait
        MAY_ANSWER.set()
    assert run.returncode == 128 + signal.SIGHUP


def test_the_codex_login(backend, codex_home):  # noqa: F811
    backend.login(codex_home, expired=True)
    before = json.loads((codex_home / "auth.json").read_text())["tokens"]["refresh_token"]
    backend.account.refresh = held(backend.account.refresh)
    hang_up_during_the_refresh()
    assert json.loads((codex_home / "auth.json").read_text())["tokens"]["refresh_token"] != before


def test_an_mcp_sign_in(host, tmp_path):  # noqa: F811
    url = host(protected=True)
    asyncio.run(sign_in(url))
    host.issuer.expire_access_tokens()
    host.issuer.exchange_refresh_token = held(host.issuer.exchange_refresh_token)
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"web": {"url": url}}}))
    hang_up_during_the_refresh("--mcp-config", tmp_path / "mcp.json")
    assert host.issuer.refreshes == 1 and LoginStore(url).read().refresh_token in host.issuer.refresh
