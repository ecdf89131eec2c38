"""What installing and rolling back do to the user's policy file."""

import os

from tests.unit.router.samples import POLICY, write


def test_a_policy_is_installed_kept_and_replaced_without_touching_the_hooks(router, cli, codex_home, tmp_path):
    assert router("policy", exit_code=1)["status"] == "not_installed"
    mine = write(tmp_path / "mine.toml", POLICY)
    router("install", "--policy", mine)
    router("install")
    assert cli("router", "policy", "--codex-home", codex_home).stdout == POLICY
    assert router("install", "--policy", write(mine, "="), exit_code=1)["status"] == "invalid_policy"
    changes = router("install", "--policy", write(mine, POLICY + "max_children = 2"))["changes"]
    assert [os.path.basename(each) for each in changes] == ["policy.toml", "installation.json"]
    (codex_home / "fabrica-router/policy.toml").unlink()
    router("install")
    assert router("policy")["max_children"] == 2
    assert "gpt-5.6-terra" in cli("router", "policy").stdout


def test_rollback_keeps_a_policy_that_was_edited_in_place(router, codex_home):
    router("install")
    policy = write(codex_home / "fabrica-router/policy.toml", POLICY)
    assert "has your edits" in router("rollback")["warnings"][0]
    assert "earlier installation" in router("install")["warnings"][0]
    assert policy.read_text() == POLICY


def test_no_policy_of_the_users_goes_without_a_word(router, codex_home, tmp_path):
    def said(*arguments):
        return " ".join(router(*arguments)["warnings"])

    mine, copy = write(tmp_path / "mine.toml", POLICY), codex_home / "fabrica-router/policy.toml"
    router("install")
    assert "edits" not in said("install", "--policy", mine)
    write(copy, POLICY + "max_children = 1")
    assert "your edits there" in said("plan", "--policy", mine) and "edits" not in said("plan")
    assert "your edits there" in said("install", "--policy", mine)
    assert "copy of your policy is removed" in said("rollback")
    router("install")
    router("install", "--policy", write(copy, POLICY))
    assert "so it stays" in said("rollback") and copy.read_text() == POLICY


def test_a_policy_that_is_linked_from_dotfiles_outlives_a_rollback(router, codex_home, tmp_path):
    mine, link = write(tmp_path / "dotfiles/policy.toml", POLICY), codex_home / "fabrica-router/policy.toml"
    router("install", "--policy", mine, "--follow-symlinks")
    link.unlink()
    link.symlink_to(mine)
    other = write(tmp_path / "other.toml", POLICY + "max_children = 1")
    assert f"replaces {mine.resolve()}" in router("plan", "--policy", other)["warnings"][0]
    assert "a file of yours, so it stays" in router("rollback")["warnings"][0]
    assert link.is_symlink() and mine.read_text() == POLICY
