"""Real repositories and scripted commit models, for tests and benchmarks."""

import os
import random
import subprocess
from contextlib import suppress
from pathlib import Path

from fabrica.git.patch_reader import PatchReader
from fabrica.git.repository import GitError
from fabrica.testing import Reply

MESSAGE = "feat: add a greeting\n\nVisitors had none."
TOKEN = "ghp_" + "a1B2" * 9  # in two parts, so that scanners leave this file alone
ODD_NAMES = [
    *("résumé 東京.txt", "with space.txt", " lead", "trail ", 'quo"te', "back\\slash", "tab\there", "new\nline"),
    *("-dash", "--output=x", ":(glob)x", "*", "a b/c", "x b/x", "esc\x1b[31m", "del\x7f", "diff --git a", "🙂"),
    os.fsdecode(b"caf\xe9"),
]


class Repo:
    def __init__(self, path=".", *options):
        self.path = Path(path).absolute()
        self.path.mkdir(exist_ok=True)
        self.git("init", "-q", "-b", "main", "--template=", *options)
        with (self.path / ".git/config").open("a") as config:
            config.write("[user]\nname = Ada\nemail = ada@example.com\n[maintenance]\nauto = false\n")

    def git(self, *arguments, check=True, **options):
        done = subprocess.run(["git", *arguments], cwd=self.path, capture_output=True, check=False, **options)
        assert not (check and done.returncode), done.stderr
        return os.fsdecode(done.stdout if check else done.stderr).strip()

    def write(self, files, mode=None):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            if mode:
                path.chmod(mode)
        return self

    def script(self, name, body):
        self.write({name: f"#!/bin/sh\n{body}\n"}, 0o755)
        return str(self.path / name)

    def stage(self, files=None):
        self.write({"hello.py": "print('hello')\n"} if files is None else files).git("add", "-A")
        return self

    def commit(self, files, message="chore: start"):
        self.stage(files).git("commit", "-qm", message)
        return self

    def last_message(self):
        return self.git("log", "-1", "--format=%B")

    def count(self):
        return int(self.git("rev-list", "--all", "--count"))

    def state(self):
        """Every name and byte in the work tree and the git folder."""
        return {path: path.is_file() and path.read_bytes() for path in self.path.rglob("*")}


def lines(count, word="line"):
    return "".join(f"{word} number {number} of this file\n" for number in range(count))


def draft(message=MESSAGE, change="greets visitors", **fields):
    """One reply that fits every schema of the workflow."""
    evidence = [{"files": "hello.py", "change": change}]
    reasons = {"summary": "Adds a greeting.", "rationale": "It is new.", "type": "feat"}
    return Reply.json({"evidence": evidence, **reasons, "message": message, **fields})


def prompts(backend):
    return [
        "\n\n".join(item["content"][0]["text"] for item in request.items if item.get("role") == "user")
        for request in backend.requests
    ]


def fuzz_patch_reader(folder, seeds):
    """Real output of git reads the same however it is cut up, and damaged output gives a `GitError` at worst."""
    repo = Repo(folder).commit({"moved": lines(30), "kind": "x\n", "edited": lines(20)})
    (repo.path / "moved").rename(repo.path / "mo\tved")
    (repo.path / "kind").unlink()
    (repo.path / "kind").symlink_to("edited")
    tricky = "diff --git a/x b/x\n@@ -1 +1 @@\nBinary files differ\n* Unmerged path x\n++ x"
    repo.stage({**dict.fromkeys(ODD_NAMES, tricky), "edited": lines(25, "new"), "blob": b"\0", "empty": ""})
    command = ["git", "-c", "core.quotePath=false", "diff-index", "--cached", "--raw", "-zpM", "HEAD"]
    output = subprocess.check_output(command, cwd=repo.path)

    def parse(data, step, per_file=10_000, total=100_000):
        reader = PatchReader(lambda change: change.path != "edited", per_file, total)
        for at in range(0, len(data), step):
            reader.feed(data[at : at + step])
        return reader.finish()

    whole = parse(output, len(output))
    assert [each.added for each in whole if each.path in ODD_NAMES] == [5] * len(ODD_NAMES)
    for seed in seeds:
        rng = random.Random(seed)
        assert parse(output, rng.randint(1, 300)) == whole
        for cut, full in zip(parse(output, rng.randint(1, 300), rng.randint(1, 99), 500), whole, strict=True):
            assert full.hunks.startswith(cut.hunks[:-1]) and (cut.clipped or cut.hunks == full.hunks)
            assert (cut.added, cut.removed) == (full.added, full.removed)
        damaged = bytearray(output)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.randint(0, 40)] = rng.choice([b"", b"\0", b"\n", b"\n@@ ", rng.randbytes(5)])
        with suppress(GitError):
            parse(bytes(damaged), rng.randint(1, 5000))
