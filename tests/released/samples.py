"""The releases' samples, and how to move them into a test's own home."""

import hashlib
import json
import shutil
import sqlite3
import sys
import tarfile
import zlib
from contextlib import closing
from pathlib import Path

from tests.support import ROOT, code_blocks

HERE = Path(__file__).parent
WRITTEN = HERE / "written"


class Release:
    def __init__(self, commit):
        self.commit = commit
        self.folder = HERE / commit / "stored"

    def __str__(self):
        return self.commit

    def stored(self, name):
        return json.loads((self.folder / name).read_bytes())

    def surface(self, name):
        return json.loads((HERE / self.commit / "surface" / name).read_bytes())

    def page(self, name):
        """The examples of a page of its user docs, such as `docs/guides/agents.md`."""
        return HERE / self.commit / "examples" / name

    def restore(self, name, target):
        """Copy a sample byte for byte. A test never opens the sample itself, since SQLite would write to it."""
        Path(target).parent.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(self.folder / name, target))


FIRST = Release("6624c80")
LATEST = Release("dfe4df4")
RELEASES = [FIRST, LATEST]


def with_released(page, language="python"):
    """A page of today's manual, and the latest release's too unless its examples are the very same."""
    if code_blocks(LATEST.page(page), language) == code_blocks(page, language):
        return [page]
    return [page, str(LATEST.page(page).relative_to(ROOT))]


def python_names(module):
    """All that the releases' docs show of a module. An older release lists only what the latest no longer shows."""
    names = {}
    for release in RELEASES:
        names |= release.surface("python.json").get(module, {})
    return names


def move_in(home, monkeypatch):
    """Give `home` the files that the release's user wrote, and go to their project."""
    shutil.copytree(WRITTEN, home, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(home / "project")


def moved(data):
    """With the paths of this test's home and Python, in place of those where the samples were made."""
    data = data.replace(b"/tmp/fabrica-sample/home", bytes(Path.home().resolve()))
    return data.replace(b"/tmp/fabrica-sample/venv/bin", bytes(Path(sys.executable).parent))


def move_sessions(store):
    """Change the paths in each session's header, and sign it as format 1 does."""
    with closing(sqlite3.connect(store)) as database, database:
        for name, header in database.execute("SELECT name, header FROM sessions").fetchall():
            checksum = zlib.crc32(moved(header), zlib.crc32(name.encode()))
            database.execute(
                "UPDATE sessions SET header = ?, checksum = ? WHERE name = ?", (moved(header), checksum, name)
            )


def unpack_coding_session(release, data, project):
    """Its snapshots are filed under a digest of the workspace's path, and their index holds that path."""
    with tarfile.open(release.folder / "coding/home.tar.gz") as archive:
        archive.extractall("unpacked", filter="fully_trusted")
    data.parent.mkdir(parents=True, exist_ok=True)
    shutil.move("unpacked/data", data)
    shutil.rmtree(project)
    shutil.move("unpacked/project", project)
    move_sessions(data / "sessions.db")
    (snapshots,) = data.glob("sessions.db-files/*/*.git")
    snapshots = snapshots.rename(snapshots.with_stem(hashlib.sha256(bytes(project)).hexdigest()[:32]))
    with closing(sqlite3.connect(snapshots / "turns.db")) as database, database:
        database.execute("UPDATE workspace SET root = ?", (bytes(project),))


def restore_codex_home(release, target):
    """Copy the home that holds a router, change its paths, and sign the receipt as format 1 does."""
    source = release.folder / "router/codex"
    for file in filter(Path.is_file, source.rglob("*")):
        copy = release.restore(file, target / file.relative_to(source))
        copy.write_bytes(moved(copy.read_bytes()))
    file = target / "fabrica-router/installation.json"
    document = json.loads(file.read_bytes())
    document["sha256"] = hashlib.sha256(json.dumps(document["receipt"], sort_keys=True).encode()).hexdigest()
    file.write_text(json.dumps(document))
    return target


def known_part(today, released):
    """`today` without the keys that `released` lacks, since a later Fabrica may add keys."""
    if isinstance(today, dict) and isinstance(released, dict):
        return {key: known_part(value, released[key]) for key, value in today.items() if key in released}
    if isinstance(today, list) and isinstance(released, list) and len(today) == len(released):
        return [known_part(*pair) for pair in zip(today, released, strict=True)]
    return today


def assert_holds(today, released):
    assert known_part(today, released) == released


def lines_of(file):
    return [json.loads(line) for line in Path(file).read_bytes().splitlines()]
