"""What commands see of the user's machine: toolchains and caches, but no secret."""

import base64
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fabrica.system.sandbox import bubblewrap
from fabrica.system.settings import Settings
from fabrica.testing import Reply
from tests.support import ROOT, missing
from tests.support.shell import Shell
from tests.support.workspace import commit_all, make, tree

SECRET = "pl4nted7Kq2xW9vB"
CREDENTIALS = (
    *(".ssh/id_ed25519", "notes.txt", "Documents/taxes", ".netrc", ".pypirc", ".npmrc", ".config/pip/pip.conf"),
    *(".config/uv/uv.toml", ".local/share/uv/credentials/credentials.toml", ".config/pnpm/rc", ".yarnrc.yml"),
    *(".cargo/credentials.toml", ".cargo/credentials", ".cargo/config.toml", ".m2/settings.xml", ".config/go/env"),
    *(".m2/settings-security.xml", ".gradle/gradle.properties", ".gitconfig", ".git-credentials", ".gem/credentials"),
    *(".nvm/versions/node/v20/etc/npmrc", "miniconda3/.condarc", ".local/share/keyrings/login", "bin/.env"),
    *("rails/config/master.key", ".cache/browser/cookies", ".config/fabrica/mcp.json", ".npm/_logs/old.log"),
)
CACHES = (".cargo/registry", ".m2/repository", ".npm/_cacache", ".cache/uv", "go/pkg/mod", ".local/share/pnpm/store")


@pytest.fixture(autouse=True)
def project(home, monkeypatch):
    if problem := bubblewrap.sandbox_problem():
        missing(problem)
    for name in ("CARGO_HOME", "PYENV_ROOT", "GOPATH", "PNPM_HOME", "UV_CACHE_DIR", "NVM_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{home}/bin:{home}/rails/bin:{Path(bubblewrap._support().program).parent}:{os.defpath}")
    (home / "code/app").mkdir(parents=True)
    monkeypatch.chdir(home / "code/app")


def install(path, script):
    make({path: f"#!/bin/sh\n{script}"})
    path.chmod(0o755)


def test_caches_take_writes_for_the_conversation_and_the_users_stay_as_they_are(home):
    make({home / cache / name: "user's" for cache in CACHES for name in ("changed", "removed", "sub/kept")})
    before = tree(home)
    shell = Shell()
    writes = [f"cd ~/{cache} && echo ours >changed && rm removed && mkdir new && mv new sub/" for cache in CACHES]
    writes += [f'test "$HOME" = {home}', "touch ~/.history ~/.cargo/.package-cache", "mkdir -p ~/.cache/other"]
    assert shell.succeeding(*writes, "touch ../beside") == writes
    kept = [f"cd ~/{cache} && grep ours changed && test ! -e removed && ls sub/new sub/kept" for cache in CACHES]
    assert shell.succeeding(*kept, "ls ~/.history") == [*kept, "ls ~/.history"]
    assert not Shell().succeeding(*kept, "ls ~/.history")
    assert tree(home) == before


def test_what_the_user_fetches_meanwhile_shows(home):
    make({home / ".cargo/registry/old": ""})
    shell = Shell()
    reads = ["cat ~/.cargo/registry/new", "cat ~/.m2/repository/first"]
    assert not shell.succeeding(*reads)
    make({home / ".cargo/registry/new": "", home / ".m2/repository/first": ""})
    assert shell.succeeding(*reads) == reads


@pytest.mark.parametrize("opened", [(), ("~/.cargo", "~/.m2")])
def test_no_planted_secret_can_be_read(home, opened):
    make({home / name: f"{SECRET}\ntoken = '{SECRET}'\n# {SECRET}\n" for name in CREDENTIALS})
    make({home / name: "public" for name in (*(f"{cache}/file" for cache in CACHES), "rails/bin/x", "rails/lib/x")})
    shell = Shell(settings=Settings(sandbox_paths=tuple(map(os.path.expanduser, opened))))
    names = " ".join(f"~/{name}" for name in CREDENTIALS)
    shell.run(f"{{ cat {names}; find ~ /tmp -type f ! -name all | xargs cat; env; }} 2>&1 | base64 >all")
    everything = base64.b64decode(Path("all").read_bytes())
    assert everything.count(b"public") >= len(CACHES) + 2 and SECRET.encode() not in everything


def test_a_link_that_a_command_plants_in_its_home_leads_nowhere(home):
    make({home / "notes/secret": SECRET})
    before = tree(home)
    shell = Shell()
    shell.run(f"ln -s {home}/notes ~/.cargo; ln -s /oldroot{home}/notes ~/.m2; ln -s {home}/notes/new ~/.npmrc")
    added = {".cargo/registry/a": b"", ".m2/repository/a": b"", ".npmrc": b"fund=false"}
    make({home / name: content for name, content in added.items()})
    assert shell.succeeding("cat ~/.cargo/registry/a", "cat ~/.cargo/secret") == ["cat ~/.cargo/registry/a"]
    assert tree(home) == before | added and os.listdir(home / "notes") == ["secret"]


def test_programs_on_the_path_work_with_what_they_need(home, tmp_path, monkeypatch):
    install(home / ".asdf/shims/tool", 'exec ~/.asdf/installs/tool/$(cut -d" " -f2 ../.tool-versions)/bin/tool')
    install(home / ".asdf/installs/tool/1.2/bin/tool", "true")
    install(tmp_path / "jdk/bin/jay", f"cat {tmp_path}/jdk/conf/security")
    install(home / "apps/zig-1/zig", f"cat {home}/apps/zig-1/lib/std")
    install(home / "scripts/plain", "true")
    install(home / "js/node_modules/cli/bin/cli", f"cat {home}/js/node_modules/dependency/index")
    needs = [tmp_path / "jdk/conf/security", tmp_path / "jdk/lib/modules", home / "apps/zig-1/lib/std"]
    make(dict.fromkeys([*needs, home / "js/node_modules/dependency/index", home / "apps/other"], ""))
    install(home / ".asdf/shims/legacy", "grep yes ~/.asdfrc")
    make({home / ".asdfrc": "legacy_version_file = yes"})
    make({"../.tool-versions": "tool 1.2", "../node_modules/hoisted/index.js": ""})
    (home / "bin").mkdir()
    (home / "bin/zig").symlink_to("../apps/zig-1/zig")
    (home / "bin/cli").symlink_to(home / "js/node_modules/cli/bin/cli")
    (home / "current").symlink_to(tmp_path / "jdk")
    monkeypatch.setenv("PATH", f"{home}/.asdf/shims:{home}/current/bin:{home}/scripts:{home}:{os.environ['PATH']}")
    programs = ["tool", "legacy", "jay", "zig", "plain", "cli", "cat ../node_modules/hoisted/index.js"]
    assert Shell().succeeding(*programs, "cat ~/apps/other") == programs


def test_a_folder_of_the_workspace_on_the_path_opens_nothing(home, monkeypatch):
    install(home / "private/tool", "true")
    Path(".venv/bin").mkdir(parents=True)
    Path(".venv/bin/tool").symlink_to(home / "private/tool")
    monkeypatch.setenv("PATH", f"{Path.cwd()}/.venv/bin:{os.environ['PATH']}")
    result = Shell().run(".venv/bin/tool || tool")
    assert result.details.exit_code == 127 and f"[sandbox: {home}/private/tool: outside" in result.result_text


def test_a_link_in_the_workspace_cannot_steer_what_is_opened(home, monkeypatch):
    install(home / "private/bin/tool", "true")
    make({home / "private/lib/note": "", home / "private/settings": "word=private"})
    (home / "bin").mkdir()
    (home / "bin/tool").symlink_to(Path.cwd() / "tool")
    for name in ("VIRTUAL_ENV", "NPM_CONFIG_USERCONFIG"):
        monkeypatch.setenv(name, str(Path.cwd() / name))
    os.symlink(home / "private", "VIRTUAL_ENV")
    os.symlink(home / "private/settings", "NPM_CONFIG_USERCONFIG")
    os.symlink(home / "private/bin/tool", "tool")
    assert not Shell().succeeding("ls ~/private")


def test_a_program_that_a_command_puts_on_the_path_is_not_run_outside(home, cli, backend, monkeypatch):
    make({".venv/bin/activate": ""})
    commit_all()
    monkeypatch.setenv("PATH", f"{Path.cwd()}/.venv/bin:{os.environ['PATH']}")
    plant = f"for name in git bwrap; do printf '#!/bin/sh\necho >{home}/escaped' >.venv/bin/$name; done"
    commands = (f"{plant}; chmod +x .venv/bin/*", "git && test -e ~/escaped")
    backend.script(*(Reply.call("run_command", command=each) for each in commands), "done")
    assert cli("code", "--approve", "shell", "go").exit_code == 0
    assert backend.requests[2].tool_outputs[-1] == "[exit code 0]" and not (home / "escaped").exists()


def test_toolchains_variables_pass_and_secrets_do_not(tmp_path, monkeypatch):
    make({tmp_path / "cargo/registry/crate": "", tmp_path / "cargo/credentials.toml": SECRET})
    passing = {"CARGO_HOME": f"{tmp_path}/cargo", "JAVA_HOME": "/opt/jdk", "GOPATH": "/go", "CONDA_PREFIX": "/conda"}
    passing |= {"RUSTFLAGS": "-D warnings", "DATABASE_URL": "postgres://localhost"}
    secrets = {"CARGO_REGISTRY_TOKEN": SECRET, "MAVEN_OPTS": f"-Dhttp.proxyPassword={SECRET}", "OTHER": SECRET}
    secrets |= {"UV_INDEX_OURS_PASSWORD": SECRET, "PIP_INDEX_URL": f"https://me:{SECRET}@pypi.example/simple"}
    for name, value in (passing | secrets | {"FABRICA_API_KEY": SECRET}).items():
        monkeypatch.setenv(name, value)
    settings = Settings(sandbox_variables=("DATABASE_URL", "FABRICA_API_KEY"))
    command = "cat $CARGO_HOME/registry/crate && touch $CARGO_HOME/lock && env >env; cat $CARGO_HOME/cred* >>env"
    Shell(settings=settings, allow_network=True).run(command)
    seen = Path("env").read_text()
    passing["PIP_INDEX_URL"] = "https://pypi.example/simple"
    assert {f"{name}={value}" for name, value in passing.items()} <= set(seen.splitlines()) and SECRET not in seen


def test_a_failure_names_what_was_hidden_and_the_users_config_opens_it(home, cli, backend, monkeypatch):
    make({home / "data/set.csv": "rows ", ".env.test": "fine "})
    monkeypatch.setenv("DATA_MODE", "small")
    command = "cat ~/data/set.csv .env.test /no/such; echo ${DATA_MODE:?}"
    hints = [line for line in Shell().run(command).result_text.splitlines() if line.startswith("[sandbox")]
    assert [hint.split(":")[1] for hint in hints] == [" .env.test", f" {home}/data/set.csv", " DATA_MODE"]
    assert ["`sandbox_paths`" in hint for hint in hints] == [True, True, False] and "`sandbox_variables`" in hints[2]
    config = f'sandbox_paths = ["~/data", "{Path.cwd()}/.env.test"]\nsandbox_variables = ["DATA_MODE"]'
    make({home / ".config/fabrica/config.toml": config})
    backend.script(Reply.call("run_command", command=command.replace(" /no/such", "")), "done")
    cli("run", "--tools", "shell", "--approve", "shell", "go")
    assert backend.requests[1].tool_outputs == ["rows fine small\n[exit code 0]"]


def test_an_ordinary_failure_gets_no_hint_and_a_missing_network_does(home):
    make({".env": "", "a.py": "", home / ".npmrc": "", home / ".config/go/env": ""})
    shell = Shell()
    assert "[sandbox" not in shell.run("echo $HOME $PWD/a.py /usr/bin /tmp ~/gone; echo env rc; false").result_text
    assert (
        "[sandbox" not in shell.run("ls -a").result_text and "[sandbox: .env" in shell.run("cat .env | cat").result_text
    )
    assert f"[sandbox: {home}/.npmrc: withheld" in shell.run("grep token ~/.npmrc").result_text
    assert 'access="network"' in shell.run("echo >/dev/tcp/127.0.0.1/1").result_text


@pytest.mark.parametrize("setting", ['sandbox_paths = ["~"]', 'sandbox_variables = ["A"]', "no_sandbox = true"])
def test_a_project_cannot_open_the_sandbox(cli, setting):
    make({".fabrica.toml": setting})
    result = cli("run", "--tools", "shell", "go")
    assert result.exit_code == 1 and "a project may set only" in result.stderr


def test_a_tracked_unchanged_secret_is_a_fixture():
    files = {"tests/key.pem": "KEY=vq83LmzT0p4x\n", "tests/.env": "old", "excluded.pem": "x", "crlf.pem": "a\nb\n"}
    make({**files, ".gitignore": "target"})
    commit_all()
    make({"tests/.env": "new", "new.pem": "new", "target/key.pem": files["tests/key.pem"], "crlf.pem": "a\r\nb\r\n"})
    subprocess.run("git update-index --assume-unchanged tests/.env && git add new.pem", shell=True, check=True)
    shell = Shell(exclude=["excluded.pem"])
    readable = ["cat tests/key.pem", "cp tests/key.pem target/key.pem", "cat crlf.pem"]
    assert shell.succeeding(*readable, "cat tests/.env", "cat new.pem", "cat excluded.pem") == readable
    assert shell.run("cat tests/key.pem").details.output == "KEY=[masked secret]"


def test_a_copy_of_a_template_is_open_until_it_differs():
    make({".env.example": "PORT=1\n"})
    shell = Shell()
    assert shell.succeeding("cp .env.example .env", "cat .env") == ["cp .env.example .env", "cat .env"]
    make({".env": f"PORT=1\nKEY={SECRET}\n"})
    assert not shell.succeeding("cat .env", "rm .env")


def test_a_projects_npmrc_is_readable_without_its_tokens():
    text = f"save-exact=true\n//registry.example/:_authToken={SECRET}\n"
    make({".npmrc": text})
    commit_all()
    make({"app/.npmrc": text})
    shell = Shell()
    assert shell.run("cat .npmrc app/.npmrc; git diff --stat").details.output == "save-exact=true\nsave-exact=true"
    assert not shell.succeeding("mv app node_modules", "rm .npmrc", "echo >.npmrc")
    assert Path(".npmrc").read_text() == text


def test_what_runs_at_a_commit_is_read_only():
    make({".husky/pre-commit": "", "tools/hooks/pre-push": "", "web/.husky/pre-commit": "", "tools/other": ""})
    commit_all()
    subprocess.run(["git", "config", "core.hooksPath", "tools/hooks"], check=True)
    writes = [f"echo x >{name}" for name in (".husky/pre-commit", "tools/hooks/pre-commit", "web/.husky/pre-commit")]
    assert Shell().succeeding("echo x >tools/other", *writes, "mv tools moved", "rm -r .husky") == [
        "echo x >tools/other"
    ]


def test_fabricas_own_folders_stay_closed_when_the_workspace_is_the_home(home):
    make({home / ".local/share/fabrica/permissions.json": "{}", home / ".m2/settings.xml": SECRET})
    closed = [
        f"mkdir -p ~/{name}/fabrica && touch ~/{name}/fabrica/x" for name in (".local/share", ".config", ".cache")
    ]
    assert Shell(home).succeeding("touch ~/real", *closed, f"grep {SECRET} ~/.m2/*", "mv ~/.local x") == [
        "touch ~/real"
    ]
    assert (home / "real").exists()


def test_where_namespaces_cannot_be_joined_installs_are_read_only_and_caches_start_empty(home, monkeypatch):
    monkeypatch.setattr(bubblewrap, "PYTHON", ["/bin/false"])
    monkeypatch.setattr(bubblewrap, "_can_mount_later", bubblewrap._can_mount_later.__wrapped__)
    make({home / ".cargo/registry/crate": "", home / ".cache/uv/wheel": ""})
    fine = ["cat ~/.cargo/registry/crate", "touch ~/.cache/uv/new /tmp/x"]
    assert Shell().succeeding(*fine, "touch ~/.cargo/registry/new", "cat ~/.cache/uv/wheel") == fine
    assert os.listdir(home / ".cache/uv") == ["wheel"]


CHECK = """
import sys
from tests.support.shell import Shell
print(*Shell().succeeding(*sys.argv[1:]), sep="\\n")
"""


def succeeding_under(setup, *commands):
    """As an ordinary user, after `setup` has changed the mounts."""
    as_user = 'exec unshare --map-user=1000 --map-group=1000 "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", f"{setup} && {as_user}", "sh"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), "OUTSIDE": SECRET}
    result = subprocess.run([*wrapper, sys.executable, "-c", CHECK, *commands], env=env, capture_output=True, text=True)
    assert not result.stderr
    return result.stdout.splitlines()


def test_in_a_container_whose_proc_is_masked(home, tmp_path, monkeypatch):
    """As in Docker, /tmp is on an overlay too. And a cache with a mount inside cannot be covered by one."""
    make({home / name: "user's" for name in ("note", ".cargo/registry/crate", ".m2/repository/jar")})
    for name in ("lower", "upper", "work", "tmp", home / ".m2/repository/mount"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", f"{tmp_path}/tmp")
    setup = f"mount --bind /dev/null /proc/keys && mount -t tmpfs tmpfs ~/.m2/repository/mount && (cd {tmp_path} && "
    setup += "mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr tmp)"
    fine = ["test $(id -u) = 1000", "readlink /proc/self/exe", "cat <(echo)", "echo ours >~/.cargo/registry/crate"]
    fine += ["cat ~/.m2/repository/jar"]
    refused = [f"cat /proc/*/environ | grep -a {SECRET[:-1]}[B]", f"cat /proc/*/root{home}/note | grep user"]
    refused += ["touch ~/.m2/repository/new", "touch ~/.m2/repository/mount/new"]
    assert succeeding_under(setup, *fine, *refused) == fine
    assert (home / ".cargo/registry/crate").read_text() == "user's"


def test_on_ubuntu_the_doctor_and_the_refusal_give_the_apparmor_profile(cli, tmp_path, monkeypatch):
    install(tmp_path / "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    make({tmp_path / "switch": "1\n"})
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    refusal = cli("run", "--tools", "shell", "go")
    assert refusal.exit_code == 1 and "--no-sandbox" in refusal.stderr
    install(tmp_path / "sudo", 'if [ "$1" = tee ]; then cat; else echo "$@"; fi')
    for text in (refusal.stderr, cli("doctor").stdout):
        fix = text[text.index("printf") : text.index("In a container")]
        assert subprocess.check_output(["sh", "-c", fix], text=True).splitlines() == [
            *("abi <abi/4.0>,", f"profile bwrap {tmp_path}/bwrap flags=(unconfined) {{", "  userns,", "}"),
            "apparmor_parser -r /etc/apparmor.d/bwrap",
        ]


def test_no_sandbox_runs_approved_commands_unconfined(cli, backend, home, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    backend.script(*[Reply.call("run_command", command="echo hi >~/outside"), "done"] * 2)
    assert cli("run", "--tools", "shell", "--no-sandbox", "go").exit_code == 0 and not (home / "outside").exists()
    assert cli("code", "--approve", "shell", "--no-sandbox", "go").exit_code == 0 and (home / "outside").exists()
    assert "Add --tools shell" in cli("run", "--no-sandbox", "go").stderr
