import os
import re
import shlex
from pathlib import Path

import pytest

from fabrica.bootstrap import (
    LocalAgentContextBlock,
    LocalAgentRunCommand,
    SelectedSkill,
    SelectedSkillResource,
    SkillContextAugmentationOptions,
    SkillContextBounds,
    SkillResourceContextBounds,
    ToolLoopLimits,
    create_model_driven_skill_runtime,
    create_skill_context_augmented_local_agent_command,
    skill_context,
)
from fabrica.core.errors import InputError
from fabrica.skills import SkillError
from fabrica.testing import Reply, ScriptedModel
from tests.support import code_blocks, run_examples
from tests.support.skills import ROOT, make_skill

COMMAND = LocalAgentRunCommand("Go")
TOKEN = "ghp_" + "a1B2" * 9
REFUSED = {
    "/etc/passwd": "invalid_path",
    "../other/SKILL.md": "invalid_path",
    "out.md": "invalid_path",
    "outside/private.md": "invalid_path",
    "references": "invalid_path",
    "pipe": "invalid_path",
    "./SKILL.md": "invalid_path",
    "x" * 161: "invalid_path",
    "gone.md": "file_not_found",
    "image.png": "not_text",
    "scripts/run.py": "script_as_resource",
    "scripts/run.js": "script_as_resource",
    "tool": "script_as_resource",
    "script-link.md": "script_as_resource",
    ".env": "secret_file",
    "env-link.md": "secret_file",
    ".git/config": "secret_file",
    "excluded.md": "secret_file",
}


def options(skills=("demo",), resources=(), **others):
    return SkillContextAugmentationOptions(
        skill_selections=[SelectedSkill(each) for each in skills],
        resource_selections=[SelectedSkillResource("demo", each) for each in resources],
        **others,
    )


def augmented(*selection, **others):
    return create_skill_context_augmented_local_agent_command(COMMAND, options(*selection, **others))


@pytest.fixture
def hostile_skill():
    private = ("scripts/run.py", "scripts/run.js", ".env", ".git/config", "excluded.md")
    files = {"tool": "#!/bin/sh\nPRIVATE", "image.png": b"\x89PNG\0PRIVATE", "references/a.md": "A"}
    folder = make_skill(files=dict.fromkeys(private, "PRIVATE") | files)
    make_skill("other", text="PRIVATE")
    Path("private.md").write_text("PRIVATE")
    Path(".fabrica.toml").write_text('exclude = [".agents/skills/demo/excluded.md"]')
    links = {"out.md": Path("private.md").absolute(), "outside": Path.cwd()}
    for name, target in (links | {"script-link.md": "scripts/run.py", "env-link.md": ".env"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")


def test_only_what_is_selected_is_added_and_only_once():
    make_skill(files={"a.xsd": "<schema/>", "b.ts": "\ufefflet b\r\n", "c.md": "not selected"})
    make_skill("other")
    command = LocalAgentRunCommand("Go", (LocalAgentContextBlock("Mine"),), "a-model")
    selection = options(["demo", "demo"], ["a.xsd", "./a.xsd", "b.ts"])
    result = create_skill_context_augmented_local_agent_command(command, selection)
    mine, skill, *resources = result.context
    assert (result.prompt, result.model_hint, mine.text, skill.label) == ("Go", "a-model", "Mine", "Skill: demo")
    assert [block.text for block in resources] == ["<schema/>", "let b\n"]


@pytest.mark.parametrize("path", REFUSED, ids=lambda path: path[:20])
def test_refused_resources(path, hostile_skill):
    with pytest.raises(SkillError) as refusal:
        augmented(resources=[path])
    assert (refusal.value.code, os.getcwd() in str(refusal.value)) == (REFUSED[path], False)


def test_a_model_cannot_load_them_either(hostile_skill):
    calls = [{"skill_id": "demo", "path": path} for path in REFUSED if path != "./SKILL.md"]
    calls += [{"skill_id": "other"}, {"skill_id": []}, {}, {"skill_id": "demo", "offset": -1}]
    model = ScriptedModel(Reply(calls=[("load_skill", each) for each in calls]), "done")
    result = create_model_driven_skill_runtime(model=model, context=options(), on_demand=True).run(COMMAND)
    assert result.succeeded and len(result.tool_results) == len(calls)
    assert all(each.status != "success" for each in result.tool_results)
    assert "PRIVATE" not in str(result.history) and os.getcwd() not in str(result.history)


def test_a_linked_skill_is_confined_to_its_real_folder(tmp_path):
    folder = make_skill(root=tmp_path, files={"references/x.md": "the skill's"})
    (folder / "alias.md").symlink_to("references/x.md")
    (tmp_path / "demo-private").write_text("private")
    (folder / "out.md").symlink_to("../demo-private")
    ROOT.mkdir(parents=True)
    (ROOT / "demo").symlink_to(folder)
    assert augmented(resources=["alias.md"]).context[1].text == "the skill's"
    with pytest.raises(SkillError, match="leaves the skill"):
        augmented(resources=["out.md"])


def test_secrets_are_masked_on_every_path(caplog):
    make_skill(text=f"Use {TOKEN}", files={"a.md": f"Or {TOKEN}"})
    text, (tool,) = skill_context(["demo"], ["demo:a.md"], on_demand=True)
    seen = [text, skill_context(["demo"])[0], *(tool.handler({"skill_id": "demo", "path": p}) for p in (None, "a.md"))]
    assert all(TOKEN not in each and "masked" in each for each in seen)
    assert "Masked 1 likely secret in `demo:a.md`" in caplog.text


def test_default_bounds():
    names = [make_skill(f"s{number}").name for number in range(9)]
    assert len(augmented(names[:8]).context) == 8
    make_skill(text="x " * 200_000, files={"a": "a " * 200_000, "b": "b " * 100_000, "c": "cc"})
    assert len(augmented(resources="ab").context) == 3
    for selection in ({"skills": names}, {"resources": "abcdefghi"}, {"resources": "abc"}):
        with pytest.raises(SkillError, match=r"the limit is (8|1,000,000)\."):
            augmented(**selection)


@pytest.mark.parametrize(
    "bounds",
    [
        {"skill_bounds": SkillContextBounds(max_chars_per_skill=10)},
        {"skill_bounds": SkillContextBounds(max_total_chars=10)},
        {"skill_bounds": SkillContextBounds(max_label_chars=3)},
        {"resource_bounds": SkillResourceContextBounds(max_selected_resources=1)},
        {"resource_bounds": SkillResourceContextBounds(max_chars_per_resource=3)},
        {"resource_bounds": SkillResourceContextBounds(max_total_chars=7)},
        {"resource_bounds": SkillResourceContextBounds(max_label_chars=3)},
    ],
)
def test_tighter_bounds(bounds):
    make_skill(files={"a.md": "aaaa", "b.md": "bbbb"})
    with pytest.raises(SkillError, match=r"limit|at most"):
        augmented(resources=["a.md", "b.md"], **bounds)


def test_bounds_must_fit_the_context():
    with pytest.raises(InputError, match="max_total_chars"):
        SkillContextBounds(max_total_chars=1_000_001)


def test_paths_are_named_only_when_verbose():
    with pytest.raises(SkillError, match=re.escape(os.getcwd())):
        augmented(verbose_diagnostics=True)


def test_the_model_gets_the_tools_of_selected_skills_and_no_script():
    def lookup() -> str:
        return "found"

    def unselected() -> str:
        return ""

    model = ScriptedModel(Reply.call("lookup"), "done")
    tools = {"demo": [lookup], "other": [unselected]}
    runtime = create_model_driven_skill_runtime(model=model, context=options(), skill_tools=tools)
    assert (runtime.run(COMMAND).status, model.requests) == ("skill_not_found", [])
    make_skill(files={"scripts/run.py": ""})
    result = runtime.run(COMMAND)
    assert (result.output_text, result.tool_results[0].result_text) == ("done", "found")
    assert [tool.name for tool in model.requests[0].tools] == ["lookup"]
    assert "Body of demo." in model.requests[0].instructions


def test_a_long_skill_arrives_whole_in_pages():
    body = " ".join(map(str, range(2500)))
    make_skill(text=body)
    more = re.compile(r"\n\[There is more\. Call again with offset=(\d+)\.\]\Z")

    def go_on(request):
        found = more.search(request.items[-1].result_text)
        return Reply.call("load_skill", skill_id="demo", offset=int(found[1])) if found else "done"

    model = ScriptedModel(Reply.call("load_skill", skill_id="demo"), then=go_on)
    runtime = create_model_driven_skill_runtime(model=model, context=options(), on_demand=True, limits=ToolLoopLimits())
    pages = [more.sub("", each.result_text) for each in runtime.run(COMMAND).tool_results]
    assert (len(pages), "".join(pages)) == (3, body)


def test_run_sends_the_skill_and_the_resource(cli, backend):
    make_skill(root="elsewhere", files={"references/a.md": "Resource text"})
    backend.script("ok")
    flags = ["--skill", "demo", "--resource", "demo:references/a.md"]
    missing = cli("run", "--prompt", "Go", *flags)
    assert (missing.exit_code, "demo/SKILL.md" in missing.stderr, backend.requests) == (1, True, [])
    assert cli("run", "--prompt", "Go", *flags, "--skill-root", "elsewhere").stdout == "ok\n"
    request = backend.requests[-1]
    assert b"Body of demo." in request.body and b"Resource text" in request.body
    assert not request.json.get("tools") and os.getcwd().encode() not in request.body


def test_run_loads_on_demand(cli, backend):
    make_skill(files={"references/a.md": "Resource text", "scripts/run.py": ""})
    calls = [Reply.call("load_skill", skill_id="demo", **path) for path in ({}, {"path": "references/a.md"})]
    backend.script(*calls, "ok")
    assert cli("run", "Go", "--skill", "demo", "--load-skills-on-demand").stdout == "ok\n"
    assert b"About demo." in backend.requests[0].body and b"Body of demo." not in backend.requests[0].body
    body, resource = backend.requests[-1].tool_outputs
    assert (body.startswith("Body of demo."), body.endswith(":\nreferences/a.md")) == (True, True)
    assert resource == "Resource text"


def test_the_documented_examples(cli, backend):
    files = {"references/example.md": "Example", "scripts/check.py": "import sys; print(sys.argv[1:])"}
    make_skill("python-testing", files, text=code_blocks("docs/guides/skills.md", "markdown")[0])
    backend.script(then="ok")
    assert cli("skills", "list").stdout == code_blocks("docs/guides/skills.md", "console")[0].partition("\n")[2]
    for line in "".join(code_blocks("docs/guides/skills.md", "sh")).splitlines():
        assert cli(*shlex.split(line)[1:]).exit_code == 0, line
    assert run_examples("docs/guides/skills.md")["result"].stdout == "['--fast']\n"
