"""Commands confined by bubblewrap. A sandbox starts empty, and holds only the system's programs and what is granted."""

import fcntl
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fabrica.core.errors import FabricaError
from fabrica.system.process import ProcessResult, run_process, run_process_async, search_path
from fabrica.system.sandbox.view import View

# Not `/` itself: a read-only mount still lets a program talk to the sockets in /run, /var and /tmp.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"),
    *("/nix/store", "/run/current-system/sw", "/home/linuxbrew/.linuxbrew", "/sys/devices/system/cpu"),
)
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_NAMESPACES = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_BARE = (*_NAMESPACES, "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")  # for probes
_MAX_ARGUMENTS = 8990  # bubblewrap takes 9,000
_FEW_PATHS = 50  # bubblewrap hides as many faster than `mounter` starts
_END_SECONDS = 2


class SandboxError(FabricaError):
    """There is no sandbox (`sandbox_unavailable`), or this one cannot be built. The command has not run."""

    code = "sandbox_error"


@dataclass(frozen=True)
class Sandbox:
    """What a command may touch. The deepest rule for a path wins, but no grant opens what is in `hide` or `protect`."""

    working_directory: Path  # writable
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    protect: Sequence[Path] = ()  # stay read-only inside a writable folder; if missing, they cannot be created
    hide: Sequence[str | Path] = ()  # a folder looks empty, and a file cannot be opened
    stand_ins: Mapping[Path, Path] = field(default_factory=dict)  # a visible file, and the one to show in its place
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # the whole environment
    private: Sequence[Path] = field(kw_only=True)  # from `private_paths`

    def run(self, command: Sequence[str], **options: Any) -> ProcessResult:
        """Takes `run_process`'s `stdin`, `timeout`, `on_stdout` and so on. No descendant outlives the call."""
        with self._built(command) as (wrapped, launch, checked):
            return checked(run_process(wrapped, **launch, **options))

    async def run_async(self, command: Sequence[str], **options: Any) -> ProcessResult:
        """When it is cancelled, every process is dead before the cancellation goes on."""
        with self._built(command) as (wrapped, launch, checked):
            return checked(await run_process_async(wrapped, **launch, **options))

    @contextmanager
    def _built(
        self, command: Sequence[str]
    ) -> Iterator[tuple[list[str], dict[str, Any], Callable[[ProcessResult], ProcessResult]]]:
        if problem := sandbox_problem():
            raise SandboxError(f"There is no sandbox: {problem}", code="sandbox_unavailable")
        with ExitStack() as cleanup:
            view = self._view(cleanup)
            hidden = [path for path in resolved(self.hide) if os.path.exists(path)]
            if len(hidden) > _FEW_PATHS and _can_mount_later():
                options = self._options(view)
                plan = view.steps_to_hide(hidden, cleanup)
            else:
                view.close(hidden, "hidden", cleanup)
                options = self._options(view)
                plan = b""
            if len(options) + len(command) > _MAX_ARGUMENTS:
                raise SandboxError("The sandbox has too many paths to hide or grant. Name folders instead of files.")
            status = _Status()
            cleanup.callback(status.close)
            options += ["--json-status-fd", str(status.descriptor)]
            wrapped, descriptors = _wrapped(command, options, plan, cleanup)
            yield wrapped, {"cwd": "/", "env": self.env, "pass_fds": [status.descriptor, *descriptors]}, status.checked

    def _system(self) -> list[Path]:
        return [Path(each) for each in (*_SYSTEM, *["/etc/resolv.conf"] * self.network) if os.path.exists(each)]

    def _view(self, cleanup: ExitStack) -> View:
        """Everything but `hide`."""
        readable = resolved(self.read)
        writable = resolved([self.working_directory, *self.write])
        private = tuple(os.path.join(each, "") for each in self.private)
        if any(f"{path}/".startswith(private) for path in (*readable, *writable)):
            raise SandboxError("The sandbox never shows the Codex home or Fabrica's own folders. Use another path.")
        homes = [str(home) for home in _homes() if home.is_dir()]
        view = View()
        view.rules |= dict.fromkeys(resolved(self._system()), "read")
        for path in (*homes, *_SYSTEM_SECRETS):
            if os.path.exists(path) and view.access(path) == "read":
                view.rules[path] = "hidden"
        view.rules |= dict.fromkeys(readable, "read")
        view.rules |= dict.fromkeys(writable, "write")
        for home in homes:  # a grant of /home or / does not name it
            view.rules.setdefault(home, "hidden")
        view.close(resolved(self.protect), "read", cleanup)
        view.close(resolved(self.private), "hidden", cleanup)
        return view

    def _options(self, view: View) -> list[str]:
        options = [*_NAMESPACES, *["--share-net"] * self.network]
        options += view.arguments([*self._system(), *self.read, self.working_directory, *self.write])
        for path, stand_in in self.stand_ins.items():
            options += ["--ro-bind", str(stand_in), str(_real(path))]
        return [*options, "--chdir", str(_real(self.working_directory))]


def sandbox_problem() -> str | None:
    """Why no sandbox can be built here, and the fix; None if one can. It is tried once a process."""
    if sys.platform != "linux":
        return "bubblewrap runs only on Linux."
    if not (program := _bubblewrap()):
        return "bubblewrap is not installed. Install it, such as with `apt install bubblewrap`."
    return _probe(program)


def installation(program: Path) -> list[Path]:
    """What an interpreter needs to read to start, found without running it: uv and pyenv keep theirs in the home."""
    prefixes = [each.parent.parent for each in (program, _real(program)) if each.parent.name == "bin"]
    with suppress(OSError, UnicodeError):  # a virtual environment names the Python that it was made from
        for line in (program.parent.parent / "pyvenv.cfg").read_text().splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home" and Path(value.strip()).name == "bin":
                prefixes.append(Path(value.strip()).parent)
    if program == Path(sys.executable):
        prefixes += map(Path, (sys.prefix, sys.base_prefix, sys.base_exec_prefix))
    shared = [*(home / ".local" for home in _homes()), _real(Path.cwd())]
    needed = [program]
    for prefix in dict.fromkeys(prefixes):
        # Such a prefix holds the user's own files too.
        if not (prefix / "lib").is_dir() or any(folder.is_relative_to(_real(prefix)) for folder in shared):
            needed += (prefix / name for name in ("bin", "lib", "lib64", "pyvenv.cfg"))
        else:
            needed.append(prefix)
    return [path for path in needed if path.exists()]


class _Status:
    """What bubblewrap reports: the sandbox's first process, and an exit code if the command was started."""

    def __init__(self) -> None:
        self.descriptor = _temporary_file(b"")

    def checked(self, result: ProcessResult) -> ProcessResult:
        if result.returncode > 0 and "exit-code" not in self._report():
            raise SandboxError(f"The sandbox could not start the command: {_complaint(result)}")
        return result

    def close(self) -> None:
        """The first process ends only after all the others, so wait for it."""
        deadline = time.monotonic() + _END_SECONDS
        with suppress(KeyError, OSError):  # it never started, or it is gone
            state = Path(f"/proc/{self._report()['child-pid']}/stat")
            while not state.read_bytes().rpartition(b") ")[2].startswith(b"Z") and time.monotonic() < deadline:
                time.sleep(0.002)
        os.close(self.descriptor)

    def _report(self) -> dict[str, int]:
        report: dict[str, int] = {}
        with suppress(ValueError):
            for line in os.pread(self.descriptor, 4096, 0).splitlines():
                report |= json.loads(line)
        return report


def _wrapped(
    command: Sequence[str], options: Sequence[str], plan: bytes, cleanup: ExitStack
) -> tuple[list[str], list[int]]:
    """The command line that runs `command` in the sandbox, and the descriptors that it needs."""
    bubblewrap = [_bubblewrap() or "bwrap", *options, "--"]
    if not plan:
        return [*bubblewrap, *command], []
    from fabrica.system.sandbox import mounter

    descriptor = _temporary_file(plan)
    cleanup.callback(os.close, descriptor)
    script = [sys.executable, "-I", "-S", mounter.__file__, str(descriptor)]
    return [*script, *bubblewrap, *mounter.GATE, *command], [descriptor]


@cache
def _can_mount_later() -> bool:
    """Whether `mounter` works here. A setuid bubblewrap or a security module may forbid it."""
    with ExitStack() as cleanup, suppress(OSError, ImportError):
        command, descriptors = _wrapped(["/bin/sh", "-c", "test -c /etc/passwd"], _BARE, b"f/etc/passwd", cleanup)
        return run_process(command, cwd="/", env={}, timeout=20, pass_fds=descriptors).returncode == 0
    return False


def _temporary_file(content: bytes) -> int:
    """A descriptor above 9, which `mounter` keeps for itself. Not a memfd: some builds of Python have none."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 10)


def _bubblewrap() -> str | None:
    return shutil.which("bwrap", path=search_path())


@cache
def _probe(program: str) -> str | None:
    try:
        result = run_process([program, *_BARE, "/bin/sh", "-c", ":"], cwd="/", env={}, timeout=20)
    except OSError as error:
        return f"bubblewrap cannot be started ({error.strerror}). Install it again."
    if result.returncode:
        return f"bubblewrap does not work here ({_complaint(result)}). It needs unprivileged user namespaces."
    return None


def _complaint(result: ProcessResult) -> str:
    return result.stderr.decode(errors="replace").strip().removeprefix("bwrap: ")[:300] or "it gave no reason"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def resolved(paths: Sequence[str | Path]) -> list[str]:
    """As `realpath` gives them, but a folder that thousands of them share is looked at once."""

    @cache
    def resolve(path: str) -> str:
        parent, _, name = path.rpartition("/")
        if not parent or name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return f"{resolve(parent).rstrip('/')}/{name}"

    return [resolve(os.path.expanduser(path)) for path in paths]


def _homes() -> set[Path]:
    """$HOME, and the account's own where that differs."""
    import pwd

    homes = {_real(Path("~"))}
    with suppress(KeyError):
        homes.add(_real(Path(pwd.getpwuid(os.getuid()).pw_dir)))
    return homes - {Path("/"), Path("/tmp")}
