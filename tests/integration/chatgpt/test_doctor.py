import json

import pytest

from fabrica.testing import Fault, Reply
from tests.support import run_examples

PROBES = ["text", "tool", "typed output", "image", "web search", "websocket"]


def capable(request):
    """Answers each probe from what the request really holds."""
    sent = request.body.decode()
    if request.tool_outputs:
        return f"It is {request.tool_outputs[0]}."
    if "locker_number" in sent:
        return Reply.call("locker_number")
    if "json_schema" in sent:
        return Reply.json({"total": 12})
    if "input_image" in sent:
        return "Red."
    if '"web_search"' in sent:
        return Reply("3.15", searches=["latest Python"])
    return "pong"


def verdicts(result):
    return {check["name"]: check["level"] for check in json.loads(result.stdout)["checks"] if check["name"] in PROBES}


@pytest.fixture(autouse=True)
def no_programs(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_doctor_shows_the_account_and_sends_nothing(chatgpt, sign_in, cli):
    sign_in(expired=True)
    result = cli("doctor")
    assert "Using ChatGPT plan (user@example.com); background use is not allowed" in result.stdout
    assert (result.exit_code, chatgpt.connections) == (0, 0) and "npm install" not in result.stdout
    assert "pass `--provider chatgpt`" in cli("doctor", "--provider", "codex").stdout


@pytest.mark.parametrize("provider", ["chatgpt", "codex"])
def test_live_passes_on_both_routes(chatgpt, sign_in, cli, home, monkeypatch, provider):
    sign_in()
    for name, value in chatgpt.login(home / ".codex").items():
        monkeypatch.setenv(name, value)
    chatgpt.script(then=capable)
    result = cli("doctor", "--live", "--json", "--provider", provider)
    assert (result.exit_code, verdicts(result)) == (0, dict.fromkeys(PROBES, "ok"))
    assert ([bool(each.frame) for each in chatgpt.requests], chatgpt.refusals) == ([False] * 6 + [True] * 2, [])


def test_live_says_when_post_stands_in_for_the_socket(chatgpt, sign_in, cli):
    sign_in()
    chatgpt.script(then=capable).websocket = False
    result = cli("doctor", "--live", "--json")
    assert (result.exit_code, verdicts(result)["websocket"]) == (0, "warning") and "HTTP 426" in result.stdout


def test_live_is_not_fooled_by_a_model_that_ignores_the_request(chatgpt, sign_in, cli):
    sign_in()
    chatgpt.script(then=Reply.json({"total": 0}))
    assert verdicts(cli("doctor", "--live", "--json")) == dict.fromkeys(PROBES, "warning")


def test_one_failure_leaves_the_other_verdicts_and_the_report_is_redacted(chatgpt, sign_in, cli, home, monkeypatch):
    def no_images(request):
        said = f"No images for user@example.com at {chatgpt.origin} by gate.invalid, {request.headers['authorization']}"
        return Fault.http(403, {"detail": said}) if b"input_image" in request.body else capable(request)

    sign_in()
    monkeypatch.setenv("HTTPS_PROXY", "gate.invalid:3128")  # never used: loopback is direct
    chatgpt.script(then=no_images)
    result = cli("doctor", "--live", "--json")
    assert (result.exit_code, verdicts(result)) == (1, {**dict.fromkeys(PROBES, "ok"), "image": "problem"})
    assert "No images for [email] at http://[host]" in result.stdout
    assert not any(private in result.output for private in ("canary", "example.com", "gate", "127.0.0.1", str(home)))


def test_live_stops_when_text_fails_and_sends_nothing_without_a_login(chatgpt, sign_in, cli):
    assert "not tried" in cli("doctor", "--live").stdout and chatgpt.connections == 0
    sign_in()
    chatgpt.script(then=Fault.failed("subscription_sharing_usage_limit_exceeded"))
    assert "quota_exhausted" in cli("doctor", "--live").stdout and len(chatgpt.requests) == 1


def test_a_provider_without_search_is_no_problem(chatgpt, cli):
    chatgpt.script(then=lambda request: Reply.json({"total": 12}))
    result = cli("doctor", "--live", "--provider", "chat", "--base-url", chatgpt.openai_url, "--model", "small")
    assert result.exit_code == 0 and "this provider does not offer it" in result.stdout


def test_the_guides_examples(chatgpt, sign_in, capsys):
    sign_in()
    chatgpt.script("pong")
    run_examples("docs/guides/sign-in.md")
    assert capsys.readouterr().out == "pong\n"
