import shlex

from fabrica.router import load_policy
from fabrica.testing import Reply
from tests.support import ROOT, code_blocks, run_examples
from tests.unit.router.samples import ULTRA, snapshot, write

PAGE, REFERENCE = "docs/guides/router.md", "docs/reference/router.md"


def test_the_commands(cli, home):
    for line in "".join(code_blocks(PAGE, "sh")).splitlines():
        assert cli(*shlex.split(line)[1:]).exit_code == 0
    assert snapshot(home / ".codex") == {}


def test_the_first_example(cli, home):
    command, *shown = code_blocks(PAGE, "console")[0].replace("/home/you", str(home.resolve())).splitlines()
    assert cli(*shlex.split(command)[2:]).stdout.splitlines()[:5] == shown[:5]


def test_the_policies(tmp_path):
    assert load_policy(write(tmp_path / "p.toml", code_blocks(PAGE, "toml")[0])).max_children == 8
    for routes in (load_policy().routine, load_policy().conditional):
        assert f"| {', '.join(map(str, routes))} |" in (ROOT / PAGE).read_text()


def test_the_agent_example(backend):
    backend.script(Reply.call("reviewer", task="Look."), "No defects.", "It is safe.")
    assert run_examples(PAGE)["result"].output_text == "It is safe."


def test_the_api_examples():
    assert run_examples(REFERENCE)["denial"].reason == ULTRA
