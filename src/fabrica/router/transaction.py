"""Changing a Codex home so that a kill at any moment loses nothing.

The journal says what is about to be done. Each step works from the files as they are now and may be repeated, so
the next command simply does it all again, even if Codex has rewritten its config in between.
"""

import errno
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fabrica.core.errors import FabricaError, InputError
from fabrica.router import state
from fabrica.router.errors import InstallationError
from fabrica.router.receipt import SHARED_FILES, Receipt
from fabrica.router.toml_files import MAX_FILE_BYTES
from fabrica.system.files import keep_owner, opened_folder, read_bytes, write_atomic

MAX_RECEIPT_BYTES = 4 * MAX_FILE_BYTES  # it holds copies of the other files
_LOCK_WAIT_SECONDS = 1.0


@dataclass(frozen=True)
class Operation:
    kind: Literal["install", "rollback"]
    receipt: Receipt
    replace_policy: bool = False


class Home:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.fspath(path).strip():
            raise InputError("The Codex home is blank. Name a folder, such as ~/.codex.")
        self.path = Path(os.path.realpath(os.path.expanduser(path)))  # Codex keys trust by the real path
        if not str(self.path).isprintable():
            raise InputError("The path of the Codex home has characters that a hook's command cannot hold. Rename it.")
        self.state = self.path / state.STATE_FOLDER
        self.receipt_file, self.journal_file = self.state / state.RECEIPT, self.state / state.JOURNAL
        self.policy_file = self.state / state.POLICY

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is on the folder itself: it leaves no file behind, and the kernel frees it when we die."""
        if not self.path.exists():
            yield
            return
        if not self.path.is_dir():
            raise InstallationError(f"{self.path} is not a folder. Name the folder that holds config.toml.")
        with opened_folder(self.path) as descriptor:
            deadline = time.monotonic() + _LOCK_WAIT_SECONDS
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    message = f"Another router command holds the lock on {self.path}. Try again when it has ended."
                    raise InstallationError(message, code="installation_locked")
                time.sleep(0.02)
            yield

    def symlinks(self) -> list[Path]:
        paths = [*(self.path / name for name in SHARED_FILES), self.state]
        return [path for path in (*paths, self.receipt_file, self.journal_file, self.policy_file) if path.is_symlink()]

    def read(self, name: str | Path, max_bytes: int = MAX_FILE_BYTES) -> bytes | None:
        path = self.path / name
        if not path.exists():
            return None
        if not path.is_file():
            raise InstallationError(f"{path} is not a regular file. Move it away.")
        try:
            return read_bytes(path, max_bytes=max_bytes)
        except InputError as error:
            raise InstallationError(str(error)) from None

    def receipt(self) -> Receipt | None:
        with self._stored(self.receipt_file) as stored:
            return None if stored is None else Receipt.from_stored(json.loads(stored), self.receipt_file)

    def unfinished(self) -> Operation | None:
        with self._stored(self.journal_file) as stored:
            if stored is None:
                return None
            journal = json.loads(stored)
            receipt = Receipt.from_stored(journal, self.journal_file)
            if journal["operation"] not in ("install", "rollback"):
                raise ValueError("it names no operation")
            return Operation(journal["operation"], receipt, journal["replace_policy"])

    def has_users_policy(self, receipt: Receipt | None) -> bool:
        """Whether the policy file is more than our copy: it was edited, or it is a link to a file of the user's."""
        if (policy := self.read(self.policy_file)) is None:
            return False
        return receipt is None or policy != receipt.policy.encode() or self.policy_file.is_symlink()

    def changes(self, operation: Operation) -> dict[Path, bytes | None]:
        """The new content of each file that has yet to change, in the order of writing. None removes the file."""
        receipt, policy = operation.receipt, self.read(self.policy_file)
        shared = {name: self.read(name) for name in SHARED_FILES}
        wanted: dict[Path, bytes | None]
        if operation.kind == "install":  # the hooks come after the policy that they read
            keep = policy is not None and not operation.replace_policy
            wanted = {self.policy_file: policy if keep else receipt.policy.encode()}
            wanted |= {self.path / name: receipt.added_to(name, data) for name, data in shared.items()}
            wanted[self.receipt_file] = _encode(receipt.to_stored())
        else:
            wanted = {self.path / name: receipt.removed_from(name, data) for name, data in reversed(shared.items())}
            wanted[self.policy_file] = policy if self.has_users_policy(receipt) else None
            wanted[self.receipt_file] = None
        return self.differing(wanted)

    def differing(self, wanted: Mapping[Path, bytes | None]) -> dict[Path, bytes | None]:
        return {path: data for path, data in wanted.items() if data != self.read(path, MAX_RECEIPT_BYTES)}

    def perform(self, operation: Operation) -> list[Path]:
        """Journal an operation and carry it out. Return the files that it changed."""
        if self.journal_file.exists():
            for name in SHARED_FILES:
                _sweep((self.path / name).resolve().parent)
        if changes := self.changes(operation):
            make_folder(self.state)
            journal = {"operation": operation.kind, "replace_policy": operation.replace_policy}
            _put(self.journal_file, _encode(journal | operation.receipt.to_stored()))
            changes = self.changes(operation)  # Codex takes no lock, so read as late as can be
            self.write(changes)
        if operation.kind == "rollback":
            shutil.rmtree(self.state / state.LEDGERS, ignore_errors=True)
            for name in (state.OLD_CACHE, state.LOG, state.OLDER_LOG):
                (self.state / name).unlink(missing_ok=True)
        _put(self.journal_file, None)
        self.tidy()
        return list(changes)

    def write(self, changes: Mapping[Path, bytes | None]) -> None:
        """Write each file, in order. None removes it."""
        for path, data in changes.items():
            _put(path, data)

    def tidy(self) -> None:
        """Remove our folder if nothing of use is in it."""
        _sweep(self.state)
        with suppress(OSError):
            self.state.rmdir()

    @contextmanager
    def _stored(self, path: Path) -> Iterator[bytes | None]:
        stored = self.read(path, MAX_RECEIPT_BYTES)
        try:
            yield stored
        except FabricaError as error:  # it is of a newer version
            raise InstallationError(str(error), code=error.code) from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InstallationError(
                f"{path} cannot be used: {error}. Restore it; or delete it, and take the router's entries out of "
                "config.toml and hooks.json by hand.",
                code="invalid_receipt",
            ) from None


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sweep(folder: Path) -> None:
    for leftover in folder.glob(".fabrica-*.tmp"):  # of a write that was killed
        leftover.unlink(missing_ok=True)


def _put(path: Path, data: bytes | None) -> None:
    target = path.resolve()  # a link that got this far is to be followed, and stays a link
    if data is not None:
        _replace(target, data)
    elif target.exists():
        target.unlink()
    else:
        return
    with opened_folder(target.parent) as folder:
        os.fsync(folder)  # so that the steps keep their order through a power cut


def _replace(path: Path, data: bytes) -> None:
    is_new = not path.exists()
    try:
        write_atomic(path, data, mode=0o600 if is_new else None)
    except OSError as error:  # it names a temporary file, or none
        advice = ". If the file is mounted into a container, mount its folder" if error.errno == errno.EBUSY else ""
        raise OSError(error.errno, f"Cannot write {path}: {error.strerror}{advice}.") from None
    if is_new:
        keep_owner(path, path.parent.stat())


def make_folder(path: Path) -> None:
    if not path.exists():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_owner(path, path.parent.stat())


def _encode(document: dict[str, Any]) -> bytes:
    return f"{json.dumps(document, indent=2)}\n".encode()
