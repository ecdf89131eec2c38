"""Model calls, git processes, memory and CPU time of `fabrica commit-message`, from one file to 100 MB of diff.

The model is a loopback backend that answers at once. Memory is the peak of the larger process, Fabrica or git.
Run: python benchmarks/commit.py
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fabrica.testing import LoopbackBackend, Reply

LINE = "    total = compute(values[%09d], rate) + base\n"  # 50 bytes
CHANGES = {  # files, and lines in each
    "2 files, 5 kB": (2, 50),
    "500 files, 2.5 MB": (500, 100),
    "20,000 files, 5 MB": (20_000, 5),
    "500 files, 100 MB": (500, 4000),
    "7 files, 100 MB": (7, 286_000),
    "1 file, 100 MB": (1, 2_000_000),
}
ANSWER = {"summary": "-", "rationale": "-", "type": "feat", "message": "feat: add totals"}


def stage(folder: Path, files: int, lines: int) -> None:
    subprocess.run(["git", "init", "-q", folder], check=True)
    for number in range(files):
        path = folder / f"part{number // 100}/file{number}.py"
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as file:
            file.writelines(LINE % (number * lines + line) for line in range(lines))
    subprocess.run(["git", "add", "."], cwd=folder, check=True)


def measure(files: int, lines: int) -> tuple[int, int, float, float]:
    with tempfile.TemporaryDirectory() as home, LoopbackBackend() as backend:
        stage(folder := Path(home, "repository"), files, lines)
        backend.script(then=Reply.json({"evidence": [{"files": "all", "change": "adds totals"}], **ANSWER}))
        environment = {"PATH": os.environ["PATH"], "HOME": home, **backend.login(Path(home, ".codex"))}
        command = [sys.executable, "-m", "fabrica", "--verbose-diagnostics", "commit-message", "--json"]
        with open(Path(home, "out"), "w+") as out, open(Path(home, "err"), "w+") as err:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=err)
            _, process.returncode, spent = os.wait4(process.pid, 0)
        assert json.loads(Path(home, "out").read_text())["message"] == ANSWER["message"]
        gits = sum(line.startswith("git ") for line in Path(home, "err").read_text().splitlines())
        megabytes = spent.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return len(backend.requests), gits, megabytes, spent.ru_utime + spent.ru_stime


if __name__ == "__main__":
    print("| Staged change | Model calls | Git processes | Peak memory | CPU time |\n|---|--:|--:|--:|--:|")
    for name, size in CHANGES.items():
        calls, gits, megabytes, seconds = measure(*size)
        print(f"| {name} | {calls} | {gits} | {megabytes:.0f} MB | {seconds:.1f} s |", flush=True)
