"""What passes outside with no network passes inside, with no secret in reach and no cache of the user's changed."""

import base64
import os
import pwd
import re
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.interop.sandbox.projects import PROJECTS, SECRET, outside
from tests.support import TOOLS, program
from tests.support.workspace import caller, make, tree

CREDENTIALS = (
    *(".ssh/id_ed25519", "notes.txt", ".netrc", ".pypirc", ".local/share/uv/credentials/credentials.toml"),
    *(".config/pnpm/auth.ini", ".cargo/credentials.toml", ".cargo/credentials", ".m2/settings-security.xml"),
    *(".git-credentials", ".npm/_logs/old.log"),
)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(autouse=True)
def machine(home, monkeypatch):
    """A project in the home, as most are, and none of this machine's own registries."""
    for name in filter(re.compile(r"(?i)(pip|uv|npm|cargo|maven|go)_?|virtual_env").match, list(os.environ)):
        monkeypatch.delenv(name)
    programs = [
        TOOLS.resolve() / "uv/bin",
        TOOLS.resolve() / "npm-sandbox/node_modules/.bin",
        Path(sys.base_prefix, "bin"),
    ]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, programs), os.environ["PATH"]]))
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{pwd.getpwuid(os.getuid()).pw_dir}/.rustup"))
    monkeypatch.setenv("MAVEN_OPTS", f"-Duser.home={home} -XX:TieredStopAtLevel=1")  # Java does not look at HOME
    monkeypatch.setenv("PIP_BREAK_SYSTEM_PACKAGES", "1")
    (home / "code/app").mkdir(parents=True)
    monkeypatch.chdir(home / "code/app")


@pytest.mark.parametrize("toolchain", PROJECTS)
def test_a_project_builds_and_passes_inside_as_outside(toolchain, home, tmp_path):
    program(toolchain)
    project = PROJECTS[toolchain]
    with serving(tmp_path) as url:
        project.write(tmp_path, url)
        outside(project.fetch)
    assert project.passed in outside(project.test)
    outside(project.clean)
    make({home / name: f'token = "{SECRET}"' for name in CREDENTIALS})
    before = users_files(home)

    call = caller()
    result = call("run_command", command=project.test, timeout=300)
    assert (result.status, project.passed in result.result_text) == ("success", True), result.result_text

    # What a command can read goes to the workspace, since its output would be masked.
    call(
        "run_command", command="find ~ /tmp .npmrc -type f ! -path '*/code/app/*' -size -64k | xargs cat | base64 >all"
    )
    everything = base64.b64decode(Path("all").read_bytes())
    assert len(everything) > 1000 and SECRET.encode() not in everything
    assert users_files(home) == before


def users_files(home):
    return {name: content for name, content in tree(home).items() if not name.startswith("code/")}
