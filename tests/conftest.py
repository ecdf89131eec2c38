import gc
import os
import signal
import socket
import time

import pytest

pytest.register_assert_rewrite("tests.support")
USER_VARIABLES = ("FABRICA_", "CODEX_", "XDG_", "OPENAI_", "GIT_", "OTEL_", "AWS_")

# A script's background job ignores SIGINT, and `nohup` SIGHUP. The programs that tests signal would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)  # a handler, unlike ignoring, ends at `exec`


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """An empty HOME and working folder, so that no test meets the user's settings or the real backend."""
    if request.node.get_closest_marker("live_codex"):
        yield None
        return
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(USER_VARIABLES) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("BROWSER", "false")
    with socket.socket() as unused:  # bound but not listening: a connection is refused
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("FABRICA_CODEX_BASE_URL", f"{nowhere}/backend-api")
        monkeypatch.setenv("FABRICA_CHATGPT_ISSUER", f"{nowhere}/issuer")
        monkeypatch.setenv("FABRICA_CHATGPT_BASE_URL", f"{nowhere}/v1")
        monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
        yield home


@pytest.fixture
def backend(home, monkeypatch):
    """A running loopback Codex backend, with a login for it in HOME. Script it with `backend.script(...)`."""
    from fabrica.testing import LoopbackBackend

    monkeypatch.setattr("fabrica.models.compression._accepted", {})  # an earlier backend may have had the same port
    with LoopbackBackend() as backend:
        for name, value in backend.login(home / ".codex").items():
            monkeypatch.setenv(name, value)
        yield backend


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("fabrica.models.retry._FIRST_BACKOFF", 0.001)
    monkeypatch.setattr("fabrica.models.retry.OUTAGE_SECONDS", 0.0)


@pytest.fixture
def today():
    """The date in a time zone where it is noon, so that it holds to the end of the test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", f"NOON{time.gmtime().tm_hour - 12:+}")
        time.tzset()
        yield time.strftime("%Y-%m-%d")
    time.tzset()


@pytest.fixture
def cli():
    """Run `fabrica ...` in this process: `cli("run", "hi", input="...")` gives exit_code, stdout and stderr."""
    from click.testing import CliRunner

    from fabrica.cli.main import cli

    return lambda *arguments, input=None: CliRunner().invoke(
        cli, [str(each) for each in arguments], input=input, catch_exceptions=False
    )


def pytest_collection_finish():
    """A full collection of garbage stops every thread. Without all that is imported by now, it is short."""
    gc.freeze()


def no_skips_in_ci(report):
    from tests.support import NO_RECORDINGS

    if report.skipped and os.environ.get("CI") and NO_RECORDINGS not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return no_skips_in_ci((yield))
