import random
import tomllib
from pathlib import Path

import pytest

from fabrica.system.sandbox.redaction import without_secrets
from tests.support.workspace import make

SECRET = "pl4nted7Kq2xW9vB"
FILES = {
    ".npmrc": (
        f"; {SECRET}\nregistry = https://me:{SECRET}@npm.example/\n//npm.example/:_authToken={SECRET}\n_auth={SECRET}\n"
        f'@a:registry=https://npm.example/{SECRET}/\nkey="-----BEGIN\n{SECRET}==\n"\nhoist-pattern[]=*types*\n',
        "registry = https://npm.example/\nhoist-pattern[]=*types*\n",
    ),
    "pip.conf": (
        f"\ufeff[global]\r\nextra-index-url =\r\n  https://{SECRET}@a.example/?sig={SECRET}\r\n"
        f"timeout: 9 # {SECRET}\r\n",
        "[global]\nextra-index-url =\n  https://a.example/\ntimeout: 9 \n",
    ),
    "config.toml": (
        f'[registry]\ntoken = "{SECRET}"\n[env]\nA = "{SECRET}"\n[[index]]\nurl = "https://a:{SECRET}@é.example"\n'
        f'"https://{SECRET}@host" = 1\ndefault = true\n',
        '"registry" = {}\n"index" = [{"url" = "https://é.example", "default" = true}]\n',
    ),
    "settings.xml": (
        f'<settings xmlns="urn:maven" a="{SECRET}"><!-- {SECRET} -->'
        f"<servers><server><id>{SECRET}</id></server></servers>"
        f"<mirrors><mirror><id>ours</id><url>https://a:{SECRET}@maven.example</url></mirror></mirrors></settings>",
        "<settings><mirrors><mirror><id>ours</id><url>https://maven.example</url></mirror></mirrors></settings>\n",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_settings_stay_and_secrets_go(name):
    text, expected = FILES[name]
    make({name: text})
    assert without_secrets(Path(name)).decode() == expected


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_lost_or_swapped_lines_leaks_nothing(name):
    generator = random.Random(27)
    lines = FILES[name][0].replace("><", ">\n<").splitlines()
    for _ in range(60):
        kept = [line for line in lines if generator.random() < 0.8]
        make({name: "\n".join(kept)[: generator.choice([None, generator.randrange(300)])]})
        redacted = without_secrets(Path(name)).decode()
        if name == "config.toml":
            tomllib.loads(redacted)
        assert SECRET not in redacted or not {"[env]", "<servers>"} & set(kept), kept
