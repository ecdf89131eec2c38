"""What several sandboxes share: private folders, what they wrote over caches, and a loopback network."""

import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fabrica.core.errors import FabricaError
from fabrica.system.process import child_environment
from fabrica.system.sandbox import janitor

SYSTEM_PATH = os.pathsep.join([os.defpath, "/run/current-system/sw/bin"])  # the last is NixOS's
PYTHON = (os.path.realpath(sys.executable), "-I", "-S")  # for our scripts; a command could replace a link in .venv
# It runs the holder of the namespaces, waits for our end of the pipe to close, and tidies up. A kill closes it too.
_KEEPER = """
folder=$1 python=$2 janitor=$3; shift 3
"$@" /bin/sh -c 'echo $$; read -r _'
exec >/dev/null
read -r _
"$python" -I -S "$janitor" "$folder/notes"
chmod -R u+rwX "$folder"
rm -rf "$folder"
"""


class SandboxError(FabricaError):
    """There is no sandbox (`sandbox_unavailable`), or this one cannot be built. The command has not run."""

    code = "sandbox_error"


class Enclosure:
    """Lasts until `close`, or until this process ends. Then its files are deleted and its processes killed.

    `holder` is a command line that runs a program in new user, mount and network namespaces. Without one, or if it
    fails, `namespaces` is empty.
    """

    def __init__(self, holder: Sequence[str]) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=_made_private(enclosures_folder())))
        self._notes = self.folder / "notes"
        self._notes.mkdir()
        self._keeper = subprocess.Popen(
            ["/bin/sh", "-c", _KEEPER, "fabrica", self.folder, PYTHON[0], janitor.__file__, *(holder or ["true"])],
            cwd="/",
            env=child_environment(PATH=SYSTEM_PATH),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._keeper.wait, daemon=True, name="fabrica-enclosure").start()
        self.namespaces: dict[str, int] = {}  # descriptors, by kind
        assert self._keeper.stdout
        with self._keeper.stdout as pipe, suppress(ValueError, OSError):
            process = int(pipe.readline())
            kinds = ("user", "mnt", "net")
            self.namespaces = {kind: os.open(f"/proc/{process}/ns/{kind}", os.O_RDONLY) for kind in kinds}

    def storage(self, kind: str, path: str) -> str:
        """The folder that keeps what a sandbox writes at `path`.

        These never nest, so no command can put a link in the place of one.
        """
        folder = self.folder / kind / _digest(path)
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder)

    def note_placeholder(self, path: str) -> None:
        with suppress(FileExistsError):
            os.symlink(path, self._notes / _digest(path))

    def note_process(self, group: int) -> None:
        with suppress(OSError):  # it was closed meanwhile
            (self._notes / str(group)).touch()

    def forget_process(self, group: int) -> None:
        (self._notes / str(group)).unlink(missing_ok=True)

    def drop_namespaces(self) -> None:
        while self.namespaces:
            os.close(self.namespaces.popitem()[1])

    def close(self) -> None:
        """It does not wait for the files to be deleted, which may take seconds."""
        self.drop_namespaces()
        assert self._keeper.stdin
        self._keeper.stdin.close()


def enclosures_folder() -> Path:
    """Where all of this user's enclosures are. No sandbox shows it."""
    return Path(os.path.realpath(tempfile.gettempdir()), f"fabrica-commands-{os.getuid()}")


def _made_private(folder: Path) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise SandboxError(f"{folder} is open to another user. Remove it, or set TMPDIR to a folder of your own.")
    return folder


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:20]
