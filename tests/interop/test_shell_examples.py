"""The manual's shell examples that need an extra or an outside program, and the latest release's."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.models.local.hub import Repository
from tests.interop.local_model import local_model  # noqa: F401
from tests.interop.tracing.test_otel import collector  # noqa: F401
from tests.released.samples import with_released
from tests.support import code_blocks, program, require_loopback_only
from tests.support.batches import start, temporal_server, write_prompts


@pytest.fixture
def shell(monkeypatch):
    require_loopback_only()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")

    def run(line):
        result = subprocess.run(line, shell=True, input="", capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result

    return run


@pytest.mark.parametrize("page", with_released("docs/guides/tracing.md", "sh"))
def test_tracing(backend, collector, shell, page):  # noqa: F811
    backend.script(then="Hello.")
    to_collector, to_console = code_blocks(page, "sh")[0].splitlines()
    shell(to_collector.replace("http://localhost:4318", "$OTEL_EXPORTER_OTLP_ENDPOINT"))
    assert "invoke_agent" in str(collector)
    assert "invoke_agent" in shell(to_console).stderr


@pytest.mark.timeout(300)
@pytest.mark.parametrize("page", with_released("docs/guides/local-model.md", "sh"))
def test_the_local_model(local_model, home, shell, page):  # noqa: F811
    (home / "models").mkdir()
    (home / "models/qwen.gguf").symlink_to(Repository(local_model.name).cached())
    for line in code_blocks(page, "sh")[0].splitlines():
        assert shell(line).stdout.strip()


@pytest.mark.parametrize("page", with_released("docs/background/scale.md", "sh"))
def test_a_batch_on_temporal(backend, shell, page):
    backend.script(then="fine")
    write_prompts("prompts.jsonl", 3)
    with temporal_server(program("temporal")) as address:
        _, serving, sending = code_blocks(page, "sh")[0].replace("localhost:7233", address).splitlines()
        greeting, summary = code_blocks(page, "text")[0].replace("localhost:7233", address).splitlines()
        with start(*shlex.split(serving, comments=True)[1:]) as worker:
            try:
                assert worker.stderr.readline().strip() == greeting
                result = shell(sending)
            finally:
                worker.kill()
    assert summary.partition("succeeded")[0] in result.stdout + result.stderr
