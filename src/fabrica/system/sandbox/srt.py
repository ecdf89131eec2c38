"""The same policy on macOS, through `srt`, the command of Anthropic's sandbox-runtime. It writes Seatbelt's profiles.

It cannot show one file in another's place. So HOME is another folder, with links to the toolchains; they are
read-only, and caches start empty. It has no private network either, so a command cannot serve.
"""

import json
import os
import re
import secrets
import shutil
import socket
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from fabrica.system.paths import homes, resolved
from fabrica.system.process import ProcessResult, run_process, search_path
from fabrica.system.sandbox.bubblewrap import Sandbox
from fabrica.system.sandbox.enclosure import Enclosure, SandboxError, enclosures_folder

_USERS_FILES = ("/Users", "/home", "/Volumes", "/mnt", "/media", "/tmp", "/var/tmp")
_GLOB = re.compile(r"[*?\[\]]")
_PROBE_SECONDS = 30
# The last part must work, so that a runner that runs nothing does not pass.
_PROBE = 'echo >"$1/written"; cat "$1/secret" .env; echo >"/dev/tcp/127.0.0.1/$2"; echo >inside'


def run(sandbox: Sandbox, command: Sequence[str], **options: Any) -> ProcessResult:
    """As `Sandbox.run`, for a sandbox that has an enclosure and no network."""
    assert sandbox.enclosure and not sandbox.network
    home = _private_home(sandbox, sandbox.enclosure)
    temporary = sandbox.enclosure.storage("blank", "/tmp")
    env = {**sandbox.env, "HOME": home, "TMPDIR": temporary}
    for path in (*sandbox.blank, *sandbox.caches):  # they cannot be written, so their defaults in HOME serve instead
        if not any(layer.is_relative_to(path) for layer in sandbox.layers):
            env = {name: value for name, value in env.items() if value != str(path)}
    # srt itself is not confined, so it gets nothing that a command can write: not that HOME, nor the workspace's PATH.
    outer = {"PATH": search_path(), "HOME": os.path.expanduser("~")}
    with tempfile.NamedTemporaryFile("w", dir=sandbox.enclosure.folder, suffix=".json") as settings:
        json.dump(_settings(sandbox, [home, temporary]), settings)
        settings.flush()
        inner = ["/usr/bin/env", *(f"{name}={value}" for name, value in env.items()), *command]
        wrapped = [_program(search_path()) or "srt", "--settings", settings.name, "--", *inner]
        return run_process(wrapped, cwd=sandbox.working_directory, env=outer, **options)


def problem() -> str | None:
    """Why `srt` cannot be trusted on this machine, and the fix; None if it can. It is tried once a process."""
    return _probe(search_path())


def _settings(sandbox: Sandbox, own: Sequence[str]) -> dict[str, Any]:
    roots = resolved([sandbox.working_directory, *sandbox.write])
    readable = [*roots, *own, *resolved([*sandbox.read, *sandbox.layers, *sandbox.aliases.values()])]
    protected = resolved(sandbox.protect)
    if odd := next(filter(_GLOB.search, [*readable, *protected]), None):
        raise SandboxError(f"srt would take {odd} for a pattern. Use a folder without *, ? or [ ] in its path.")
    elsewhere = resolved([*filter(os.path.isdir, _USERS_FILES), *homes(), enclosures_folder().parent])
    closed = resolved([*sandbox.hide, *sandbox.private, *filter(os.path.exists, sandbox.stand_ins)])
    closed = [_GLOB.sub("?", path) for path in closed]
    return {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {
            "denyRead": [*elsewhere, *closed],
            "allowRead": [*readable, _installation()],
            "allowWrite": [*own] if sandbox.read_only else [*own, *roots],
            "denyWrite": [*protected, *closed],
        },
    }


def _private_home(sandbox: Sandbox, enclosure: Enclosure) -> str:
    """It is filled only once: later, a command may have put links in it that lead anywhere."""
    folder = enclosure.folder / "home"
    real_home = os.path.expanduser("~")
    with suppress(FileExistsError):
        folder.mkdir()
        for path in (*sandbox.stand_ins, *sandbox.read, *sandbox.layers):
            if path.is_relative_to(real_home) and not path.is_relative_to(sandbox.working_directory):
                _place(folder / path.relative_to(real_home), path, sandbox.stand_ins.get(path))
    return str(folder)


def _place(copy: Path, original: Path, content: bytes | None) -> None:
    if not os.path.lexists(copy) and not any(parent.is_symlink() for parent in copy.parents):
        copy.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            copy.symlink_to(original)
        else:
            copy.write_bytes(content)


@cache
def _program(path: str) -> str | None:
    return shutil.which("srt", path=path)


def _installation() -> str:
    """srt's own package, which has helpers that run inside its sandbox."""
    program = Path(os.path.realpath(_program(search_path()) or "srt"))
    return str(program.parent.parent / "vendor")


@cache
def _probe(path: str) -> str | None:
    if not _program(path):
        return "sandbox-runtime is not installed. Install it with `npm install -g @anthropic-ai/sandbox-runtime`."
    secret = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory() as outside,
        tempfile.TemporaryDirectory() as workspace,
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(Enclosure(())) as enclosure,
    ):
        Path(outside, "secret").write_text(secret)
        Path(workspace, ".env").write_text(secret)
        sandbox = Sandbox(Path(workspace), hide=[Path(workspace, ".env")], private=(), enclosure=enclosure)
        command = ["/bin/bash", "-c", _PROBE, "probe", outside, str(server.getsockname()[1])]
        try:
            result = run(sandbox, command, timeout=_PROBE_SECONDS)
        except (OSError, SandboxError) as error:
            return f"srt cannot be started ({error})."
        complaint = result.stderr.decode(errors="replace").strip()[:300]
        failures = {
            "wrote outside its folder": Path(outside, "written").exists(),
            "read a secret": secret.encode() in result.stdout,
            "connected to a server": _has_caller(server),
            f"did not run ({complaint})": not Path(workspace, "inside").exists(),
        }
    failed = [failure for failure, has_happened in failures.items() if has_happened]
    return f"srt is not trusted here: a test command {' and '.join(failed)}." if failed else None


def _has_caller(server: socket.socket) -> bool:
    server.setblocking(False)
    with suppress(BlockingIOError), server.accept()[0]:
        return True
    return False
