"""Commands confined by bubblewrap. A sandbox starts empty, and holds only the system's programs and what is granted."""

import fcntl
import json
import marshal
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fabrica.system.paths import homes, resolved
from fabrica.system.process import ProcessResult, run_process, search_path
from fabrica.system.sandbox import mounter
from fabrica.system.sandbox.enclosure import PYTHON, Enclosure, SandboxError, enclosures_folder
from fabrica.system.sandbox.view import TMP, View

# Not `/` itself: a read-only mount still lets a program talk to the sockets in /run, /var and /tmp.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"),
    *("/nix/store", "/run/current-system/sw", "/home/linuxbrew/.linuxbrew", "/sys/devices/system/cpu"),
)
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
_NAMESPACES = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_OWN_PROC = ("--proc", "/proc")
# A container that masks parts of /proc allows no new one. From another user namespace, the old one shows only the
# command lines of other processes: not their environment, memory or files.
_HOSTS_PROC = ("--unshare-user", "--ro-bind", "/proc", "/proc")
_MAX_ARGUMENTS = 8990  # bubblewrap takes 9,000
_FEW_PATHS = 50  # bubblewrap hides as many faster than `mounter` does
_END_SECONDS = 2
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_FIX = """AppArmor forbids it, as on Ubuntu 24.04. Allow it with:
  printf '%s\\n' 'abi <abi/4.0>,' 'profile bwrap {program} flags=(unconfined) {{' '  userns,' '}}' \\
    | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap"""


@dataclass(frozen=True)
class Sandbox:
    """What a command may touch. The deepest rule for a path wins, but no grant opens what is in `hide` or `protect`."""

    working_directory: Path  # writable, unless `read_only`
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    protect: Sequence[Path] = ()  # stay read-only inside a writable folder; if missing, they cannot be created
    hide: Sequence[str | Path] = ()  # a folder looks empty, and a file cannot be opened
    stand_ins: Mapping[Path, bytes] = field(default_factory=dict, repr=False)  # a file, and what it seems to hold
    network: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)  # the whole environment
    private: Sequence[Path] = field(kw_only=True)  # from `private_paths`
    read_only: bool = False  # the working directory and `write` can only be read
    enclosure: Enclosure | None = None  # keeps /tmp and what follows from one command to the next
    blank: Sequence[Path] = ()  # folders that start empty and writable, as /tmp does
    layers: Sequence[Path] = ()  # readable, and writes stay in the enclosure; read-only where that is impossible
    caches: Sequence[Path] = ()  # the same, but empty where that is impossible
    aliases: Mapping[str, Path] = field(default_factory=dict)  # a path in /tmp, and the folder to show there, read-only
    shares_loopback: bool = True  # with the enclosure's other commands

    def run(self, command: Sequence[str], **options: Any) -> ProcessResult:
        """Takes `run_process`'s `stdin`, `timeout`, `on_stdout` and so on. No descendant outlives the call."""
        try:
            return self._run(command, options)
        except SandboxError:
            if not self.enclosure or not self.enclosure.namespaces or _can_mount_later():
                raise
        self.enclosure.drop_namespaces()  # they cannot be joined here
        return self._run(command, options)

    def shows(self, path: str) -> bool:
        """Whether a grant covers this path. `hide` may still close it."""
        granted = [*self._named(), *self.stand_ins]
        return any(_real(Path(path)).is_relative_to(each) for each in resolved(granted))

    def _run(self, command: Sequence[str], process_options: Mapping[str, Any]) -> ProcessResult:
        if problem := sandbox_problem():
            raise SandboxError(f"There is no sandbox: {problem}", code="sandbox_unavailable")
        with ExitStack() as cleanup:
            view = self._view(cleanup)
            hidden = [path for path in resolved(self.hide) if os.path.exists(path)]
            hides_later = len(hidden) > _FEW_PATHS and _can_mount_later()
            if not hides_later:
                view.close(hidden, "hidden")
            options, descriptors = self._options(view, cleanup)
            if len(options) + len(command) > _MAX_ARGUMENTS:
                raise SandboxError("The sandbox has too many paths to hide or grant. Name folders instead of files.")
            plan = _Plan(self._namespaces(), self._overlays(view), view.steps_to_hide(hidden) if hides_later else [])
            status = _Status()
            cleanup.callback(status.close)
            options += ["--json-status-fd", str(status.descriptor)]
            wrapped, needed = _wrapped(command, options, plan, cleanup)
            passed = [status.descriptor, *descriptors, *needed]
            return status.checked(run_process(wrapped, cwd="/", env=self.env, pass_fds=passed, **process_options))

    def _system(self) -> list[Path]:
        return [Path(each) for each in (*SYSTEM, *["/etc/resolv.conf"] * self.network) if os.path.exists(each)]

    def _named(self) -> list[Path]:
        return [*self._system(), *self.read, self.working_directory, *self.write, *self.layers, *self.caches]

    def _view(self, cleanup: ExitStack) -> View:
        """Everything but `hide`."""
        readable = resolved(self.read)
        writable = resolved([self.working_directory, *self.write])
        private = tuple(os.path.join(each, "") for each in self.private)
        if any(f"{path}/".startswith(private) for path in (*readable, *writable)):
            raise SandboxError("The sandbox never shows the Codex home or Fabrica's own folders. Use another path.")
        existing_homes = [str(home) for home in homes() if home.is_dir()]
        view = View(self.enclosure, cleanup)
        view.rules |= dict.fromkeys(resolved(self._system()), "read")
        for path in (*existing_homes, *_SYSTEM_SECRETS):
            if os.path.exists(path) and view.access(path) == "read":
                view.rules[path] = "hidden"
        view.rules[TMP] = "blank"
        view.rules |= dict.fromkeys(readable, "read")
        view.rules |= dict.fromkeys(writable, "read" if self.read_only else "write")
        for home in existing_homes:  # a grant of /home or / does not name it
            view.rules.setdefault(home, "hidden")
        self._add_enclosed(view, writable)
        view.close(resolved(self.protect), "read")
        view.close(resolved(self.private), "hidden")
        if self.enclosure or enclosures_folder().exists():
            view.close([str(enclosures_folder())], "hidden")
        view.add_links([*self._named(), *self.blank])
        folders = resolved([path.parent for path in self.stand_ins])
        names = [os.path.join(folder, path.name) for folder, path in zip(folders, self.stand_ins, strict=True)]
        view.add_files(dict(zip(names, self.stand_ins.values(), strict=True)))
        return view

    def _add_enclosed(self, view: View, writable: Sequence[str]) -> None:
        """Add the folders whose writes stay in the enclosure."""
        layers = resolved(self.layers)
        caches = resolved(self.caches)
        blank = resolved(self.blank)
        if self._namespaces():
            view.rules |= dict.fromkeys([*layers, *caches], "layer")
        else:
            view.rules |= dict.fromkeys(layers, "read")
            blank += caches
        for path in sorted(blank):
            if view.access(path) in ("hidden", "blank"):
                view.rules[path] = "blank"
        for path, source in self.aliases.items():
            view.rules[path] = "read"
            view.sources[path] = str(source)
        view.lead_to(writable, "hidden")
        view.lead_to(list(view.rules), "blank")

    def _namespaces(self) -> list[int]:
        """Those of the enclosure that this command joins, the user namespace first."""
        if not self.enclosure or not self.enclosure.namespaces:
            return []
        kinds = ("user", "mnt", "net") if self.shares_loopback and not self.network else ("user", "mnt")
        return [self.enclosure.namespaces[kind] for kind in kinds]

    def _overlays(self, view: View) -> list[tuple[str, str, bool]]:
        if not self.enclosure:
            return []
        caches = resolved(self.caches)
        layers = [path for path, access in view.rules.items() if access == "layer"]
        return [(self.enclosure.storage("layer", path), path, path in caches) for path in layers]

    def _options(self, view: View, cleanup: ExitStack) -> tuple[list[str], list[int]]:
        """Bubblewrap's options, and the descriptors that they name."""
        options = list(_NAMESPACES)
        if self.network or (self.shares_loopback and self._namespaces()):
            options.append("--share-net")
        options += view.arguments(_support().proc)
        descriptors = []
        for path, content in view.files.items():
            descriptors.append(_temporary_file(content))
            cleanup.callback(os.close, descriptors[-1])
            options += ["--ro-bind-data", str(descriptors[-1]), path]
        return [*options, *view.seal(), "--chdir", str(_real(self.working_directory))], descriptors


def sandbox_problem() -> str | None:
    """Why bubblewrap cannot build a sandbox here, and the fix; None if it can. It is tried once a process."""
    return _support().problem


def new_enclosure() -> Enclosure:
    """An enclosure with namespaces where it can have them."""
    if sandbox_problem():
        return Enclosure(())
    return Enclosure([_support().program, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"])


class _Status:
    """What bubblewrap reports: the sandbox's first process, and an exit code if the command was started."""

    def __init__(self) -> None:
        self.descriptor = _temporary_file(b"")

    def checked(self, result: ProcessResult) -> ProcessResult:
        if result.returncode > 0 and "exit-code" not in self._report():
            reason = f": {_complaint(result)}" if result.stderr else "."  # or `on_stderr` has it
            raise SandboxError(f"The sandbox could not start the command{reason}")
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


class _Plan(NamedTuple):
    """What `mounter` does. With nothing to do, it is not started."""

    namespaces: list[int]
    layers: list[tuple[str, str, bool]]  # the storage, the real folder, and whether it is a cache
    steps: list[bytes]


def _wrapped(
    command: Sequence[str], options: Sequence[str], plan: _Plan, cleanup: ExitStack
) -> tuple[list[str], list[int]]:
    """The command line that runs `command` in the sandbox, and the descriptors that it needs."""
    gate = mounter.GATE if plan.steps else ()
    bubblewrap = [_support().program, *options, "--", *gate, *command]
    if not any(plan):
        return bubblewrap, []
    descriptor = _temporary_file(marshal.dumps({**plan._asdict(), "owner": os.getpid()}))
    cleanup.callback(os.close, descriptor)
    return [*PYTHON, mounter.__file__, str(descriptor), *bubblewrap], [descriptor, *plan.namespaces]


@cache
def _can_mount_later() -> bool:
    """Whether `mounter` works here. A setuid bubblewrap or a security module may forbid it."""
    test = ["/bin/sh", "-c", "test -c /etc/passwd"]
    with ExitStack() as cleanup, suppress(OSError):
        command, descriptors = _wrapped(test, _bare(_support().proc), _Plan([], [], [b"f/etc/passwd"]), cleanup)
        return run_process(command, cwd="/", env={}, timeout=20, pass_fds=descriptors).returncode == 0
    return False


def _temporary_file(content: bytes) -> int:
    """A descriptor above 9, which `mounter` keeps for itself. Not a memfd: some builds of Python have none."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 10)


class _Support(NamedTuple):
    problem: str | None
    program: str = "bwrap"
    proc: Sequence[str] = _OWN_PROC


def _support() -> _Support:
    return _probe(search_path())


@cache
def _probe(path: str) -> _Support:
    if sys.platform != "linux":
        return _Support("bubblewrap runs only on Linux.")
    if not (program := shutil.which("bwrap", path=path)):
        return _Support("bubblewrap is not installed. Install it, such as with `apt install bubblewrap`.")
    for proc in (_OWN_PROC, _HOSTS_PROC):
        try:
            result = run_process([program, *_bare(proc), "/bin/sh", "-c", ":"], cwd="/", env={}, timeout=20)
        except OSError as error:
            return _Support(f"bubblewrap cannot be started ({error.strerror}). Install it again.")
        if not result.returncode:
            return _Support(None, program, proc)
    fix = "It needs unprivileged user namespaces."
    with suppress(OSError):
        if _APPARMOR_SWITCH.read_text().strip() == "1":
            fix = _APPARMOR_FIX.format(program=os.path.realpath(program))
    return _Support(f"bubblewrap does not work here ({_complaint(result)}). {fix}")


def _bare(proc: Sequence[str]) -> list[str]:
    """The options of a probe."""
    return [*_NAMESPACES, "--ro-bind", "/", "/", *proc, "--dev", "/dev"]


def _complaint(result: ProcessResult) -> str:
    return result.stderr.decode(errors="replace").strip().removeprefix("bwrap: ")[:300] or "it gave no reason"


def _real(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
