import json
import os
import shutil
import threading

import pytest

from fabrica.commit import CommitError, CommitOptions, CommitWorkflow
from fabrica.testing import Fault, Reply, ScriptedModel
from tests.support import code_blocks, run_examples
from tests.support.git import MESSAGE, draft, lines, prompts


def test_a_small_change_takes_one_call(repo, cli, backend):
    repo.commit({"a": "a\n"}, "docs: an earlier subject").stage()
    result = cli("--print-usage", "commit-message")
    assert result.stdout == f"Summary:\nAdds a greeting.\n\nRationale:\nIt is new.\n\nCommit message:\n{MESSAGE}\n"
    assert "1 request" in result.stderr
    (request,) = backend.requests
    fields = list(request.json["text"]["format"]["schema"]["properties"])
    assert (fields[0], fields[-1], request.json["reasoning"]["effort"]) == ("evidence", "message", "low")
    assert b"an earlier subject" not in request.body and not request.json.get("tools")


def test_flags_reach_the_request_and_a_dry_run_shows_it(repo, cli, backend):
    repo.commit({"a": "a\n"}, "docs: an earlier subject").stage().git("switch", "-qc", "APP-42-greeting")
    flags = ["--hint", "users asked", "--match-history", "--model", "other", "--reasoning-effort", "high"]
    (planned,) = json.loads(cli("commit-message", *flags, "--dry-run", "--json").stdout)["requests"]
    assert planned["prompt"] in cli("commit", *flags, "--dry-run").stdout and not backend.requests
    cli("commit-message", *flags)
    request = backend.requests[0].json
    assert planned == {"instructions": backend.requests[0].instructions, "prompt": prompts(backend)[0]}
    assert all(text in planned["prompt"] for text in ("users asked", "APP-42-greeting", "docs: an earlier subject"))
    assert (request["model"], request["reasoning"]["effort"]) == ("other", "high")


@pytest.mark.parametrize(
    ("folder", "flags"),
    [(".agents/skills/conventional-commits", []), ("own/plain", ["--skill", "plain", "--skill-root", "own"])],
)
def test_a_users_skill_decides_the_format(repo, cli, backend, folder, flags):
    repo.stage().write({f"{folder}/SKILL.md": "\ufeff# Ours\r\nUse emoji.\r\n"})
    backend.script(draft("✨ Greet\nat once"))
    assert cli("commit-message", "--message-only", *flags).stdout == "✨ Greet\nat once\n"
    assert backend.requests[0].instructions.endswith("this skill:\n\n# Ours\nUse emoji.")


def test_a_fence_is_dropped_without_a_second_call(repo, cli, backend):
    repo.stage()
    backend.script(draft(f"```\n{MESSAGE}\n```"))
    assert (cli("commit-message", "--message-only").stdout, len(backend.requests)) == (MESSAGE + "\n", 1)


@pytest.mark.parametrize(
    ("bad", "problem"), [(draft("feat: a\n\nfix: b"), "one subject for the whole change"), ("Sure!", "not JSON")]
)
def test_a_bad_answer_is_repaired_once(repo, cli, backend, bad, problem):
    repo.stage()
    backend.script(bad, draft(), bad, bad)
    assert cli("commit-message", "--message-only").stdout == MESSAGE + "\n"
    assert problem in backend.requests[1].body.decode()
    result = cli("--print-usage", "commit-message", "--json")
    assert (result.exit_code, json.loads(result.stdout)["status"], len(backend.requests)) == (1, "invalid_output", 4)
    assert problem in result.stderr and "2 requests" in result.stderr


def test_a_large_change_is_read_in_parts_at_once_and_written_from_evidence(repo, cli, backend):
    repo.stage({f"src/{number:03}.py": lines(100) for number in range(500)})
    together = threading.Barrier(10, timeout=30)
    backend.script(*[lambda _: draft(change=f"finding {together.wait()}")] * 10, draft("feat: a\nb"))
    result = cli("commit-message", "--json")
    *parts, synthesis, _repair = prompts(backend)
    assert len(parts) == 10 and max(map(len, parts)) < 100_200
    assert "".join(parts).count("+line number 50 ") == 500
    assert all(f"finding {number}" in synthesis for number in range(10)) and "line number" not in synthesis
    assert len(json.loads(result.stdout)["clipped"]) == 500 and "Clipped: src/000.py" in result.stderr


@pytest.mark.parametrize("cap", [1, 2, 4])
def test_repairs_count_towards_the_cap(repo, cap):
    repo.stage({f"{number}.py": lines(200) for number in range(9)})
    model = ScriptedModel(then="never JSON", context_window=4096)
    with pytest.raises(CommitError, match="cannot be used"):
        CommitWorkflow(CommitOptions(max_calls=cap), model=model).propose_sync()
    assert 1 <= len(model.requests) <= cap
    assert all(len(each.instructions + each.items[0].text) < 4096 * 2 for each in model.requests)


def test_a_context_that_overflows_gets_smaller_parts(repo, cli, backend):
    repo.stage({f"{number}.py": lines(1000) for number in range(3)})
    backend.context_window = 15_000
    result = cli("commit-message", "--message-only")
    assert (result.stdout, len(backend.requests)) == (MESSAGE + "\n", 5) and "half as much" in result.stderr


def test_a_model_that_does_not_reason_is_asked_without_the_default_effort(repo):
    repo.stage()
    refusal = Fault.http(400, {"error": {"message": "Unsupported parameter: reasoning_effort"}})
    model = ScriptedModel(refusal, draft(), refusal)
    assert CommitWorkflow(model=model).propose_sync().message == MESSAGE
    with pytest.raises(CommitError, match="Unsupported parameter"):
        CommitWorkflow(CommitOptions(reasoning_effort="low"), model=model).propose_sync()
    assert [each.effort for each in model.requests] == ["low", None, "low"]


def test_one_failed_part_ends_the_others(repo):
    repo.stage({"a": "a\n", "b": "b\n"})
    model = ScriptedModel(Reply("late", delay=600), Fault.usage_limit())
    with pytest.raises(CommitError, match="The analysis of b failed") as caught:
        CommitWorkflow(CommitOptions(strategy="per-file"), model=model).propose_sync()
    assert caught.value.code == "quota_exhausted"


def test_per_file(repo, cli, backend):
    def status(*flags):
        backend.requests.clear()
        return json.loads(cli("commit-message", "--strategy", "per-file", "--json", *flags).stdout)["status"]

    repo.stage({f"{number}.py": f"only in {number}\n" for number in range(25)})
    assert status() == "success"
    assert [prompt.count("only in") for prompt in prompts(backend)] == [1] * 25 + [0]
    repo.stage()
    assert (status(), status("--max-files", 26, "--max-calls", 26), backend.requests) == (*["too_many_files"] * 2, [])
    backend.script(draft(change="x" * 50_000))
    assert (status("--max-files", 26), len(backend.requests)) == ("evidence_too_large", 26)


def test_git_processes_do_not_grow_with_the_files(repo, cli):
    counts = []
    for files in (1, 200):
        repo.stage({f"{number}.py": f"{number}\n" for number in range(files)})
        counts.append(f"\n{cli('--verbose-diagnostics', 'commit-message').stderr}".count("\ngit "))
    assert counts == [6, 6]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("no_staged_changes", "Nothing is staged"),
        ("not_a_repository", "not a git repository"),
        ("git_unavailable", "Install git"),
        ("git_timeout", "timed out after 0.1 s"),
        ("git_failed", "`git diff-index` failed"),
        ("quota_exhausted", "Writing the message failed"),
        ("skill_not_found", "No skill root holds nope"),
    ],
)
def test_each_failure_has_its_own_message_and_shows_no_diff(repo, cli, backend, monkeypatch, code, words):
    repo.stage({"a": "private line\n"})
    flags = []
    match code:
        case "no_staged_changes":
            os.unlink(".git/index")
        case "not_a_repository":
            shutil.rmtree(".git")
        case "git_unavailable":
            monkeypatch.setenv("PATH", str(repo.path))
        case "git_timeout":
            monkeypatch.setenv("PATH", f"{os.path.dirname(repo.script('bin/git', 'sleep 60'))}:{os.environ['PATH']}")
            flags = ["--git-timeout", "0.1"]
        case "git_failed":
            repo.write({".git/index": "damaged"})
        case "quota_exhausted":
            backend.script(Fault.usage_limit())
        case "skill_not_found":
            flags = ["--skill", "nope"]
    result = cli("--verbose-diagnostics", "commit-message", "--json", *flags)
    assert (result.exit_code, json.loads(result.stdout)["status"]) == (1, code)
    assert words in result.stderr and "private line" not in result.output
    assert len(backend.requests) == (code == "quota_exhausted")


def test_the_manuals_example(repo, backend):
    repo.stage().write({".commitlintrc.json": code_blocks("docs/guides/commits.md", "json")[0]})
    run_examples("docs/guides/commits.md")
    assert repo.last_message().startswith(MESSAGE) and "one of: api, web" in backend.requests[0].instructions


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("Modified: README.md", "feat: modified: README.md"),
        ("FIX: API greets.\nAlso more", "feat: API greets"),
        ("greet " * 20, "feat:" + " greet" * 11),
        (MESSAGE, MESSAGE),
    ],
)
def test_a_very_small_model_gets_its_answer_cut_to_a_subject(repo, answer, message):
    repo.stage()
    assert CommitWorkflow(model=ScriptedModel(draft(answer), context_window=8192)).propose_sync().message == message
