"""Drive the scenarios, print the tables and draw the chart. Started by benchmarks/run.

Usage: compare.py WORK [SCENARIO ...]
Rounds are interleaved: every client runs once before any runs again. Each figure is the median of its rounds.
"""

import json
import os
import platform
import resource
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from statistics import median
from typing import NamedTuple

from chart import draw

from fabrica.testing import LoopbackBackend

HERE, WORK, HOME = Path(__file__).resolve().parent, Path(sys.argv[1]), Path.home()
PEERS, FLOORS = ["pydantic_ai", "openai_agents", "langchain", "strands"], ["httpx2", "aiohttp"]
CLIENTS = ["fabrica", *PEERS, *FLOORS]


class Scenario(NamedTuple):
    title: str
    target: float | None  # times less CPU than the best framework
    per: float = 1  # what the CPU milliseconds are divided by
    steps: int = 0
    deltas: int = 3
    delay_ms: int = 0
    result_bytes: int = 0  # with these come reasoning items
    concurrency: int = 1
    repeats: int = 1
    rounds: int = 3
    cold: bool = False


SCENARIOS = {
    "cold": Scenario("Cold start to an answer, with a tool (ms)", 4, steps=1, rounds=7, cold=True),
    "steps10": Scenario("Per step, 10 steps (ms)", 6, per=11, steps=10, repeats=5),
    "steps100": Scenario("Per step, 100 steps (ms)", 12, per=101, steps=100),
    "steps500": Scenario("Per step, 500 steps (ms)", 20, per=501, steps=500, rounds=1),
    "heavy": Scenario(
        "Per step, 100 steps of 10 KB with reasoning (ms)", None, per=101, steps=100, result_bytes=10_000
    ),
    "burst": Scenario("Per delta, 20,000 in a burst (µs)", 3.5, per=20, deltas=20_000),
    "fanout": Scenario("200 concurrent runs of 5 steps (ms)", 6, steps=5, delay_ms=50, concurrency=200),
}
CODEX_CONFIG = """\
model = "gpt-6.1-sol"
model_provider = "mock"
chatgpt_base_url = "{url}"
openai_base_url = "{url}"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}", wire_api = "responses" }}
"""


def spawn(command, **variables):
    """Run a command in a clean environment. Return its stdout, and its CPU and wall milliseconds."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": HOME,
        "LANG": "C.UTF-8",
        "OTEL_SDK_DISABLED": "true",
        **variables,
    }
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run(command, env=environment, cwd=HOME, input="", capture_output=True, text=True)
    wall, cpu = time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    assert done.returncode == 0, (command, done.stderr[-2000:])
    return done.stdout, cpu * 1000, wall * 1000


def measure(s, client, origin):
    """CPU in the scenario's unit, and peak memory. A sample counts only if the client did the whole job."""
    url = f"{origin}/steps={s.steps},deltas={s.deltas},delay_ms={s.delay_ms},reasoning={int(s.result_bytes > 0)}/v1"
    warm_up = [] if s.cold else [f"{origin}/steps=1/v1"]
    arguments = [client, url, *map(str, (s.deltas, s.concurrency, s.repeats)), *warm_up]
    out, *_ = spawn([WORK / client / "bin/python", HERE / "worker.py", *arguments], RESULT_BYTES=str(s.result_bytes))
    seen, figures = json.load(urllib.request.urlopen(f"{origin}/stats")), json.loads(out)
    assert seen["requests"] == (s.steps + 1) * s.concurrency * s.repeats + 2 * len(warm_up), (client, seen)
    assert not seen["off_protocol"] and seen["last_request_bytes"] > s.steps * s.result_bytes, (client, seen)
    return figures["cpu_total" if s.cold else "cpu"] * 1000 / s.per, figures["rss"]


def compare_runtimes(names, origin):
    print(f"| Client CPU | {' | '.join(CLIENTS)} | Best framework / Fabrica | Target |\n|---|{'--:|' * 9}")
    rows = {}
    for name in names:
        s = SCENARIOS[name]
        rounds = [{client: measure(s, client, origin) for client in CLIENTS} for _ in range(s.rounds)]
        for column, title, target in [(0, s.title, s.target), (1, "… and their peak memory (MB)", 2)][
            : 1 + (name == "fanout")
        ]:
            row = {client: median(each[client][column] for each in rounds) for client in CLIENTS}
            ratio = min(row[peer] for peer in PEERS) / row["fabrica"]
            verdict = f"{target}x{'' if ratio >= target else ' MISSED'}" if target else ""
            cells = " | ".join(f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}" for value in row.values())
            print(f"| {title} | {cells} | {ratio:.1f}x | {verdict} |", flush=True)
            if column == 0:
                rows[title] = {client: row[client] for client in ["fabrica", *PEERS]}
    (WORK / "chart.svg").write_text(draw(rows))


def compare_commands(origin):
    programs = WORK / "fabrica/bin"
    commands = {
        "python -c pass": [programs / "python", "-c", "pass"],
        "fabrica --help": [programs / "fabrica", "--help"],
        "fabrica run": [programs / "fabrica", "run", "hi"],
        "codex exec": [WORK.parent / "npm/node_modules/.bin/codex", "exec", "--skip-git-repo-check", "hi"],
    }
    (HOME / "codex").mkdir()
    (HOME / "codex/config.toml").write_text(CODEX_CONFIG.format(url=f"{origin}/v1"))
    samples = {label: [] for label in commands}
    with LoopbackBackend().script(then="tok tok tok") as backend:
        login = backend.login(HOME / "login")
        for _ in range(16):
            for label, command in commands.items():
                out, *times = spawn(command, **({"CODEX_HOME": HOME / "codex"} if label == "codex exec" else login))
                assert "tok tok tok" in out or command[-1] != "hi", (label, out)
                samples[label].append(times)
    # The first round creates each program's state.
    cpu, wall = ({label: median(each[at] for each in samples[label][1:]) for label in commands} for at in (0, 1))
    print("\n| Start to exit | CPU (ms) | Wall (ms) | CPU against | Target |\n|---|--:|--:|---|--:|")
    targets = {"fabrica --help": ("python -c pass", 5), "fabrica run": ("codex exec", 1.3)}
    for label in commands:
        verdict = " | "
        if label in targets:
            base, most = targets[label]
            ratio = cpu[label] / cpu[base]
            verdict = f"{ratio:.2f}x `{base}` | at most {most}x{'' if ratio <= most else ' MISSED'}"
        print(f"| `{label}` | {cpu[label]:.0f} | {wall[label]:.0f} | {verdict} |")


def main():
    wanted = sys.argv[2:] or [*SCENARIOS, "commands"]
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
        try:
            origin = f"http://127.0.0.1:{int(server.stdout.readline())}"
            compare_runtimes([name for name in wanted if name != "commands"], origin)
            if "commands" in wanted:
                compare_commands(origin)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
