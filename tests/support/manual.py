"""Running a manual's examples: today's, or a release's."""

import itertools
import re
import shlex
from contextlib import contextmanager

import click

from fabrica.testing import LoopbackChatGPT
from tests.released.tour import PDF, PNG
from tests.support import ROOT
from tests.support.git import Repo, draft
from tests.support.improviser import improvise
from tests.support.reviews import answer

# Each of these needs a person at a terminal, and test_tutorial.py is that person.
INTERACTIVE = (["login"], ["code"])
_attempts = itertools.count()


def commands_in(page):
    """The arguments of each `fabrica` in a page's shell blocks, and the text before its pipe."""
    blocks = re.findall(r"(?ms)^```(sh|console)\n(.*?)^```", (ROOT / page).read_text())
    for language, text in blocks:
        for line in text.replace("\\\n", "").splitlines():
            found = re.fullmatch(r"(\$ )?(?:(.*) \| )?(?:\w+=\S+ )*fabrica (.*?)(?: [|>] .*)?", line)
            if found and (language == "sh" or found[1]):
                yield shlex.split(found[3], comments=True), found[2] or ""


def parse(command, arguments):
    """Raises for an unknown command or flag. Nothing is opened or run."""
    context = click.Context(command)
    _, rest, _ = command.make_parser(context).parse_args(arguments)
    if isinstance(command, click.Group):
        _, subcommand, rest = command.resolve_command(context, rest)
        parse(subcommand, rest)
    else:
        assert rest == [], "more arguments than the command takes"


def reply_to(request):
    fields = request.json.get("text", {}).get("format", {}).get("schema", {}).get("properties", {})
    if "findings" in fields:
        return answer()
    return draft() if "message" in fields else improvise(request)


@contextmanager
def example_project(home, monkeypatch, files):
    """Both logins, and a repository on a branch, with staged work and the files that the pages name."""
    repo = Repo()
    repo.commit({"src/api/app.py": "", "report.pdf": PDF, "before.png": PNG, **files})
    repo.git("update-ref", "refs/remotes/origin/main", "HEAD")
    repo.git("switch", "-qc", "feature")
    for number in range(2):
        repo.commit({"src/api/app.py": f"version = {number}\n", "docs/index.md": ""})
    repo.stage({"src/api/app.py": "version = 2\n"})
    with LoopbackChatGPT() as backend:
        for name, value in {**backend.login(home / ".codex"), **backend.sign_in(home / "data")}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("FABRICA_PROVIDER", "codex")
        yield repo, backend.script(then=reply_to)
    assert backend.refusals == []


def check_commands(cli, repo, commands):
    """Each succeeds, with something new staged for it."""
    for arguments, piped in commands:
        if arguments not in INTERACTIVE:
            repo.stage({"src/api/new.py": f"attempt = {next(_attempts)}\n"})
            result = cli(*arguments, input=piped or "y\n")
            assert result.exit_code == 0, (arguments, result.stderr)
