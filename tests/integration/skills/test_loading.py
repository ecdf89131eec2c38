import json
import os
from pathlib import Path

import pytest

from fabrica.skills import SkillError, load_skill
from tests.support.skills import ROOT, make_skill

CLEAN = "---\nname: demo\ndescription: Résumé 東京\n---\n\nLine one.\nLine two.\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        f"\n\n{CLEAN}\n\n".encode(),
        CLEAN.rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(saved, cli, caplog):
    make_skill(text=saved)
    skill = load_skill("demo")
    assert (skill.text, skill.description, skill.body) == (CLEAN.strip(), "Résumé 東京", "Line one.\nLine two.")
    assert not caplog.text
    assert cli("skills", "list").stdout == "demo  Résumé 東京\n"


@pytest.mark.parametrize("text", ["# Heading\n\nNo frontmatter.", "No heading, no frontmatter."])
def test_frontmatter_and_heading_are_optional(text):
    make_skill(text=text)
    assert load_skill("demo").body == text


def test_an_unquoted_colon_loads_with_a_warning(caplog):
    make_skill(text="---\nname: demo\ndescription: Use when: tests fail\n---\nBody")
    assert load_skill("demo").description == "Use when: tests fail"
    assert "not valid YAML (line 3)" in caplog.text


def test_roots_go_from_here_to_the_repository_and_then_home(home, monkeypatch, caplog):
    Path("repo/.git").mkdir(parents=True)
    Path("repo/.git/HEAD").touch()
    make_skill("above")
    for place, names in {"repo/sub": ["demo"], "repo": ["demo", "top"], home: ["demo", "top", "mine"]}.items():
        for name in names:
            make_skill(name, root=place / ROOT, text=f"From {place}")
    monkeypatch.chdir("repo/sub")
    assert [load_skill(name).body for name in ("demo", "top", "mine")] == ["From repo/sub", "From repo", f"From {home}"]
    assert "3 different skills are named `demo`" in caplog.text
    assert str(home) not in caplog.text
    for name, roots in [("above", None), ("mine", [ROOT])]:
        with pytest.raises(SkillError) as refusal:
            load_skill(name, roots)
        assert refusal.value.code == "skill_not_found"


def test_two_roots_that_reach_one_folder_hold_one_skill(home, cli):
    folder = make_skill(root=home / ROOT, files={"run.py": ""})
    ROOT.mkdir(parents=True)
    (ROOT / "demo").symlink_to(folder)
    listed = cli("skills", "list")
    assert (listed.stdout, listed.stderr) == ("demo  About demo.\n", "")
    assert cli("script-policy", "--skill-id", "demo", "--script-id", "run.py").exit_code == 0


@pytest.mark.parametrize("skill_id", ["", ".", "..", "../demo", "/demo", "a\0b", "a\x1b[2J", "x" * 121])
def test_an_id_is_not_a_path(skill_id):
    with pytest.raises(SkillError) as refusal:
        load_skill(skill_id)
    assert refusal.value.code == "invalid_path"


def test_the_size_limit_counts_characters():
    make_skill(text="東" * 400_000)
    assert len(load_skill("demo").text) == 400_000
    make_skill(text="x" * 400_001)
    with pytest.raises(SkillError, match="limit of 400,000"):
        load_skill("demo")


@pytest.mark.parametrize("replace", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(Path("secret").absolute())])
def test_a_skill_file_is_a_regular_file_inside_the_skill(replace):
    Path("secret").write_text("private")
    (ROOT / "demo").mkdir(parents=True)
    replace(ROOT / "demo/SKILL.md")
    with pytest.raises(SkillError) as refusal:
        load_skill("demo")
    assert refusal.value.code == "invalid_path"


def test_errors_name_paths_only_when_verbose(cli):
    make_skill()
    plain = cli("skills", "show", "demos")
    assert (plain.exit_code, "Did you mean `demo`?" in plain.stderr, os.getcwd() in plain.stderr) == (1, True, False)
    assert os.getcwd() in cli("--verbose-diagnostics", "skills", "show", "demos").stderr


def test_list_survives_broken_skills_and_hostile_text(cli):
    make_skill("binary", text=b"\0\1")
    make_skill("long", text=f"---\nmetadata:\n  k: {'x' * 9000}\ndescription: |\n  Two\n  lines\n---\nBody")
    make_skill("noisy", text='---\ndescription: "a\\e[2Jb"\n---\n')
    make_skill("plain", text="---\nname: plain\n---\n# Heading")
    (ROOT / "README.md").write_text("not a skill")
    listed = cli("skills", "list")
    assert listed.stdout == "long   Two lines\nnoisy  ab\nplain  Heading\n"
    assert "Left out the skill 'binary'" in listed.stderr
    first = json.loads(cli("skills", "list", "--json").stdout)["skills"][0]
    assert first == {"skill_id": "long", "name": "long", "description": "Two\nlines"}


def test_show(cli):
    make_skill(files={"references/a.md": "A", "scripts/run.py": ""})
    shown = cli("skills", "show", "demo")
    assert shown.stdout.endswith("Body of demo.\n") and "references/a.md" in shown.stderr
    shown = json.loads(cli("skills", "show", ROOT / "demo", "--json").stdout)
    assert (shown["body"], shown["files"]) == ("Body of demo.", ["references/a.md", "scripts/run.py"])


def test_check(cli):
    make_skill("good")
    make_skill("extra", text="---\nname: extra\ndescription: x\nversion: 2\n---\n")
    assert cli("skills", "check").exit_code == 0
    make_skill("bad", text="---\nname: Bad\n---\n")
    assert cli("skills", "check", "good").stdout == "good: ok\n"
    checked = cli("skills", "check", "--json")
    report = json.loads(checked.stdout)
    assert (checked.exit_code, report["status"]) == (1, "invalid_skill")
    counts = [(each["skill_id"], len(each["problems"]), len(each["warnings"])) for each in report["skills"]]
    assert counts == [("bad", 3, 0), ("extra", 0, 1), ("good", 0, 0)]


@pytest.mark.parametrize("action", ["list", "check"])
def test_a_mistyped_root_is_not_an_empty_one(cli, action):
    result = cli("skills", action, "--skill-root", "skils")
    assert result.exit_code == 2 and "'skils' does not exist" in result.stderr
