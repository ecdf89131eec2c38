import json
import re
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fabrica.app.batch_job import BatchJob
from fabrica.app.spec import AgentSpec
from fabrica.batch import BatchReport
from fabrica.cli.batch.progress import _Figures
from fabrica.core.errors import FabricaError
from fabrica.core.usage import Quota, QuotaWindow, Usage
from fabrica.system.settings import Settings, load_settings
from fabrica.testing import Fault, LoopbackChatGPT, Reply
from tests.support import code_blocks, fabrica, run_examples, wait_until
from tests.support.batches import (
    PDF,
    Echo,
    assert_one_right_result_per_id,
    prompt_of,
    results,
    start,
    survive_three_kills,
    write_fabric_agent,
    write_prompts,
    write_workbook,
)

BATCH = ("batch", "in.jsonl", "-o", "out.jsonl")


def test_the_options_of_run(cli, backend):
    Path("skills/tone").mkdir(parents=True)
    Path("skills/tone/SKILL.md").write_text("---\nname: tone\ndescription: Tone.\n---\nBe kind.")
    Path("schema.json").write_text('{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}')
    backend.script(then=Reply.json({"n": 1}))
    flags = ["--instructions", "Count.", "--output-schema", "schema.json", "--skill", "tone", "--skill-root", "skills"]
    arguments = ["batch", "-", "-o", "out.jsonl", "-p", "Count {word}", "--tools", "read", "--json", *flags]
    ran = cli("--print-usage", *arguments, input="Word;x\ncat;1\n")
    assert (ran.exit_code, json.loads(ran.stdout)["succeeded"], results()[0]["output"]) == (0, 1, {"n": 1})
    assert "1 request" in ran.stderr
    (request,) = backend.requests
    assert (prompt_of(request), b"Be kind." in request.body, bool(request.json["tools"])) == ("Count cat", True, True)
    assert cli(*arguments, "--max-steps", "3", input="word\ncat\n").exit_code == 0
    Path("skills/tone/SKILL.md").write_text("---\nname: tone\ndescription: Tone.\n---\nBe blunt.")
    ran = cli(*arguments, "-m", "gpt-6-luna", input="word\ncat\n")
    assert (ran.exit_code, json.loads(ran.stdout)["status"], len(backend.requests)) == (1, "agent_changed", 1)
    assert "(instructions, model)" in ran.stderr


def test_a_fabric_agent_takes_its_inputs_from_columns(cli, backend):
    write_fabric_agent()
    Path("in.csv").write_text("Topic,tone\nowls,dry\nbees,warm\n")
    backend.script("a draft", Reply("edited", used_percent=95), then=prompt_of)
    arguments = ("batch", "in.csv", "-o", "out.jsonl", "--fabric-agent", "writer", "-j", "1")
    assert "10% is reserved" in cli(*arguments, "--quota-reserve", "10").stderr
    assert [(line["output"], line["usage"]["requests"]) for line in results()] == [("edited", 2), (None, 0)]
    assert cli(*arguments).exit_code == 0
    assert results()[1]["output"].startswith("Make it warm")
    assert "Draft bees" in results()[1]["output"]


def test_the_manual(cli, backend):
    page = "docs/guides/batch.md"
    Path("reviews.csv").write_text(code_blocks(page, "csv")[0])
    Path("receipts.csv").write_text("scan\nreceipt.pdf\n")
    Path("receipt.pdf").write_bytes(PDF)
    backend.script(then=lambda request: Reply("negative" if "late" in prompt_of(request) else "positive"))
    for block in code_blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            program, *arguments = shlex.split(command)
            printed = Path(arguments[0]).read_text("utf-8-sig") if program == "cat" else cli(*arguments).output
            varying = r"[\d.,]+ (tokens|credits)|in \d+ s"
            assert re.sub(varying, "", printed) == re.sub(varying, "", shown)
    backend.script(then=Reply.json({"mood": "positive", "topics": []}))
    assert run_examples(page)["report"].succeeded == 3


def test_a_dry_run_checks_everything_and_touches_nothing(cli):
    write_workbook("in.xlsx", Notes=[["text"], ["no"]], Data=[["id", "text"], [1, "a\u009b2J"], [2], [3, 7], [4, "d"]])
    arguments = ("batch", "in.xlsx", "--sheet", "data", "-p", "Say {text}", "--dry-run", "-o", "out.xlsx")
    assert "row 3: `text` is empty" in cli(*arguments).stderr
    assert "\u009b" not in cli(*arguments, "--skip-empty").stdout
    report = json.loads(cli(*arguments, "--skip-empty", "--limit", "2", "--json").stdout)
    assert (report["total"], report["skipped"], report["prompts"][1]["prompt"]) == (4, 2, "Say 7")
    assert [path.name for path in Path().iterdir()] == ["in.xlsx"]


def test_web_search_puts_its_sources_in_the_results(cli, backend):
    write_prompts("in.jsonl", 2)
    backend.script(Reply("Yes.", searches=["q"], citations=[("https://example.com/a", "A")]), "No source.")
    assert cli(*BATCH, "--tools", "web", "-j", "1").exit_code == 0
    assert [line.get("citations") for line in results()] == [[{"url": "https://example.com/a", "title": "A"}], None]
    shutil.copy("out.jsonl.checkpoint", "out.csv.checkpoint")
    assert cli(*BATCH[:3], "out.csv", "--tools", "web").exit_code == 0
    assert '"Yes.","https://example.com/a","success"' in Path("out.csv").read_text()


@pytest.mark.parametrize("provider", ["responses", "chat"])
def test_an_endpoint_as_the_provider(cli, backend, provider):
    backend.script(then=lambda request: "answer to " + re.search(r"question \d+", json.dumps(request.json))[0])
    write_prompts("in.jsonl", 3)
    assert cli(*BATCH, "--provider", provider, "--base-url", backend.openai_url, "-m", "any").exit_code == 0
    assert_one_right_result_per_id(3)


@pytest.fixture
def chatgpt(home, monkeypatch):
    with LoopbackChatGPT() as backend:
        for name, value in backend.sign_in(home).items():
            monkeypatch.setenv(name, value)
        yield backend


def test_the_chatgpt_route_stops_at_its_usage_limit_and_resumes(cli, chatgpt):
    write_prompts("in.jsonl", 20)
    for flag in (["--quota-reserve", "10"], ["--wait-for-quota"]):
        assert json.loads(cli(*BATCH, *flag, "--json").stdout)["status"] == "configuration_error"
    assert not list(Path().glob("out*"))
    limit = Fault.http(429, {"error": {"code": "subscription_sharing_usage_limit_exceeded"}})
    chatgpt.script("answer to question 0", then=limit)
    ran = cli(*BATCH, "-j", "1")
    assert ("1 succeeded, 19 pending" in ran.stderr, len(chatgpt.requests)) == (True, 2)
    assert "--wait-for-quota" not in ran.stderr
    Echo(chatgpt)
    assert cli(*BATCH).exit_code == 0
    assert_one_right_result_per_id(20)


@pytest.mark.parametrize("arguments", [("worker",), (*BATCH, "--detach")])
def test_background_use_of_the_chatgpt_route_needs_consent(cli, chatgpt, arguments):
    write_prompts("in.jsonl", 1)
    ran = cli(*arguments, "--temporal", "127.0.0.1:1")
    assert (ran.exit_code, "--allow-background" in ran.stderr) == (1, True)


@pytest.mark.parametrize(
    ("code", "requests", "status"),
    [
        ("bio_policy", 8, "refused"),
        ("content_policy_violation", 8, "refused"),
        ("credit_balance_exhausted", 1, "pending"),
        ("organization_spend_limit_exceeded", 1, "pending"),
        ("access_program_not_enabled", 1, "pending"),
    ],
)
def test_a_final_error_costs_one_request(cli, backend, code, requests, status):
    write_prompts("in.jsonl", 8)
    backend.script(then=Fault.failed(code))
    assert cli(*BATCH, "-j", "1").exit_code == 1
    assert (len(backend.requests), {line["status"] for line in results()}) == (requests, {status})


@pytest.mark.parametrize(("output", "full"), [("out.csv", "Cannot write out.csv"), ("out.jsonl", "checkpoint")])
def test_a_full_disk_names_the_file_and_the_batch_resumes(cli, backend, output, full):
    """A limit on the size of files fills one or the other: only the table repeats the long input column."""
    Path("in.csv").write_text("prompt,notes\n" + f"a,{'n' * 100_000}\n" * 8)
    backend.script(then="ok" if output == "out.csv" else "y" * 100_000)
    arguments = ("batch", "in.csv", "-o", output)
    ran = fabrica(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)))
    assert (ran.returncode, "Errno" in ran.stderr, "Traceback" in ran.stderr) == (1, False, False)
    assert re.search(f"{full}.*run the same command to resume", ran.stderr)
    report = json.loads(cli(*arguments, "--json").stdout)
    assert (report["succeeded"], report["reused"] > 0) == (8, True)


@pytest.mark.parametrize("output", ["out.jsonl", "out.xlsx"])
def test_a_kill_while_the_output_is_written_leaves_no_temporary_file(cli, backend, output):
    backend.script(then="ok")
    arguments = ["batch", write_prompts("in.jsonl", 2), "-o", output]
    dying = (
        "import os; from fabrica.batch.tables.results import Results as R; from fabrica.cli.main import main;"
        "passes = iter([R.__iter__] * 2 * ('xlsx' in os.sys.argv[-1]) + [lambda _: os.kill(os.getpid(), 9)]);"
        "R.__iter__ = lambda self: next(passes)(self); main()"
    )
    assert subprocess.run([sys.executable, "-c", dying, *arguments], check=False).returncode == -9
    if sys.platform == "linux":
        wait_until(lambda: not list(Path().glob(".*")))
    Path(f".{output}.parts").mkdir()  # as after a power cut
    Path(f".{output}.tmp").touch()  # as on a system without nameless files
    assert json.loads(cli(*arguments, "--json").stdout)["reused"] == 2
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", output, f"{output}.checkpoint"]


def test_faults_and_three_kills(backend, cli):
    survive_three_kills(backend, 400, 32, cli)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_a_whole_output(backend, number, status):
    backend.script("one", "two", then=Fault.silence())
    write_prompts("in.jsonl", 4)
    with start(*BATCH, "-j", "1") as process:
        wait_until(lambda: len(backend.requests) == 3)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == status
    assert [line["status"] for line in results()] == ["success", "success", "pending", "pending"]


def test_an_exhausted_quota_stops_the_batch_once(cli, backend):
    write_prompts("in.jsonl", 100)
    backend.script(*[lambda request: f"answer to {prompt_of(request)}"] * 10, then=Fault.usage_limit())
    ran = cli(*BATCH, "-j", "4")
    assert (ran.exit_code, ran.stderr.count("usage limit")) == (1, 1)
    assert "10 succeeded, 90 pending" in ran.stderr
    assert len(backend.requests) <= 14
    echo = Echo(backend)
    assert (cli(*BATCH).exit_code, echo.answers) == (0, 90)
    assert_one_right_result_per_id(100)


def test_a_reserve_stops_or_pauses_the_batch_once(cli, backend):
    write_prompts("in.jsonl", 30)
    backend.script(then=Reply("ok", used_percent=95))
    ran = cli(*BATCH, "-j", "4", "--quota-reserve", "10", "--json")
    report = json.loads(ran.stdout)
    assert (report["status"], report["failed"]) == ("quota_reserve", 0)
    assert report["succeeded"] == len(backend.requests) <= 4
    backend.script(then="ok")
    backend.account.resets_at = time.time() + 1.5
    ran = cli(*BATCH, "--quota-reserve", "10", "--wait-for-quota")
    assert (ran.exit_code, ran.stderr.count("paused"), len(backend.requests)) == (0, 1, 30)


def test_no_login_stops_the_batch_and_fails_no_row(cli):
    write_prompts("in.jsonl", 50)
    ran = cli(*BATCH)
    assert (ran.exit_code, ran.stderr.count("codex login")) == (1, 1)
    assert {line["status"] for line in results()} == {"pending"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*BATCH, "--tools", "shell"), "--approve shell"),
        ((*BATCH, "--detach"), "--detach needs --temporal"),
        ((*BATCH, "--namespace", "x"), "--namespace needs --temporal"),
        ((*BATCH, "--temporal", "http://localhost"), "HOST:PORT"),
        ((*BATCH, "--temporal", "localhost:1", "--mcp-config", "x"), "--mcp-config does not travel"),
        ((*BATCH, "--fabric-agent", "a", "--instructions", "x"), "--instructions does not go with"),
        ((*BATCH, "-j", "0"), "--concurrency"),
        ((*BATCH, "--restart", "--keep-finished"), "does not go with --restart"),
        ((*BATCH, "--fabric-agent", "a", "--load-skills-on-demand"), "does not go with --fabric-agent"),
        (("worker", "--temporal", "localhost:1", "--allow-tool", "x"), "needs --fabric-agent"),
        (BATCH[:2], "Missing option '--output'"),
        ((*BATCH, "--temporal", "localhost:1", "--tools", "shell", "--allow-network"), "does not travel"),
        ((*BATCH, "--fabric-agent", "a", "--attach", "scan"), "does not go with --fabric-agent"),
        (("worker",), "--temporal ADDRESS"),
        (("worker", "--temporal", "localhost:1", "--instructions", "x"), "comes with each batch"),
    ],
)
def test_bad_usage(cli, arguments, message):
    ran = cli(*arguments)
    assert (ran.exit_code, message in ran.stderr) == (2, True)


def test_cancelling_the_wrong_output_is_no_success(cli):
    write_prompts("in.jsonl", 1)
    ran = cli(*BATCH, "--cancel")
    assert (ran.exit_code, "no batch to cancel" in ran.stderr) == (1, True)
    assert not list(Path().glob("out*"))


def test_a_worker_without_a_login_does_not_start():
    with pytest.raises(FabricaError, match="codex login"):
        BatchJob(AgentSpec(), load_settings()).check()


def test_a_job_holds_no_path_command_or_credential():
    spec = AgentSpec("Hi.", tools=("shell",), approve=("shell",), workspace="/w", mcp_config="/m.json", timeout=5)
    settings = Settings("responses", "m", base_url="http://127.0.0.1:1", api_key="canary", codex_auth_file="/a")
    payload = BatchJob(spec, settings).payload()
    assert payload == {"instructions": "Hi.", "tools": ("shell",), "timeout": 5, "model": "m"}


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"tools": ["read", "shell"]}, "--tools shell"),
        ({"workspace": "/"}, "does not know `workspace`"),
        ({"mcp_config": "/m.json"}, "does not know `mcp_config`"),
        ({"fabric_agent": "crew"}, "--fabric-agent crew"),
        ({"model": "some/download"}, "only the worker chooses"),
    ],
)
def test_a_worker_refuses_what_it_was_not_started_with(job, message):
    with pytest.raises(FabricaError, match=message):
        BatchJob(AgentSpec(tools=("read",)), Settings("local")).admit(job)


async def test_a_worker_gives_only_the_tools_asked_for_and_keeps_its_reserve(backend):
    worker = BatchJob(AgentSpec(tools=("read",), quota_reserve=50), load_settings())
    backend.script("a", Reply("b", used_percent=60))
    await worker.admit({})("hi")
    await worker.admit({"tools": ["read"]})("hi")
    assert [bool(request.json.get("tools")) for request in backend.requests] == [False, True]
    assert (await worker.admit({"quota_reserve": 1})("hi")).status == "quota_reserve"


def test_the_figures_of_the_progress_bar():
    def report(seconds, done, concurrency):
        quota = Quota((QuotaWindow(3, 10080), QuotaWindow(41.2, 300)))
        usage = Usage(1000, 234)
        return BatchReport(
            "running", None, 10_000, done - 2, 2, 10_000 - done, 500, seconds, usage, {}, quota, concurrency, None
        )

    figures = _Figures()
    figures.describe(report(0, 500, 8))
    assert figures.describe(report(50, 600, 4)) == (
        "600/10,000, 2.0 rows/s, 1 h 18 min left",
        "2 failed, 1,234 tokens, 5-hour quota 41% used, slowed to 4 at once",
    )
