"""The router hook's whole process, against `python -c pass`, in interleaved runs.

python benchmarks/hook.py [ROUNDS]      exits 1 if the hook takes over 4.5 times as long
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fabrica
from fabrica.router import install_user_config

TARGET = 4.5
LAUNCHER = str(Path(sys.executable).with_name("fabrica-router-hook"))
CAPTURES = json.loads((Path(__file__).parents[1] / "tests/unit/router/captures.json").read_text())


def lived_in_home(home: Path) -> None:
    """A config with 100 projects, 10 role files, and a policy that counts children."""
    (home / "agents").mkdir()
    projects = (f'[projects."/work/{number}"]\ntrust_level = "trusted"\n' for number in range(100))
    (home / "config.toml").write_text("\n".join(projects))
    for number in range(10):
        role = f'name = "role{number}"\ndescription = "A role."\ndeveloper_instructions = "{"Work well. " * 200}"\n'
        (home / f"agents/role{number}.toml").write_text(role)
    install_user_config(home, [LAUNCHER])
    policy = home / "fabrica-router/policy.toml"
    policy.write_text(f"max_children = 100000\n{policy.read_text()}")


def measure(command: list[str], document: object, expected: bytes) -> tuple[float, float]:
    """Wall-clock and CPU milliseconds."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(json.dumps(document).encode() if document else b"")
        process.stdin.close()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
    assert status == 0 and (expected in output if expected else not output), output
    return wall * 1000, (usage.ru_utime + usage.ru_stime) * 1000


def main(rounds: int) -> int:
    compileall.compile_dir(Path(fabrica.__file__).parent, quiet=1)  # as pip, or the first run, does
    allowed = CAPTURES["0.177.3-PreToolUse-v2"]
    ultra = allowed | {"tool_input": allowed["tool_input"] | {"reasoning_effort": "ultra"}}
    with tempfile.TemporaryDirectory() as home:
        lived_in_home(Path(home))
        at = ["--codex-home", home]
        cases = {
            "python -c pass": ([sys.executable, "-c", "pass"], None, b""),
            "allowed spawn": ([LAUNCHER, "pre-tool-use", *at], allowed, b""),
            "denied spawn": ([LAUNCHER, "pre-tool-use", *at], ultra, b"prohibited"),
            "session start": ([LAUNCHER, "session-start", *at], CAPTURES["0.177.3-SessionStart-startup"], b"Routes"),
            "subagent start": ([LAUNCHER, "subagent-start", *at], CAPTURES["0.177.3-SubagentStart-v2"], b"reviewer"),
            "no --codex-home": ([LAUNCHER, "pre-tool-use"], ultra, b"prohibited"),
        }
        runs = [{name: measure(*case) for name, case in cases.items()} for _ in range(rounds)]
    medians = {name: [statistics.median(run[name][kind] for run in runs) for kind in (0, 1)] for name in cases}
    floor_wall, floor_cpu = medians["python -c pass"]
    print(f"Python {sys.version.split()[0]}, medians of {rounds} rounds")
    for name, (wall, cpu) in medians.items():
        print(f"{name:<16} {wall:6.1f} ms {wall / floor_wall:5.2f}x    CPU {cpu:6.1f} ms {cpu / floor_cpu:5.2f}x")
    return int(max(wall for wall, _ in medians.values()) > TARGET * floor_wall)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100))
