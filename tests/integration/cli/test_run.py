import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica import Usage
from fabrica.cli.main import COMMANDS
from fabrica.testing import Fault, Reply
from tests.support import FABRICA, fabrica, wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")
LOUD = ("--verbose-diagnostics", "--print-usage")


def test_a_pipe_gets_the_bare_final_answer_once(backend, cli):
    backend.script(Fault.cut("# Dra"), Reply("# Done\x1b[2J", commentary="Thinking."))
    result = cli("run", "Review", "this", "--instructions", "Be kind.", input="\ufeffa\r\nb".encode("utf-16-le"))
    assert (result.exit_code, result.stdout, result.stderr) == (0, "# Done\n", "")
    body = backend.requests[0].json
    assert [item["content"][0]["text"] for item in body["input"]] == ["Be kind.", "Review this\n\na\nb"]


def test_json_with_a_schema_and_an_image(backend, cli):
    Path("s.json").write_text('{"type": "array", "items": {"type": "integer"}}', encoding="utf-8-sig")
    Path("a.gif").write_bytes(b"GIF89a")
    backend.script(Reply('{"value": [1]}', usage=Usage(7, 2)))
    document = json.loads(
        cli("run", "--prompt", "hi", "--json", "--output-schema", "s.json", "--image", "a.gif").stdout
    )
    assert (document["status"], document["output"], document["usage"]["total_tokens"]) == ("success", [1], 9)
    assert b"data:image/gif" in backend.requests[0].body


@pytest.mark.parametrize(("model", "price"), [("gpt-4o", "$0.003500"), ("nobody-knows-me", "unknown")])
def test_usage_and_prices_go_to_stderr(backend, cli, model, price):
    backend.script(Reply("ok", usage=Usage(1000, 100)))
    result = cli(
        "--print-usage", "--print-prices", "run", "hi", "--provider=chat", "-m", model, "--base-url", backend.openai_url
    )
    assert result.stdout == "ok\n"
    assert "1,000 input tokens" in result.stderr and f"API-equivalent estimate): {price}\n" in result.stderr


def test_a_workspace_elsewhere_keeps_its_own_exclusions(backend, cli, tmp_path):
    (tmp_path / ".fabrica.toml").write_text('exclude = ["private.txt"]')
    calls = [("read_file", {"path": name}) for name in ("private.txt", "public.txt")]
    for _, arguments in calls:
        (tmp_path / arguments["path"]).write_text("the content")
    backend.script(Reply(calls=calls), "ok")
    cli("run", "hi", "--tools", "read", "--workspace", tmp_path)
    assert ["the content" in output for output in backend.requests[1].tool_outputs] == [False, True]


def echo_credentials(request):
    return Fault.http(
        400, {"detail": f"Bad {request.headers['authorization']} for {request.headers['chatgpt-account-id']}"}
    )


@pytest.mark.parametrize(
    ("login", "fault", "said"),
    [
        ("absent", None, "cli_auth_credentials_store"),
        ('{"auth_mode": "apikey", "OPENAI_API_KEY": "sk-canary"}', None, "holds an API key"),
        ('{"tokens": {"access_token": "canary', None, "is damaged"),
        ('["canary"]', None, "is damaged"),
        (None, Fault.http(401, {"detail": "no"}), "Codex CLI"),
        (None, Fault.http(403, "<html>canary</html>"), "blocked"),
        (None, Fault.usage_limit(), "It resets at"),
        (None, Fault.rate_limit(), "Gave up after 6 attempts"),
        (None, Fault.http(500), "Gave up"),
        (None, Fault.failed("server_error", after="Half"), "Gave up"),
        (None, Fault.cut("Half"), "was cut"),
        (None, echo_credentials, "Bad Bearer [redacted] for [redacted]"),
    ],
)
def test_each_fault_ends_in_a_clear_message_with_no_credential(backend, cli, home, monkeypatch, login, fault, said):
    monkeypatch.setenv("PATH", "")
    if login == "absent":
        (home / ".codex/auth.json").unlink()
    elif login:
        (home / ".codex/auth.json").write_text(login)
    backend.script(then=fault)
    plain, machine = cli(*LOUD, "run", "hi"), cli("run", "hi", "--json")
    assert (plain.exit_code, plain.stdout, machine.exit_code) == (1, "", 1)
    assert said in plain.stderr and said in json.loads(machine.stdout)["error"]
    assert "canary" not in plain.output + machine.output + cli(*LOUD, "doctor").output


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "no prompt"),
        (["a", "--prompt", "b"], 2, "not both"),
        (["a", "--tools", "read,magic"], 2, "'magic' is not one of"),
        (["a", "--approve", "write"], 2, "--tools write"),
        (["a", "--timeout", "nan"], 1, "timeout must be"),
        (["a", "--provider", "chat"], 1, "--model"),
        (["a", "--base-url", "http://127.0.0.1:1"], 1, "--provider"),
        (["a", "--output-schema", "absent.json"], 1, "absent.json"),
    ],
)
def test_bad_usage(cli, arguments, status, said):
    result = cli("run", *arguments)
    assert result.exit_code == status and said in result.stderr
    assert said in json.loads(cli("run", *arguments, "--json").stdout)["error"]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_quietly(backend, sent, status):
    backend.script(Fault.silence("Half"))
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    reset = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored  # noqa: E731
    with subprocess.Popen([*FABRICA, "run", "hi"], preexec_fn=reset, **streams) as process:
        wait_until(lambda: backend.requests)
        process.send_signal(sent)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout, stderr) == (status, b"", b"Interrupted.\n" * (status == 130))


def test_a_closed_pipe_is_not_an_event(backend):
    backend.script("word")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FABRICA, "run", "hi"], stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["run", "hi"], {"pydantic", "rich"}), (["--help"], {"asyncio", "platformdirs"})]
)
def test_start_up_stays_light(backend, arguments, unwanted):
    backend.script("ok")
    done = fabrica(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1", "PYTHONWARNINGS": "error"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "click" in imported and not unwanted & imported and "Warning" not in done.stderr


def test_importing_and_constructing_touch_no_file_or_socket():
    script = """if True:
        import sys
        import fabrica.agent.facade, fabrica.bootstrap, fabrica.models
        touched = []
        sys.addaudithook(lambda event, arguments: touched.append((event, str(arguments[0]))))
        fabrica.Agent(model=fabrica.models.CodexModel(), session="s"), fabrica.Agent(model="m", quota_reserve=5)
        fabrica.bootstrap.create_codex_local_agent_runtime()
        print([each for each in touched if each[0] == "socket.connect" or (each[0] == "open" and ".py" not in each[1])])
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_command_has_help(cli, name):
    assert f"Usage: fabrica {name}" in cli(name, "--help").stdout
