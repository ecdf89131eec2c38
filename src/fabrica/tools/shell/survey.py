"""Finding a workspace's secrets, protected files and repositories before a command runs."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fabrica.tools.files.confinement import GIT, PROTECTED_NAMES, Folder, Workspace
from fabrica.tools.files.hooks import HOOK_NAMES
from fabrica.tools.shell.repositories import Repository

_PACKAGE_FOLDERS = ("node_modules", "site-packages")  # their .pem files are public, and needed


@dataclass
class Survey:
    """What needs care in a workspace. Ignored folders count too: that is where secrets are kept."""

    withheld: list[str] = field(default_factory=list)  # there may be thousands, and `pathlib` is slow
    protected: list[Path] = field(default_factory=list)
    repositories: list[Repository] = field(default_factory=list)

    @classmethod
    def of(cls, workspace: Workspace, *, with_files: bool = True) -> "Survey":
        """Without files, `withheld` has only folders, and it takes a fraction of the time."""
        survey = cls()
        for folder in workspace.folders:
            survey._look_through(folder, with_files)
        around = [Repository.around(folder.root) for folder in workspace.folders]
        inside = [Repository(path.parent) for path in survey.protected if path.name == GIT]
        found = dict.fromkeys(each for each in (*around, *inside) if each)
        survey.repositories = [each for each in found if os.path.isfile(each.git_folder / "HEAD")]
        return survey

    def _look_through(self, folder: Folder, with_files: bool) -> None:
        root = os.path.join(folder.root, "")
        pending = [""]
        while pending:
            prefix = pending.pop()
            try:
                with os.scandir(root + prefix) as scan:
                    entries = list(scan)
                os.stat(f"{root}{prefix}.")
            except OSError:
                self.withheld.append(os.path.normpath(root + prefix))  # a command could unlock it
                continue
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                leads_to_folder = is_folder or (entry.is_symlink() and os.path.isdir(entry))
                name = f"{prefix}{entry.name}/" if leads_to_folder else prefix + entry.name
                if entry.name.casefold() in PROTECTED_NAMES or entry.name in HOOK_NAMES:
                    self.protected.append(Path(entry.path))
                if (with_files or is_folder) and name in folder.secret_files:
                    self.withheld.append(entry.path)
                elif is_folder and entry.name not in (GIT, *_PACKAGE_FOLDERS):
                    pending.append(name)
