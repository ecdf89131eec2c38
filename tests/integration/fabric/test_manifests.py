import copy
import json
import os
from pathlib import Path

import pytest

from fabrica import Agent, FabricaError
from fabrica.fabric import (
    ManifestError,
    compose_fabric_agent,
    discover_packages,
    find_fabric_agent,
    get_fabric_agent_config,
    resolve_tool,
)
from fabrica.fabric.core import discovery
from fabrica.fabric.team import parse_team
from fabrica.testing import Reply, ScriptedModel
from tests.support.fabrics import copy_example, said, write_team


def run(*replies, inputs=None):
    model = ScriptedModel(*replies, then="ok")
    result = compose_fabric_agent(find_fabric_agent("crew"), model=model).run_sync(inputs)
    return result, [said(request) for request in model.requests]


def test_packages_are_found_from_anywhere_in_the_project(monkeypatch, cli):
    root = Path.cwd()
    for folder in (".fabric", "packages/a/.crewai", "packages/a/.strands", "packages/b/.langgraph"):
        write_team(folder=folder)
    Path(".git").write_text("gitdir: ../elsewhere")
    Path("src/deep").mkdir(parents=True)
    monkeypatch.chdir("src/deep")
    expected = {"a": root / "packages/a/.crewai", "b": root / "packages/b/.langgraph", root.name: root / ".fabric"}
    assert discover_packages() == expected
    assert list(discover_packages(framework="strands")) == ["a", root.name]
    assert find_fabric_agent("crew", "a")["required_framework"] == "crewai"
    assert find_fabric_agent("crew", "a", framework="strands")["required_framework"] == "strands"
    ambiguous = cli("fabric", "run", "crew")
    assert ambiguous.exit_code == 2 and "several packages: a, b" in ambiguous.stderr
    conflict = cli("fabric", "run", "b", "crew", "--framework", "native", "--json")
    assert (conflict.exit_code, json.loads(conflict.stdout)["status"]) == (1, "runtime_conflict")


def test_a_package_shows_the_agents_of_all_its_folders(cli):
    write_team()
    manifest = write_team(folder=".crewai") / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("crew:", "pinned:"))
    listed = json.loads(cli("fabric", "list", "--json").stdout)["fabric_agents"]
    assert [(each["name"], each["required_framework"]) for each in listed] == [("crew", None), ("pinned", "crewai")]
    assert find_fabric_agent("pinned")["required_framework"] == "crewai"
    assert find_fabric_agent("crew", framework="crewai")["required_framework"] is None


def test_a_schema_that_is_not_one_is_named_with_its_line():
    (write_team(tasks="t:\n  description: A\n  output_schema: s.json\n") / "s.json").write_text('{"type": "text"}')
    with pytest.raises(ManifestError, match=r"tasks.yaml:3: The output schema is not valid"):
        run()


def test_the_names_that_agentic_fabric_has():
    assert discovery.load_manifest(write_team())["fabric_agents"]["crew"]["tasks"] == "tasks.yaml"
    model = ScriptedModel(Reply.call("read_file", path=".fabric/tasks.yaml"), "ok")
    assert (
        "Do it" in Agent(model=model, tools=[resolve_tool("FileReadTool")]).run_sync("Go").tool_results[0].result_text
    )


def test_one_broken_package_does_not_hide_the_others(cli):
    write_team(folder="packages/good/.fabric")
    (write_team(folder="packages/bad/.fabric") / "manifest.yaml").write_text("crews: {}")
    listed = cli("fabric", "list", "--json")
    assert [each["package"] for each in json.loads(listed.stdout)["fabric_agents"]] == ["good"]
    assert "bad/.fabric/manifest.yaml:1: the manifest needs `fabric_agents`" in listed.stderr


TWO = "one:\n  description: A\n{}two:\n  description: B\n{}"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"agents": "a:\n  tools:\n    - read_file\n    - raed_file\n"},
            "agents.yaml:4: there is no tool `raed_file`. Did",
        ),
        ({"agents": "a:\n  tools: [ScrapeWebsiteTool]\n"}, "agents.yaml:2: .*mcp://fetch/fetch"),
        ({"agents": "a:\n  tools: [mcp://db/query]\n"}, "agents.yaml:2: .*--mcp-config"),
        ({"agents": "a:\n  extends: architekt\n"}, "agents.yaml:2: .*Did you mean `architect`"),
        ({"agents": "a:\n  role: R\n  allow_delegation: maybe\n"}, "agents.yaml:3: .*true or false"),
        ({"agents": "a:\n  max_iter: 0\n"}, "agents.yaml:2: .*whole number"),
        (
            {"agents": "a:\n  goal: " + "a {x}" * 200 + "\n  variables: {x: " + "y" * 999 + "}"},
            "agents.yaml:2: .*at most",
        ),
        ({"agents": "a: {}\nb: {}\n"}, "tasks.yaml:1: the task `t` needs `agent`"),
        ({"tasks": "t:\n  description: A\n  agent: nobody\n"}, "tasks.yaml:3: .*unknown agent `nobody`"),
        ({"tasks": "t:\n  description: {input}\n"}, "tasks.yaml:2: .*Put quotes"),
        ({"tasks": "t:\n  description: Read {page}\n"}, "tasks.yaml:2: the input `page` is missing.*--var page=TEXT"),
        ({"tasks": TWO.format("", "  context:\n    - onee\n")}, "tasks.yaml:6: .*unknown task `onee`"),
        ({"tasks": TWO.format("  context: [two]\n", "")}, "tasks.yaml:1: .*cycle: one -> two -> one"),
        ({"entry": "assign: {tt: a}\n"}, "manifest.yaml:5: `assign` names the unknown task `tt`"),
        ({"entry": "assign:\n  t: nobody\n"}, "manifest.yaml:6: .*unknown agent `nobody`. Choose from: a"),
        ({"entry": "assign: [a]\n"}, "manifest.yaml:5: `assign` .*`key: value`"),
        ({"tasks": "t:\n  description: A\n  output_schema: no.json\n"}, "tasks.yaml:3: there is no file"),
        ({"tasks": "t:\n  description: A\n  output_schema: ../s.json\n"}, "tasks.yaml:3: .*leads out"),
        ({"tasks": "t:\n  description: A\n  output_schema: agents.yaml\n"}, "agents.yaml:1: this is not valid JSON"),
        ({"tasks": "t:\n  description: A\n  output_schema: {type: array}\n"}, "tasks.yaml:3: .*path of a JSON Schema"),
        ({"tasks": "# none\n"}, "manifest.yaml:2: .*has no tasks"),
        ({"tasks": "".join(f"t{n}: {{}}\n" for n in range(501))}, "tasks.yaml:501: .*more than 500 tasks"),
        ({"entry": "preferred_framework: lang-graph\n"}, "manifest.yaml:5: .*Did you mean `langgraph`"),
        ({"entry": "knowledge: [../docs]\n"}, "manifest.yaml:5: .*leads out of .fabric"),
        ({"entry": "knowledge: [/srv/docs]\n"}, "manifest.yaml:5: .*leads out of .fabric"),
    ],
)
def test_a_mistake_is_named_with_file_and_line_before_any_model_call(files, message, backend, cli):
    write_team(**files)
    ran = cli("fabric", "run", "crew")
    assert (ran.exit_code, backend.requests) == (1, [])
    with pytest.raises(FabricaError, match=f"^.fabric/{message}"):
        run()[0].output  # noqa: B018


@pytest.mark.parametrize("link", [".fabric/tasks.yaml", ".fabric/notes", ".fabric/notes/a.md", ".fabric"])
def test_no_link_leads_out(link, tmp_path):
    for root in (tmp_path, Path.cwd()):
        (write_team(entry="knowledge: [notes]\n", folder=root / ".fabric") / "notes").mkdir()
        (root / ".fabric/notes/a.md").write_text("note")
    os.rename(link, "moved")
    os.symlink(tmp_path / link, link)
    with pytest.raises(FabricaError, match=r"out of|no fabric agents"):
        run()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n\n---\n" + text.replace("\n", "  \n\n").rstrip()).encode(),
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: f"```yaml\n{text}```\n".encode(),
    ],
)
def test_files_as_people_save_them(saved):
    copy_example()
    clean = parse_team(find_fabric_agent("announce"))
    for path in Path(".fabric").glob("*.yaml"):
        path.write_bytes(saved(path.read_text()))
    assert parse_team(find_fabric_agent("announce")) == clean


def test_a_file_written_for_crewai_loads(caplog):
    agents = """
        a:
          extends: senior_engineer
          variables: {language: Python 3.10}
          backstory: "{base} You know {topic}."
          max_reasoning_attempts: 3
          allow_delegation: No
          tool: [FileReadTool]
    """
    config = get_fabric_agent_config(write_team(agents, entry="process: hierarchical\n", folder=".crewai"), "crew")
    assert config["agents"]["a"]["role"] == "Senior Python 3.10 Engineer"
    team = parse_team(copy.deepcopy(config))
    assert (team.inputs, team.crew_options, team.members["a"].allow_delegation) == (["topic"], {"hierarchical"}, False)
    assert team.members["a"].backstory.startswith("You look at the surrounding code")
    assert caplog.messages == [".crewai/agents.yaml:8: `tool` of the agent `a` is ignored. Did you mean `tools`?"]


def test_which_results_a_task_gets():
    extras = {"a": "", "b": "", "c": "async_execution: true", "d": "async_execution: true", "e": "", "f": "context: []"}
    write_team(tasks="".join(f"{name}: {{description: x, {extra}}}\n" for name, extra in extras.items()))
    contexts = {task.name: "".join(task.context) for task in parse_team(find_fabric_agent("crew")).tasks}
    assert contexts == {"a": "", "b": "a", "c": "b", "d": "b", "e": "abcd", "f": ""}


def test_the_input_has_three_names_and_is_never_lost():
    write_team(tasks="t:\n  description: See {spec}, {component_spec}\n")
    assert "See it, it" in run(inputs={"input": "it", "unused": "LABEL"})[1][0]
    assert "LABEL" not in run(inputs={"input": "it", "unused": "LABEL"})[1][0]
    write_team()
    assert "Do it\n\ninput: this" in run(inputs={"input": "this"})[1][0]
    write_team("a: {}\nidle: {goal: 'Know {input}'}", "t: {description: Do it, agent: a}")
    assert "Do it\n\ninput: this" in run(inputs={"input": "this"})[1][0]


@pytest.mark.parametrize(
    ("top", "entry", "agent", "flags", "model"),
    [
        ("llm: gpt-5.5\n", "", "", [], "gpt-5.5"),
        ("llm: nope\n", "llm: {provider: openai, model: openai/gpt-5.5}\n", "", [], "gpt-5.5"),
        ("", "llm: nope\n", "llm: gpt-5.5", [], "gpt-5.5"),
        ("", "", "llm: nope", ["--model", "gpt-5.5"], "gpt-5.5"),
        ("", "", "llm: claude-haiku-4-5", [], "configured"),
        ("", "llm: {model: gpt-5.5, base_url: elsewhere}\n", "", [], "gpt-5.5"),
    ],
)
def test_which_model_is_used(top, entry, agent, flags, model, backend, cli):
    manifest = write_team(f"a: {{{agent}}}\n", entry=entry) / "manifest.yaml"
    manifest.write_text(top + manifest.read_text())
    Path(".fabrica.toml").write_text('model = "configured"')
    cli("fabric", "run", "crew", *flags)
    assert backend.requests[0].json["model"] == model


def test_knowledge_passes_the_secret_filter(caplog):
    notes = write_team(entry="knowledge: [notes, absent]\n") / "notes"
    (notes / "deep").mkdir(parents=True)
    token = "ghp_" + "a1B2" * 9
    files = {"deep/a.tsx": f"KEPT {token}", "secrets.txt": "HIDDEN", "private.md": "HIDDEN", "b.png": "HIDDEN"}
    for name, text in files.items():
        (notes / name).write_text(text)
    (notes / "alias.md").symlink_to("secrets.txt")
    (notes / "loop").symlink_to(".")
    (notes / "video.ts").write_bytes(b"\0\1")
    Path(".fabrica.toml").write_text('exclude = [".fabric/notes/private.md"]')
    (sent,) = run()[1]
    assert '<knowledge file="notes/deep/a.tsx">\nKEPT [masked secret]' in sent and "HIDDEN" not in sent
    assert "`absent` does not exist" in caplog.text and "video.ts is binary" in caplog.text


def test_large_knowledge_is_searched(monkeypatch):
    notes = write_team(entry="knowledge: notes\n") / "notes"
    notes.mkdir()
    filler = "The service has many parts.\n" * 1000
    (notes / "a.md").write_text(filler + "The service's Kill-switch is 停止ボタン.\n" + filler)
    _, (first, second) = run(Reply.call("search_knowledge", query="the kill switch"))
    assert "many parts" not in first and "停止ボタン" in second.split("</knowledge>")[0]
    monkeypatch.setattr("fabrica.fabric.knowledge.MAX_BYTES", 1000)
    with pytest.raises(ManifestError, match="over the limit"):
        run()
