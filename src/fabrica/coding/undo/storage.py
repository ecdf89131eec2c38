"""Where undo keeps its data, and freeing that space.

sessions.db-files/shared/FOLDER.git/     the latest snapshot of a folder, and each content once
sessions.db-files/SESSION/FOLDER.git/    the session's ledger, and hard links to the contents that it names
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fabrica.coding.undo.changes import parents
from fabrica.coding.undo.contents import Contents
from fabrica.coding.undo.ledger import FILE_NAME, Ledger, open_ledger
from fabrica.coding.undo.snapshots import Snapshots, git_dir_name
from fabrica.core.errors import FabricaError
from fabrica.sessions import Session
from fabrica.sessions.folders import remove_folder
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings


class Storage:
    """What one session keeps for one workspace."""

    def __init__(self, session: Session, root: Path, settings: Settings | None) -> None:
        self.session = session
        self.root = Path(os.path.realpath(root))
        self.git_dir = session.folder / git_dir_name(self.root)
        self.settings = settings

    def exists(self) -> bool:
        return (self.git_dir / FILE_NAME).exists()

    @contextmanager
    def ledger(self) -> Iterator[Ledger]:
        """The ledger, for changes that are made now."""
        Contents(self.git_dir).create()
        with open_ledger(self.git_dir) as ledger:
            ledger.set_position(self.root, self.session.length())
            yield ledger

    def snapshots(self, folder: Path) -> Snapshots:
        """Those of the workspace, or of an added folder. They last while a session has a folder of the same name."""
        Contents(self.session.folder / git_dir_name(folder)).create()
        return Snapshots(self.session.shared_folder, folder, self.settings)

    def catch_up(self) -> None:
        """Record what commands have changed so far that still run, or during which the process was killed."""
        if not self.exists():
            return
        self.snapshots(self.root).recover_version_1(self.git_dir)
        for own in self.session.folder.glob("*.git"):
            if snapshots := Snapshots.at(self.session.shared_folder / own.name, self.settings):
                with snapshots.locked():
                    snapshots.catch_up()

    @contextmanager
    def writing(self, paths: Collection[str]) -> Iterator[Contents]:
        """A block that changes these absolute paths, and that no running command of any session is blamed for."""
        main = self.snapshots(self.root)
        folders = {Path(folder) for path in paths for folder in parents(path)}
        around = [Snapshots(self.session.shared_folder, folder, self.settings) for folder in folders - {self.root}]
        affected = [main, *(snapshots for snapshots in around if snapshots.git_dir.exists())]
        with ExitStack() as stack:
            for snapshots in sorted(affected, key=lambda each: each.root):
                stack.enter_context(snapshots.locked())
                snapshots.catch_up()
                stack.callback(_explain, snapshots, paths)
            yield main.contents


def prune(store: Store, older_than_days: int | None = None) -> None:
    """Remove all that no undo or redo needs, and all of the sessions that were last used so long ago.

    The next command in each folder takes a whole snapshot again.
    """
    for header in store.headers():
        is_old = older_than_days is not None and time.time() - header.updated_at >= older_than_days * 86400
        if is_old and (lock := store.claim(header.name)):
            remove_folder(store.folder_of(header.name), store.shared_folder)
            lock.release()
    for git_dir in store.shared_folder.glob("*.git"):
        if snapshots := Snapshots.at(git_dir):
            with snapshots.locked():
                snapshots.catch_up()
                snapshots.clear()
    for path in store.shared_folder.parent.glob(f"*/*.git/{FILE_NAME}"):
        with open_ledger(path.parent) as ledger:
            if not ledger.was_killed_in_version_1:
                ledger.remove_unused_contents()


def _explain(snapshots: Snapshots, paths: Collection[str]) -> None:
    """The files are written by now, so a failure here must not pass for theirs."""
    with suppress(FabricaError, OSError):
        snapshots.catch_up(paths)
