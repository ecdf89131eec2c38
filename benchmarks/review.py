"""`fabrica review` on a real repository's last commits: calls, bytes, and whether each line number is right.

The model is a loopback backend. It reads nothing, and reports one added line under a wrong number, which must be moved
back, and one invented line, which must be dropped. The Codex CLI's first request for the same commits stands beside.
Run: scripts/isolated .venv/bin/python benchmarks/review.py REPOSITORY [COMMITS]
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import mean, median, quantiles

sys.path.insert(0, str(Path(__file__).parents[1]))

from fabrica import Usage
from fabrica.commit import CommitOptions, CommitWorkflow
from fabrica.review import ReviewOptions, review_sync
from fabrica.testing import LoopbackBackend
from tests.support import program, require_loopback_only
from tests.support.git import draft
from tests.support.reviews import answer, claim, shown_lines, wrong_lines

CODEX_COMMITS = 5
CODEX_CONFIG = """\
model = "{model}"
model_provider = "loopback"
chatgpt_base_url = "{url}"
check_for_update_on_startup = false
analytics.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.loopback = {{ name = "loopback", base_url = "{url}", wire_api = "responses" }}
"""


def git(*arguments: str) -> bytes:
    return subprocess.check_output(["git", *arguments])


def prompt_of(request) -> str:
    return request.items[0]["content"][0]["text"]


def planted(prompt: str) -> list[tuple[str, int, str]]:
    """The longest ordinary line of a request, if it has one."""
    lines = [line for line in shown_lines(prompt) if line[2].strip() and line[2].isprintable() and len(line[2]) < 400]
    return sorted(lines, key=lambda line: len(line[2]))[-1:]


def reviewer(request):
    claims = [claim(path=path, quote=text, line=number + 7) for path, number, text in planted(prompt_of(request))]
    return answer(*claims, claim(quote="this line was never written"))


def review_commit(backend: LoopbackBackend, commit: str, counts: Counter[str]) -> list:
    """The requests of one review, after its line numbers and findings have been checked."""

    def read(path: str) -> bytes:
        data = git("cat-file", "blob", f"{commit}:{path}")
        counts["files with CRLF"] += b"\r\n" in data
        return data

    backend.requests.clear()
    result = review_sync(ReviewOptions(commit=commit))
    assert result.status == "success" and result.dropped == len(backend.requests), (commit, result)
    for prompt in map(prompt_of, backend.requests):
        wrong = list(wrong_lines(prompt, read))
        assert not wrong, (commit, wrong[:3])
        for path, _, text in planted(prompt):
            assert any(each.path == path and text.strip() in each.code for each in result.findings), (commit, text)
        counts["lines checked"] += sum(1 for _ in shown_lines(prompt))
        counts["renames"] += prompt.partition("<change>")[2].count("\nrenamed: ")
        counts["deletions"] += prompt.partition("<change>")[2].count("\ndeleted: ")
        counts["missing final newlines"] += prompt.count(" \\ No newline at end of file\n")
    counts.update(f"files not reviewed ({each.reason})" for each in result.not_reviewed)
    return list(backend.requests)


def codex_first_request(backend: LoopbackBackend, commit: str, model: str) -> int:
    backend.requests.clear()
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.toml").write_text(CODEX_CONFIG.format(model=model, url=backend.openai_url))
        command = [program("codex"), "review", "--commit", commit]
        environment = {**os.environ, "CODEX_HOME": home}
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=120)
    return len(backend.requests[0].body)


def row(name: str, values: list[int], unit: int = 1) -> None:
    high = quantiles(values, n=20, method="inclusive")[-1] if len(values) > 1 else values[0]
    figures = (median(values), mean(values), high, max(values))
    print(
        f"| {name} | {' | '.join(f'{each / unit:,.2f}' if unit == 1 else f'{each / unit:,.1f}' for each in figures)} |"
    )


def share_row(name: str, usages: list[Usage]) -> None:
    """As the loopback backend billed them, by the documented rules of the prompt cache."""
    if usages:
        total = sum(usages, Usage())
        print(f"{name}: {total.cached_tokens / total.input_tokens:.1%} of the input is cached ({len(usages)} requests)")


def main(repository: str, count: int = 200) -> None:
    require_loopback_only()
    logging.getLogger("fabrica").setLevel(logging.ERROR)
    os.chdir(repository)
    commits = git("rev-list", "--no-merges", f"--max-count={count}", "HEAD").decode().split()
    counts: Counter[str] = Counter()
    with LoopbackBackend() as backend:
        os.environ.update(backend.login(Path.home() / ".codex"))
        backend.script(then=reviewer)
        reviews = []
        in_parts = []
        for commit in commits:
            backend.usages.clear()
            reviews.append(review_commit(backend, commit, counts))
            if len(backend.usages) > 1:
                in_parts += backend.usages
        model = next(requests[0].json["model"] for requests in reviews if requests)

        backend.script(then=draft())
        backend.usages.clear()
        workflow = CommitWorkflow(CommitOptions(base=commits[-1]))
        proposal = workflow.propose_sync()
        message = list(backend.usages)
        workflow.propose_sync(workflow.replan(proposal, "Shorter."))
        second_try = backend.usages[len(message) :]

        backend.script(then=answer())
        codex = [codex_first_request(backend, commit, model) for commit in commits[:CODEX_COMMITS]]
    print(f"{len(commits)} commits up to {commits[0][:10]}, none refused:", dict(counts))
    print("\n| For each commit | Median | Mean | 95th percentile | Most |\n|---|--:|--:|--:|--:|")
    row("`fabrica review`: calls", [len(requests) for requests in reviews])
    row(
        "`fabrica review`: all requests, with the diff (kB)", [sum(len(r.body) for r in each) for each in reviews], 1000
    )
    row("`codex review`: first request, without the diff (kB)", codex, 1000)
    print(f"\nOne call: {sum(len(requests) == 1 for requests in reviews)} commits")
    share_row("Reviews in several parts", in_parts)
    share_row("One message for all the commits", message)
    share_row("Asking for that message again", second_try)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
