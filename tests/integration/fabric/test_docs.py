import json
import re
import shlex
import sys
from pathlib import Path

from fabrica import AgentEvent, TextDeltaEvent, fabric
from fabrica.fabric.runners import registry
from fabrica.fabric.runners.profiles import load_profiles, user_profiles_file
from fabrica.testing import Fault
from tests.integration.fabric.test_init import crewai_project
from tests.support import ROOT, code_blocks
from tests.support.fabrics import ANNOUNCEMENT, SCORES, copy_example, play_example, write_team

GUIDE, MANIFEST, API = "docs/guides/fabric.md", "docs/reference/manifest.md", "docs/reference/fabric-api.md"


def assert_console(block, cli):
    command, _, shown = block.partition("\n")
    ran = cli(*shlex.split(command)[2:])
    assert re.sub(r"[\d.]+ s\b", "", ran.stderr + ran.stdout) == re.sub(r"[\d.]+ s\b", "", shown)


def assert_prints_what_it_shows(page, capsys, monkeypatch):
    """The examples run as the module `__main__`, where a runtime's class is looked up."""
    script = "".join(code_blocks(page))
    monkeypatch.setitem(sys.modules, "__main__", main := type(sys)("__main__"))
    exec(compile(script, page, "exec"), vars(main))
    assert capsys.readouterr().out.splitlines() == re.findall(r"(?m)^# => (.*)", script)


def test_the_first_example(cli):
    assert_console(code_blocks(GUIDE, "console")[0], cli)


def test_the_example_team(backend, cli):
    copy_example()
    backend.script(then=play_example)
    for block, name in zip(code_blocks(GUIDE, "yaml")[:3], ("manifest", "agents", "tasks"), strict=True):
        assert block.partition("\n")[2] in Path(f".fabric/{name}.yaml").read_text()
    for line in code_blocks(GUIDE, "sh")[0].splitlines()[1:]:
        ran = cli(*shlex.split(line)[1:])
        assert ran.exit_code == 0
    assert ran.stdout == f"{ANNOUNCEMENT}\n"
    assert code_blocks(GUIDE, "text")[0] in cli("fabric", "info", "announce").stdout


def test_going_on_after_a_stop(backend, cli):
    copy_example()
    backend.script(play_example, play_example, play_example, Fault.usage_limit(), play_example)
    block = code_blocks(GUIDE, "console")[1]
    assert "Run the same command again" in cli(*shlex.split(block.partition("\n")[0])[2:]).stderr
    assert_console(block, cli)


def test_the_crewai_manifest(cli):
    crewai_project()
    (write_team() / "manifest.yaml").write_text(code_blocks(GUIDE, "yaml")[3])
    assert cli("fabric", "check").stdout.endswith("run trip --var city=TEXT --allow-tool output_file\n")


def test_the_typed_task(backend, cli):
    (write_team(tasks=code_blocks(GUIDE, "yaml")[4]) / "risks.json").write_text(json.dumps(SCORES))
    backend.script('{"value": [2]}')
    result = json.loads(cli("fabric", "run", "crew", "-i", "x", "--allow-tool", "output_file", "--json").stdout)
    assert result["output"] == json.loads(Path("out/risks.json").read_text()) == [2]
    assert [key for key in result if f"`{key}`" not in (ROOT / MANIFEST).read_text()] == []


def test_the_profiles():
    for profile in load_profiles().values():
        for arguments in filter(None, (profile.without_approval, profile.auto_approve)):
            assert f"`{shlex.join(arguments)}`" in (ROOT / MANIFEST).read_text()
    user_profiles_file().parent.mkdir(parents=True)
    user_profiles_file().write_text(code_blocks(MANIFEST, "yaml")[0])
    assert fabric.get_cli_runner("llm").profile.stdin and fabric.get_cli_runner("codex").profile.timeout == 1200


def test_the_api_page_and_its_runtime(backend, capsys, monkeypatch):
    copy_example()
    backend.script(then=play_example)
    monkeypatch.setattr(registry, "_RUNTIMES", dict(registry.runtime_specs()))
    assert_prints_what_it_shows(API, capsys, monkeypatch)
    assert set(registry.__all__) - set(fabric.__all__) <= set(re.findall(r"\w+", (ROOT / API).read_text()))


def test_the_migration_page(capsys, monkeypatch):
    assert_prints_what_it_shows("docs/reference/migrating.md", capsys, monkeypatch)
    event = TextDeltaEvent(step=1, text="Hi")
    assert isinstance(event, AgentEvent) and json.loads(event.model_dump_json())["text"] == "Hi"
