from pathlib import Path

import pytest

from fabrica import FabricaError
from fabrica.system.settings import load_settings, user_file

PROJECT = Path(".fabrica.toml")


def write_user(text):
    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(text)


def test_each_layer_beats_the_next_and_exclusions_add_up(monkeypatch):
    Path(".git").write_text("gitdir: ../elsewhere")
    Path("sub").mkdir()
    write_user('model = "user"\nexclude = ["a"]')
    assert load_settings().model == "user"
    PROJECT.write_text('model = "project"\nexclude = ["b"]')
    monkeypatch.chdir("sub")
    assert (load_settings().model, load_settings().exclude) == ("project", ("a", "b"))
    monkeypatch.setenv("FABRICA_MODEL", "environment")
    assert (load_settings(model=None).model, load_settings().sources["model"]) == ("environment", "FABRICA_MODEL")
    assert load_settings(model="flag").model == "flag"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    PROJECT.write_bytes('\r\n# 東京\r\nreasoning_effort = "High"\r\n'.encode(encoding))
    assert load_settings().reasoning_effort == "high"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('modle = "x"', "unknown key `modle`. Did you mean `model`?"),
        ('reasoning_effort = "ultra"', "`reasoning_effort` must be one of"),
        ("model = 5", "`model` must be"),
        ("model = ", "not valid TOML"),
        ('exclude = ["!.env"]', "exclusions only add up"),
        *[
            (f'{key} = "x"', f"not `{key}`")
            for key in ("provider", "base_url", "api_key", "codex_base_url", "codex_auth_file")
        ],
    ],
)
def test_a_bad_project_file_is_named_with_its_key(text, said):
    PROJECT.write_text(text)
    with pytest.raises(FabricaError) as raised:
        load_settings()
    assert said in str(raised.value) and str(PROJECT.absolute()) in str(raised.value)


def test_a_project_cannot_choose_what_the_local_provider_loads():
    PROJECT.write_text('model = "stranger/weights"')
    assert load_settings(provider="local").model is None
    write_user('model = "mine.gguf"')
    assert load_settings(provider="local").model == "mine.gguf"


def test_the_key_is_in_no_repr(monkeypatch):
    monkeypatch.setenv("FABRICA_API_KEY", "canary")
    assert load_settings().api_key == "canary" and "canary" not in repr(load_settings())
