import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from fabrica.bootstrap import (
    SelectedSkillScript,
    SkillScriptExecutionCommand,
    SkillScriptExecutionOptions,
    SkillScriptPolicyEvaluationCommand,
    SkillScriptPolicyEvaluationOptions,
    SkillScriptSandboxPolicy,
    create_skill_script_executor,
    create_skill_script_policy_evaluator,
)
from fabrica.core.errors import InputError
from fabrica.skills import snapshot
from fabrica.system.sandbox.bubblewrap import sandbox_problem
from tests.support import FABRICA, missing, wait_until
from tests.support.skills import ROOT, approved, make_skill

RUN = SelectedSkillScript("demo", "run.sh")


@pytest.fixture
def no_process(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", lambda *command, **_: pytest.fail(f"started {command}"))


@pytest.fixture(params=["bubblewrap", "process"])
def isolation(request, tmp_path, monkeypatch):
    if request.param == "process":
        (tmp_path / "bash").symlink_to(shutil.which("bash"))
        monkeypatch.setenv("PATH", str(tmp_path))
    elif problem := sandbox_problem():
        missing(problem)
    return request.param


def run(cli, script, *flags, tree=False):
    return json.loads(cli(*approved(cli, script, tree=tree), "--json", "--no-sandbox", *flags).stdout)


def evaluate(lookup=None, selection=RUN):
    evaluator = create_skill_script_policy_evaluator(SkillScriptPolicyEvaluationOptions(approval_lookup=lookup))
    return evaluator.evaluate(SkillScriptPolicyEvaluationCommand(selection))


def execute(lookup):
    executor = create_skill_script_executor(SkillScriptExecutionOptions(approval_lookup=lookup))
    return executor.execute(SkillScriptExecutionCommand(RUN))


def test_policy_prints_the_metadata(cli, no_process):
    make_skill(files={"scripts/a.py": "print(1)\n"})
    policy = json.loads(cli("script-policy", "--skill-id", "demo", "--script-id", "./scripts/a.py", "--json").stdout)
    facts = [policy[key] for key in ("script_id", "script_type", "suffix", "byte_size", "content_digest", "approved")]
    assert facts == ["scripts/a.py", "python", ".py", 9, "sha256:" + hashlib.sha256(b"print(1)\n").hexdigest(), False]
    assert os.getcwd() not in str(policy)


def test_the_tree_digest_is_stable(no_process):
    folder = make_skill(files={"run.sh": "echo hi", "data/a": "A"})
    (folder / "link").symlink_to(folder / "data/a")
    assert evaluate().metadata.tree_digest == "sha256:b23f2a0e11f9386e1acfbf480cf0aaa3acb9e8c78487f5c314ae99cd8e7adee1"


def test_the_printed_command_works_in_a_shell_whatever_the_names(cli):
    name, script = "-my $(skill)", "it's `東京`;.sh"
    make_skill(name, {script: "echo ran"}, root="my root")
    printed = cli("script-policy", "--skill-id", name, "--script-id", script, "--skill-root", "my root").stdout
    line = printed.splitlines()[-1].replace("fabrica", " ".join(FABRICA), 1)
    assert subprocess.run(["sh", "-c", line], capture_output=True, text=True, check=True).stdout == "ran\n"


@pytest.mark.parametrize("flag", ["script-type", "suffix", "byte-size", "content-digest", "tree-digest"])
def test_each_approval_flag_must_match(cli, flag, no_process):
    make_skill(files={"run.sh": "echo hi"})
    command = approved(cli, "run.sh", tree=True)
    at = command.index(f"--approve-{flag}")
    for wrong in ("1", "0" if flag == "byte-size" else ""):
        denied = cli(*command[: at + 1], wrong, *command[at + 2 :])
        assert (denied.exit_code, "policy_denied (isolation: none)" in denied.stderr) == (1, True)
    if flag != "tree-digest":
        assert "policy_denied" in cli(*command[:at], *command[at + 2 :]).stderr


def test_the_default_and_every_odd_lookup_deny(no_process):
    make_skill(files={"run.sh": "echo hi"})
    others = [lambda now: replace(now, skill_id="other"), lambda now: replace(now, script_id="other.sh")]
    for lookup in [None, lambda _: None, lambda _: True, lambda _: 1 / 0, *others]:
        assert evaluate(lookup).status == execute(lookup).status == "policy_denied"
    assert evaluate(lambda now: now).approved


CHANGES = {
    "the script": lambda folder: (folder / "run.sh").write_text("echo no"),
    "no script": lambda folder: (folder / "run.sh").unlink(),
    "a sibling": lambda folder: (folder / "data/a").write_text("B"),
    "SKILL.md": lambda folder: (folder / "SKILL.md").write_text("new"),
    "a hidden file": lambda folder: (folder / ".new").touch(),
    "a folder": lambda folder: (folder / "new").mkdir(),
    "a deletion": lambda folder: (folder / "data/a").unlink(),
    "a rename": lambda folder: (folder / "data/a").rename(folder / "data/b"),
    "a mode": lambda folder: (folder / "data/a").chmod(0o755),
    "a link": lambda folder: (folder / "link").symlink_to("data"),
    "a link out": lambda folder: (folder / "link").symlink_to(".."),
    "a pipe": lambda folder: os.mkfifo(folder / "pipe"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("when", ["before", "after the check"])
def test_any_change_under_a_tree_approval_denies(change, when, no_process):
    folder = make_skill(files={"run.sh": "echo hi", "data/a": "A"})
    approval = evaluate().metadata

    def lookup(_):
        if when != "before":
            CHANGES[change](folder)
        return approval

    if when == "before":
        CHANGES[change](folder)
    assert execute(lookup).status == "policy_denied"


def test_a_script_changed_after_the_check_runs_as_approved():
    folder = make_skill(files={"run.sh": "echo hi"})
    assert execute(lambda now: CHANGES["the script"](folder) and replace(now, tree_digest=None)).stdout == "hi\n"


def test_racing_with_a_writer_runs_only_approved_bytes():
    folder = make_skill(files={"run.sh": "echo ok; . ./lib.sh", "lib.sh": "echo ok"})
    approval, done = evaluate().metadata, threading.Event()

    def flip():
        while not done.is_set():
            for path in (folder / "run.sh", folder / "lib.sh"):
                for word, pause in ((b"no", 0.0005), (b"ok", 0.002)):
                    with path.open("r+b") as file:
                        file.write(b"echo " + word)
                    done.wait(pause)

    writer = threading.Thread(target=flip)
    writer.start()
    outcomes = []

    def run_until_both_are_seen():
        result = execute(lambda _: approval)
        outcomes.append((result.status, result.stdout))
        return len(outcomes) >= 40 and len(set(outcomes)) >= 2

    try:
        wait_until(run_until_both_are_seen, 100)
    finally:
        done.set()
        writer.join()
    assert set(outcomes) == {("success", "ok\nok\n"), ("policy_denied", "")}


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("/bin/a.sh", "invalid_path"),
        ("../other/run.sh", "invalid_path"),
        ("out.sh", "invalid_path"),
        ("folder.py", "invalid_path"),
        ("gone.py", "file_not_found"),
        ("run.rb", "unsupported_script_type"),
        ("big.py", "skill_too_large"),
    ],
)
def test_what_cannot_be_inspected(script, status):
    folder = make_skill(files={"run.rb": "", "folder.py/a": "", "big.py": ""})
    os.truncate(folder / "big.py", 10 * 2**20 + 1)
    (folder / "out.sh").symlink_to(make_skill("other", {"run.sh": ""}) / "run.sh")
    result = evaluate(lambda now: now, SelectedSkillScript("demo", script))
    assert (result.status, result.metadata, os.getcwd() in result.error) == (status, None, False)


def test_two_skills_with_one_name_are_ambiguous(home, no_process):
    make_skill(files={"run.sh": ""})
    make_skill(root=home / ROOT)
    assert evaluate().status == "ambiguous_skill"
    assert execute(lambda now: now).status == "policy_denied"


def test_a_folder_over_the_limit_still_lets_the_script_run_alone(cli):
    os.truncate(make_skill(files={"run.sh": "echo hi", "huge": ""}) / "huge", snapshot.MAX_TREE_BYTES + 1)
    assert (evaluate().metadata.tree_digest, "over the limit" in evaluate().tree_error) == (None, True)
    assert run(cli, "run.sh")["stdout"] == "hi\n"


def test_a_folder_that_holds_the_codex_home_is_never_copied(monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(make_skill(files={"run.sh": "", "codex/auth.json": "{}"}) / "codex"))
    assert (evaluate().metadata.tree_digest, "Codex login" in evaluate().tree_error) == (None, True)


def test_siblings_and_data_resolve_against_the_skill_under_a_tree_approval(cli, isolation):
    script = "import sibling\nfrom lib.deep import B\nprint(sibling.A, B, open('references/x.md').read())"
    files = {"scripts/sibling.py": "A = 1", "lib/deep.py": "B = 2", "references/x.md": "the skill's"}
    folder = make_skill(files={"scripts/run.py": script, **files})
    Path("references").mkdir()
    Path("references/x.md").write_text("the project's")
    assert "No module named 'sibling'" in run(cli, "scripts/run.py")["stderr"]
    result = run(cli, "scripts/run.py", tree=True)
    assert (result["stdout"], result["isolation"]) == ("1 2 the skill's\n", isolation)
    assert not list(folder.rglob("__pycache__"))


def test_compiled_files_are_never_copied(cli):
    make_skill(files={"run.sh": "echo *", "__pycache__/a.pyc": ""})
    assert run(cli, "run.sh", tree=True)["stdout"] == "SKILL.md run.sh\n"


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#!/usr/bin/env bash", ""])
def test_bash_scripts_get_bash_and_their_arguments_as_typed(cli, first_line):
    make_skill(files={"run.sh": f'{first_line}\nwords=("$@"); printf "%s|" "${{words[@]}}"'})
    assert run(cli, "run.sh", "--", "--json", "a b", "$(id)", "", "東京")["stdout"] == "--json|a b|$(id)||東京|"


def test_the_first_lines_shell_and_options(cli):
    make_skill(files={"strict.sh": "#!/bin/sh -e\nfalse\necho on", "zsh.sh": "#!/bin/zsh\necho hi"})
    assert run(cli, "strict.sh")["status"] == "non_zero_exit"
    assert run(cli, "zsh.sh")["status"] == "unsupported_interpreter"
    assert run(cli, "zsh.sh", "--interpreter", "bash")["stdout"] == "hi\n"
    assert run(cli, "zsh.sh", "--interpreter", "no-such-shell")["status"] == "unsupported_interpreter"


def test_a_chosen_interpreter_in_the_home_brings_its_packages(cli, home):
    venv.create(home / "env", symlinks=True)
    (next(home.glob("env/lib/*/site-packages")) / "third_party.py").write_text("print('imported')")
    make_skill(files={"run.py": "import third_party"})
    assert run(cli, "run.py", "--interpreter", home / "env/bin/python")["stdout"] == "imported\n"


def test_a_version_managers_shim_is_asked_for_its_python(cli, home):
    shim = home / ".pyenv/shims/python"
    shim.parent.mkdir(parents=True)
    (home / "version").write_text(sys.executable)
    shim.write_text('#!/bin/sh\nexec "$(cat ~/version)" "$@"')
    shim.chmod(0o755)
    make_skill(files={"run.py": "import sys; print(sys.executable)"})
    assert run(cli, "run.py", "--interpreter", shim)["stdout"] == f"{sys.executable}\n"


def test_files_are_kept_only_in_a_chosen_working_directory(cli, isolation):
    folder = make_skill(files={"run.sh": "echo made > out.txt; pwd"})
    command = approved(cli, "run.sh")
    temporary = cli(*command, "--no-sandbox")
    assert "wrote 'out.txt' to its temporary folder" in temporary.stderr
    assert not os.path.exists(temporary.stdout.strip()) and not (folder / "out.txt").exists()
    assert "temporary" not in cli(*command, "--no-sandbox", "--cwd", ".").stderr
    assert Path("out.txt").read_text() == "made\n"


def test_the_environment_holds_only_what_is_granted(cli, isolation, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    monkeypatch.setenv("TWO", "2")
    make_skill(files={"run.py": "import os; print(*sorted(f'{k}={v}' for k, v in os.environ.items()))"})
    seen = run(cli, "run.py", "--allow-env", "ONE", "--allow-env", "SET=a=b", tree=True)["stdout"].split()
    assert [each for each in seen if not each.startswith(("PWD=", "LC_CTYPE=", "__CF"))] == ["ONE=1", "SET=a=b"]
    assert cli(*approved(cli, "run.py"), "--allow-env", "FABRICA_API_KEY").exit_code == 2


def test_failures_timeouts_and_long_output(cli, isolation):
    files = {"fail.sh": "echo why >&2; exit 7", "killed.sh": "kill -9 $$", "loud.sh": "printf '%0999d'"}
    make_skill(files={**files, "slow.sh": "while :; do /bin/sleep 1; done"})
    failed = run(cli, "fail.sh")
    assert (failed["status"], failed["exit_code"], failed["stderr"]) == ("non_zero_exit", 7, "why\n")
    assert run(cli, "killed.sh")["exit_code"] == 137
    slow = run(cli, "slow.sh", "--timeout", "0.2")
    assert (slow["status"], slow["exit_code"], slow["isolation"]) == ("timeout", None, isolation)
    loud = run(cli, "loud.sh", "--max-output", "10")
    assert (loud["status"], loud["stdout"], loud["stdout_truncated"]) == ("success", "0" * 10, True)


def test_where_no_sandbox_works_a_script_runs_only_if_asked(cli, isolation):
    make_skill(files={"run.sh": r"printf 'a\033[2Jb'"})
    command = approved(cli, "run.sh")
    result = cli(*command, "--no-sandbox")
    assert (result.stdout, f"isolation: {isolation}" in result.stderr) == ("ab\n", True)
    if isolation == "bubblewrap":
        return
    for flags in ([], ["--require-sandbox"]):
        refused = cli(*command, *flags)
        assert (refused.exit_code, refused.stdout) == (1, "")
        assert "apt install bubblewrap" in refused.stderr and "--no-sandbox" in refused.stderr
    executor = create_skill_script_executor(SkillScriptExecutionOptions(approval_lookup=lambda current: current))
    result = executor.execute(SkillScriptExecutionCommand(RUN))
    assert (result.status, result.isolation, result.stdout) == ("sandbox_unavailable", "none", "")


@pytest.mark.parametrize("policy", [{"allow_read": "/data"}, {"timeout_seconds": float("nan")}, {"allow_env": ["A,B"]}])
def test_a_mistaken_policy_is_refused(policy):
    with pytest.raises(InputError):
        SkillScriptSandboxPolicy(**policy)
