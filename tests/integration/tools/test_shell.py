import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fabrica import Agent
from fabrica.core.approval import Decision
from fabrica.system.sandbox import bubblewrap as sandbox
from fabrica.system.sandbox.bubblewrap import sandbox_problem
from fabrica.system.settings import Settings
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools import workspace_tools
from fabrica.tools.permissions import Permissions
from tests.support import code_blocks, missing, wait_until
from tests.support.shell import start_timeouts_at
from tests.support.workspace import TOKEN, caller, coder, commit_all, make, progress


@pytest.fixture(autouse=True)
def bubblewrap():
    if problem := sandbox_problem():
        missing(problem)


def without_bubblewrap(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")


def run(command, **options):
    return caller(**options)("run_command", command=command).result_text


def succeeding(*commands, **options):
    script = "\n".join(f"({command}) >/dev/null 2>&1 && echo {at}" for at, command in enumerate(commands))
    *numbers, _ = run(f"{script}\ntrue", **options).split("\n")
    return [commands[int(number)] for number in numbers]


def test_output_in_order_and_the_exit_code():
    assert run("echo one; echo two >&2; printf '\\e[31mé\\e[0m' | tee f") == "one\ntwo\né\n[exit code 0]"
    assert os.listdir() == ["f"]


def test_the_command_line_is_shown_first():
    asked = []
    text = run("touch f #\r\x1b[2K", approved=["write"], ask=lambda *shown: asked.append(shown) or False)
    assert asked == [(f"Run this in {os.getcwd()}?", "touch f #\\r\\x1b[2K")]
    assert "denied" in text and "--approve shell" in run("touch f", approved=["write"])
    assert not os.listdir()


def test_refused_without_a_sandbox(monkeypatch):
    without_bubblewrap(monkeypatch)
    assert "there is none: bubblewrap is not installed" in run("touch f")
    assert not os.listdir()


def test_it_is_confined(tmp_path, home, monkeypatch):
    make({tmp_path / "note": "private", home / "note": "private"})
    os.symlink(tmp_path, "out")
    monkeypatch.setenv("MY_TOKEN", "private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert succeeding(
            "touch here /tmp/scratch",
            *("cat out/note", "touch out/new", f"cat {home}/note", "env | grep private"),
            f"echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}",
        ) == ["touch here /tmp/scratch"]


def test_git_and_settings_are_read_only():
    for folder in (".", "vendor/lib"):
        subprocess.run(["git", "init", "-q", folder], check=True)
    make({"app/.fabrica.toml": ""})
    assert succeeding(
        "git status",
        *("touch .git/hooks/pre-commit", "mv .git old", "touch vendor/lib/.git/x", "mv vendor other"),
        *("echo >.fabrica.toml", "echo >app/.fabrica.toml", "mkdir -p .codex && touch .codex/hooks.json"),
    ) == ["git status"]
    assert sorted(os.listdir()) == [".git", "app", "vendor"]


def test_settings_behind_a_link_stop_the_command():
    make({"shared.toml": ""})
    os.symlink("shared.toml", ".fabrica.toml")
    assert "cannot protect .fabrica.toml" in run("rm .fabrica.toml")


def test_the_secret_filter_holds():
    secrets = (".env", "ignored/server.key", "data/people.csv", ".aws/config")
    make({**dict.fromkeys(secrets, "private"), ".gitignore": "ignored/", "app.py": TOKEN})
    make({".venv/lib/site-packages/certifi/cacert.pem": "public"})
    os.symlink(".env", "innocent")
    assert succeeding(
        "grep -r public .venv",
        *(f"grep private {name}" for name in (*secrets, "innocent")),
        *("mv .env plain", "ln .env plain && grep private plain", "mv ignored node_modules", "echo >.env; grep . .env"),
        exclude=["data/"],
    ) == ["grep -r public .venv"]
    assert Path(".env").read_text() == "private"
    assert run("cat app.py") == "[masked secret]\n[exit code 0]"


def test_long_output_keeps_its_start_and_end():
    text = run("seq 500000")
    assert text.startswith("1\n2\n") and text.endswith("500000\n[exit code 0]")
    assert "the middle of 3,388,895 bytes is left out" in text and len(text) < 31_000


def test_a_timeout_keeps_the_output(monkeypatch):
    start_timeouts_at("up", monkeypatch)
    result = caller()("run_command", command="echo begun; touch up; sleep 60", timeout=0.1)
    assert (result.status, result.result_text) == ("timeout", "Error: The command was stopped after 0.1 s.\nbegun")


def test_the_users_python_works(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")
    assert run("python -c 'import pytest; print(pytest.__version__)'") == f"{pytest.__version__}\n[exit code 0]"


def test_through_the_command_line(cli, backend):
    make({".fabrica.toml": 'exclude = ["*.csv"]', "people.csv": "private"})
    backend.script(Reply.call("run_command", command="cat people.csv"), "done")
    assert cli("run", "--tools", "shell", "--approve", "shell", "go").exit_code == 0
    assert (
        backend.requests[1]
        .tool_outputs[0]
        .startswith("Error: The command failed.\ncat: people.csv: Permission denied\n")
    )


@pytest.mark.parametrize("repository", [".", "inner"])
def test_git_skips_tracked_files_that_are_hidden(repository):
    files = {".npmrc": "private\n", "[data]/people.csv": "private\n", "app.py": "old\n"}
    make({f"{repository}/{name}": text for name, text in files.items()})
    commit_all(repository)
    index = Path(repository, ".git/index").read_bytes()
    make({(hook := Path(repository, ".git/hooks/post-index-change")): "#!/bin/sh\ntouch hook-ran"})
    hook.chmod(0o755)  # if it ran, the status would show it
    command = "echo new >app.py; git status --short; git diff | tail -2; git diff HEAD --name-only; ! git grep private"
    assert run(f"cd {repository}; {command}", exclude=["?data?/"]) == " M app.py\n-old\n+new\napp.py\n[exit code 0]"
    assert Path(repository, ".git/index").read_bytes() == index


@pytest.mark.parametrize("installed", [".local/share/uv/tools", ".local/share/pipx/venvs"])
def test_a_program_that_is_linked_onto_the_path_works(home, monkeypatch, installed):
    make({(program := home / installed / "lint/bin/lint"): "#!/bin/sh\nprintf '50%%\\rdone'"})
    program.chmod(0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/lint").symlink_to(program)
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{os.environ['PATH']}")
    assert run("lint") == "50%\ndone\n[exit code 0]"


def test_the_stand_in_for_git_does_not_cut_a_subfolder_off_its_project(cli, backend, monkeypatch):
    make({".git/HEAD": "", ".fabrica.toml": 'exclude = ["*.csv"]', "app/people.csv": "private"})
    monkeypatch.chdir("app")
    backend.script(Reply.call("read_file", path="people.csv"), "done")
    with ThreadPoolExecutor() as pool:
        pool.submit(run, "touch begun; until [ -e done ]; do sleep 0.05; done")
        try:
            wait_until(Path("begun").exists)
            assert Path(".git").is_dir() and cli("run", "--tools", "read", "go").exit_code == 0
        finally:
            Path("done").touch()
    assert "is withheld" in backend.requests[1].tool_outputs[0]


def test_the_example_in_the_docs():
    make({".env": "A=1", ".git/hooks/keep": ""})
    page = "docs/background/sandbox.md"
    assert f"{run(code_blocks(page, 'bash')[0])}\n" == code_blocks(page, "text")[0]
    assert Path("notes.txt").exists()


def test_a_failed_command_is_a_failed_call():
    result = caller()("run_command", command="seq 20000; echo broken >&2; exit 3")
    assert result.status == "command_failed"
    assert result.result_text.startswith("Error: The command failed.\n1\n")
    assert result.result_text.endswith("20000\nbroken\n[exit code 3]")


async def test_output_arrives_while_the_command_runs():
    command = f"echo one; printf {TOKEN[:9]}; until [ -e seen ]; do sleep 0.02; done; echo {TOKEN[9:]}; printf last"
    model = ScriptedModel(Reply.call("run_command", command=command, timeout=30), "done")
    reports = []
    async for event in Agent(model=model, tools=workspace_tools(".", shell=True, approved=["shell"])).run_stream("go"):
        if event.event_type == "progress":
            reports.append(event.text)
            Path("seen").touch()
    assert (reports[0], "".join(reports)) == ("one\n", "one\n[masked secret]\nlast\n")


def test_a_flood_of_output_is_reported_by_its_last_lines():
    reports = progress(workspace_tools(".", shell=True, approved=["shell"]), "run_command", command="seq 300000")
    assert reports[-1].endswith("299999\n300000\n") and max(map(len, reports)) < 9000
    assert any(report.startswith("[…]\n") for report in reports)


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("for n in $(seq 12); do sleep 30 & done; wait", "command_processes"),
        (
            "for n in 1 2 3; do python3 -c 'import time; x = b\"x\" * 40_000_000; time.sleep(30)' & done; wait",
            "command_memory_mb",
        ),
    ],
)
def test_a_command_past_a_cap_is_stopped(command, setting):
    call = caller(settings=Settings(**{setting: 10 if setting == "command_processes" else 100}))
    result = call("run_command", command=f"echo begun; {command}", timeout=25)
    assert result.status == "command_failed" and "begun" in result.result_text and setting in result.result_text


def test_memory_that_is_only_reserved_does_not_count():
    command = "python3 -c 'import mmap, time; x = mmap.mmap(-1, 2**30); time.sleep(0.5)'"
    assert run(command, settings=Settings(command_memory_mb=100)) == "[exit code 0]"


def test_the_network_is_an_option_or_one_commands_request(monkeypatch):
    asked = []
    call = coder(ask=Permissions(lambda question: asked.append(question.kind) or Decision("always")))
    monkeypatch.setenv("PIP_INDEX_URL", "ours")
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo $PIP_INDEX_URL; echo >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert run(command, allow_network=True) == "ours\n[exit code 0]"
        statuses = [call("run_command", command=command, access=each).status for each in ("network", "sandbox") * 2]
    assert (statuses, asked) == (["success", "command_failed"] * 2, ["network"] * 2)


def test_a_commit_takes_its_own_question_and_runs_outside():
    make({"a": "1", ".env": "SALT=vq83LmzT0p4x"})
    commit_all()
    command = "cat .env; echo; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m second"
    refused = coder()("run_command", command=command, access="unsandboxed")
    assert refused.status == "denied" and "No --approve" in refused.result_text
    result = coder(ask=lambda *_: True)("run_command", command=command, access="unsandboxed")
    assert result.result_text == "SALT=[masked secret]\n[exit code 0]"
    assert subprocess.check_output(["git", "rev-list", "--count", "HEAD"]) == b"2\n"


def test_a_released_callback_is_never_asked_to_lift_the_sandbox():
    result = caller(ask=lambda *_: True)("run_command", command="true", access="unsandboxed")
    assert result.status == "invalid_arguments"


def test_with_no_sandbox_the_coding_agent_asks_for_every_command(monkeypatch, caplog):
    without_bubblewrap(monkeypatch)
    asked = []
    call = coder(ask=Permissions(lambda question: asked.append(question) or Decision("always")))
    assert [call("run_command", command="echo hi").result_text for _ in range(2)] == ["hi\n[exit code 0]"] * 2
    assert [(each.kind, each.always) for each in asked] == [("unsandboxed", None)] * 2
    assert caplog.text.count("apt install bubblewrap") == 1 and "--no-sandbox" in caplog.text
    assert coder()("run_command", command="echo hi").status == "denied"


def test_an_added_folder_is_guarded_like_the_workspace(tmp_path):
    make({tmp_path / ".env": "private", tmp_path / ".fabrica.toml": 'exclude = ["*.csv"]', tmp_path / "a.csv": "x"})
    commands = [f"touch {tmp_path}/new", *(f"cat {tmp_path}/{name}" for name in (".env", "a.csv"))]
    assert succeeding(*commands, f"mkdir {tmp_path}/.git/hooks", add_dirs=[tmp_path]) == commands[:1]


@pytest.mark.parametrize("workspace", ["main/app", "linked", "linked/app"])
def test_git_works_in_a_worktree_and_in_a_subfolder(workspace):
    make({"main/.gitignore": "*.log", "main/top": "", "main/app/a": "old\n", "main/app/.env": "A=1"})
    commit_all("main")
    subprocess.run(["git", "worktree", "add", "-q", "../linked"], cwd="main", check=True)
    make({"main/untracked": "private"})
    command = (
        "cd app 2>/dev/null; echo new >a; touch x.log; git status --short; git log --format=%s; git diff | tail -1"
    )
    assert run(command, root=workspace) == " M a\nchange\n+new\n[exit code 0]"
    assert not succeeding("git commit --allow-empty -m x", f"cat {os.getcwd()}/main/untracked", root=workspace)


def test_a_git_file_cannot_open_another_repository(home):
    make({"other/a": "private", "unpacked/.git": "gitdir: ../other/.git\n", home / "project/a": ""})
    commit_all("other")
    commit_all(home)
    assert not succeeding("git log", root="unpacked") and not succeeding("git log", root=home / "project")


def test_the_values_of_withheld_files_are_masked_in_history():
    make(
        {
            ".env": "SESSION_SALT=vq83LmzT0p4x\nPIN='open sesame'\nHOST=localhost\nZONE=us-east-1",
            "gone.env": "OLD=zk41Qp77Rtb2",
        }
    )
    make(
        {"secrets.prod.yaml": "db:\n  word: hunter\n", ".vault-token": "s.9fK2mQ81xLp0", "site.ini": "id=Zx81kQ0pL3mN"}
    )
    commit_all()
    os.remove("gone.env")
    make({".env": "SESSION_SALT=nw55Yt0Lk2aa\n", "copy.txt": "see nw55Yt0Lk2aa at localhost us-east-1"})
    commit_all()
    output = run("git show HEAD~:.env; git log -p; cat copy.txt", exclude=["site.ini"])
    assert output.startswith("SESSION_SALT=[masked secret]\nPIN='[masked secret]'\n")
    assert output.endswith("see [masked secret] at localhost us-east-1\n[exit code 0]")
    assert not [each for each in ("vq83", "sesame", "zk41", "hunter", "9fK2", "Zx81", "nw55") if each in output]


@pytest.mark.parametrize(("count", "has_mounter"), [(3200, True), (60, False)])
def test_many_withheld_files(monkeypatch, count, has_mounter):
    if not has_mounter:
        monkeypatch.setattr(sandbox, "_can_mount_later", lambda: False)
    make({"data/x": "private", "plain": "", **{f"hosts/{n % 20}/{n}.pem": "private" for n in range(count)}})
    assert succeeding(
        *("touch hosts/1/new", "grep -rs private .", "cat hosts/7/7.pem", "echo >hosts/7/7.pem", "rm hosts/7/7.pem"),
        *("mv hosts/7 node_modules", "mv hosts other", "touch data/y", "umount hosts/7/7.pem", "echo >&9"),
        *("grep 'CapEff.*[1-9]' /proc/self/status", "{ yes 2>&3 | true; } 3>&1 | grep Broken"),
        *("cat /proc$PWD/hosts/7/7.pem", "test ! -e /proc/self/status"),  # the mounter borrows /proc
        exclude=["data/"],
    ) == ["touch hosts/1/new"]
