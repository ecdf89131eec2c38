import codecs
from pathlib import Path

import pytest

from fabrica.coding.agents_md import MAX_PROJECT_BYTES, disk_reader, project_files, user_file


def found(folders, files):
    return {file.path: file.text for file in project_files(folders, files.get)}


def test_one_file_a_folder_from_the_root_down():
    files = {
        "a/b/AGENTS.md": b"deep",
        "a/b/c/AGENTS.md": b"below",
        "a/AGENTS.md": b"hidden",
        "a/AGENTS.override.md": b"override",
        "AGENTS.md": b"root",
        "z/AGENTS.md": b"hidden by an empty override",
        "z/AGENTS.override.md": b"",
        "y/CLAUDE.md": b"another tool's",
    }
    assert list(found(["a/b", "z", "y", "a"], files).values()) == ["root", "override", "another tool's", "deep"]
    assert found([""], files) == found(["."], files) == {"AGENTS.md": "root"}


def test_the_file_that_crosses_the_limit_is_cut_and_deeper_ones_are_dropped(caplog):
    files = {"AGENTS.md": b"x" * (MAX_PROJECT_BYTES - 5), "a/AGENTS.md": "éééé".encode(), "a/b/AGENTS.md": b"late"}
    root, cut = project_files(["a/b"], files.get)
    assert (root.truncated, cut.truncated, cut.text) == (False, True, "éé")
    assert "a/AGENTS.md is cut short" in caplog.text and "a/b/AGENTS.md is left out" in caplog.text


@pytest.mark.parametrize(
    "data", [codecs.BOM_UTF8 + "é\r\nb\r\n".encode(), "é\r\nb\r\n".encode("utf-16"), "é\rb\r".encode()]
)
def test_a_file_as_people_save_it(data):
    assert found([""], {"AGENTS.md": data}) == {"AGENTS.md": "é\nb\n"}


def test_secrets_are_masked():
    assert found([""], {"AGENTS.md": b"Use ghp_" + b"a1" * 18}) == {"AGENTS.md": "Use [masked secret]"}


@pytest.mark.parametrize(
    ("target", "loads"), [("CLAUDE.md", True), (".env", False), (".git/config", False), ("../outside.md", False)]
)
def test_a_link_leads_only_to_what_a_model_may_read(tmp_path, target, loads):
    root = tmp_path / "project"
    (root / ".git").mkdir(parents=True)
    (root / target).write_text("text")
    (root / "AGENTS.md").symlink_to(target)
    assert bool(project_files([""], disk_reader(root))) == loads


def test_an_empty_override_does_not_hide_the_users_own_file(home):
    assert user_file() is None
    Path(home, ".codex").mkdir()
    Path(home, ".codex/AGENTS.md").write_text("mine")
    Path(home, ".codex/AGENTS.override.md").write_text("\n")
    assert user_file().text == "mine"
    Path(home, ".codex/AGENTS.override.md").write_text("for today")
    assert user_file().text == "for today"


@pytest.mark.parametrize("marker", ["folder", "file"])
def test_an_empty_git_in_a_parent_is_no_repository(tmp_path, marker, backend, cli, monkeypatch):
    (tmp_path / ".git").mkdir() if marker == "folder" else (tmp_path / ".git").touch()
    (tmp_path / "AGENTS.md").write_text("From above.")
    (tmp_path / ".fabrica.toml").write_text('model = "from-above"')
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    backend.script("Hello.")
    assert cli("code", "Hi").exit_code == 0 and b"From above." not in backend.requests[0].body
