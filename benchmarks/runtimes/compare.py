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
import sysconfig
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import tls
from chart import draw

from fabrica.testing import LoopbackBackend

HERE, WORK, HOME = Path(__file__).resolve().parent, Path(sys.argv[1]), Path.home()
PEERS = ["pydantic_ai", "openai_agents", "langchain", "strands"]
CLIENTS = ["fabrica", "fabrica_socket", *PEERS, "aiohttp"]
CODEX = [WORK.parent / "npm/node_modules/.bin/codex", "exec", "--skip-git-repo-check", "hi"]
UPLINK_STEPS = 60
PIECE_BYTES = 10_000


class Scenario(NamedTuple):
    title: str
    target: float  # times less CPU than the best framework
    per: float = 1  # what the CPU milliseconds are divided by
    steps: int = 0
    deltas: int = 3
    delay_ms: int = 0
    concurrency: int = 1
    rounds: int = 3
    cold: bool = False


SCENARIOS = {
    "cold": Scenario("Cold start to an answer, with a tool (ms)", 2.8, steps=1, rounds=7, cold=True),
    "steps": Scenario("Per step, 100 steps (ms)", 12, per=101, steps=100),
    "burst": Scenario("Per delta, 20,000 in a burst (µs)", 5, per=20, deltas=20_000),
    "fanout": Scenario("200 concurrent runs of 5 steps (ms)", 8, steps=5, delay_ms=50, concurrency=200),
}
CODEX_CONFIG = """\
model = "gpt-6.2-sol"
chatgpt_base_url = "{url}/"
openai_base_url = "{url}/codex"
approval_policy = "never"
sandbox_mode = "danger-full-access"  # it only runs `cat`, and the other clients have no sandbox either
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}
features = {{ plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
"""


class Ports(NamedTuple):
    plain: int
    tls: int
    shaped: int


def spawn(command, **variables):
    """Run a command in a clean environment. Return its stdout, and its CPU and wall milliseconds."""
    environment = {"PATH": os.environ["PATH"], "HOME": HOME, "LANG": "C.UTF-8", "OTEL_SDK_DISABLED": "true"}
    environment |= dict.fromkeys(("SSL_CERT_FILE", "CODEX_CA_CERTIFICATE"), HOME / "bundle.pem") | variables
    before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    done = subprocess.run(command, env=environment, cwd=HOME / "project", input="", capture_output=True, text=True)
    wall, cpu = time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    assert done.returncode == 0, (command, done.stderr[-2000:])
    return done.stdout, cpu * 1000, wall * 1000


def worker(client, *arguments):
    return [
        WORK / client.removesuffix("_codex").removesuffix("_socket") / "bin/python",
        HERE / "worker.py",
        client,
        *map(str, arguments),
    ]


def stats(ports):
    return json.load(urllib.request.urlopen(f"http://127.0.0.1:{ports.plain}/stats"))


def subscription(origin):
    """The environment in which Fabrica and the Codex CLI take `origin` for the Codex backend."""
    url = f"{origin}/backend-api"
    (HOME / "login/config.toml").write_text(CODEX_CONFIG.format(url=url))
    return {"CODEX_HOME": HOME / "login", "FABRICA_CODEX_BASE_URL": url}


def cell(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def measure(s, client, ports):
    """CPU in the scenario's unit, and peak memory. A sample counts only if the client did the whole job."""
    origin = f"https://127.0.0.1:{ports.tls}"
    url = f"{origin}/steps={s.steps},deltas={s.deltas},delay_ms={s.delay_ms}/v1"
    warm_up = [] if s.cold else [f"{origin}/steps=1/v1"]
    out, *_ = spawn(worker(client, url, s.deltas, s.concurrency, *warm_up))
    seen, figures = stats(ports), json.loads(out)
    assert seen["requests"] == (s.steps + 1) * s.concurrency + 2 * len(warm_up), (client, seen)
    assert not seen["off_protocol"], (client, seen)
    return figures["cpu_total" if s.cold else "cpu"] * 1000 / s.per, figures["rss"]


def compare_runtimes(names, ports):
    columns = [*CLIENTS, "Best framework / Fabrica", "Target", "Fabrica / aiohttp"]
    print(f"| Client CPU | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    charted = {}
    for name in names:
        s = SCENARIOS[name]
        rounds = [{client: measure(s, client, ports) for client in CLIENTS} for _ in range(s.rounds)]
        cpu, memory = ({client: median(each[client][at] for each in rounds) for client in CLIENTS} for at in (0, 1))
        print_row(s.title, cpu, s.target)
        if name == "fanout":
            print_row("… and their peak memory (MB)", memory, None)
        charted[s.title] = {client: cpu[client] for client in ["fabrica", *PEERS]}
    (WORK / "chart.svg").write_text(draw(charted))


def print_row(title, row, target):
    ratio = min(row[peer] for peer in PEERS) / row["fabrica"]
    verdict = f"{target}x{'' if ratio >= target else ' MISSED'}" if target else ""
    overhead = row["fabrica"] / row["aiohttp"]
    print(
        f"| {title} | {' | '.join(map(cell, row.values()))} | {ratio:.1f}x | {verdict} | {overhead:.2f}x |", flush=True
    )


def write_sources():
    """Real source, different at each step: the first 10 KB of modules of the standard library."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    pieces = [piece for module in modules if len(piece := module.read_bytes()[:PIECE_BYTES]) == PIECE_BYTES]
    for number, piece in enumerate([piece for piece in pieces if piece.isascii()][:UPLINK_STEPS]):
        (HOME / f"project/{number}.py").write_bytes(piece)


def compare_uplink(ports):
    """Start to exit, with a tool that reads 10 KB of source at each step."""
    write_sources()
    origin = f"https://127.0.0.1:{ports.shaped}/steps={UPLINK_STEPS}"
    runs = dict.fromkeys(("fabrica", "fabrica by POST"), (worker("fabrica_codex", "", 3, 1), origin))
    runs |= {peer: (worker(peer, f"{origin}/v1", 3, 1), origin) for peer in PEERS}
    runs["codex exec"] = (CODEX, f"{origin},codex=1")
    rows = {}
    for label, (command, backend) in runs.items():
        transport = "http" if label == "fabrica by POST" else "auto"
        *_, wall = spawn(command, READS_SOURCE="1", FABRICA_TRANSPORT=transport, **subscription(backend))
        seen = stats(ports)
        assert seen["requests"] == UPLINK_STEPS + 1 and seen["history_bytes"] > UPLINK_STEPS * PIECE_BYTES, label
        assert seen.get("socket_requests", 0) == seen["requests"] * (label in ("fabrica", "codex exec")), (label, seen)
        sizes = (seen["sent_bytes"], seen["json_bytes"])
        rows[label] = (wall / 1000, sizes[0] / 1e6, *(size / seen["history_bytes"] for size in sizes))
    print(f"\n| 60 steps of 10 KB; 20 Mbit/s up, 40 ms | {' | '.join(rows)} |\n|---|{'--:|' * len(rows)}")
    for at, title in enumerate(("Wall time (s)", "Uploaded (MB)", "… over the final history", "… before compression")):
        print(f"| {title} | {' | '.join(cell(row[at]) for row in rows.values())} |")
    times = rows["fabrica"][2]
    print(
        f"\nFabrica uploads {times:.2f} times its history. The target is 2 at most{'' if times <= 2 else ': MISSED'}."
    )


def compare_commands(ports):
    programs = WORK / "fabrica/bin"
    commands = {
        "python -c pass": [programs / "python", "-c", "pass"],
        "fabrica --help": [programs / "fabrica", "--help"],
        "fabrica run": [programs / "fabrica", "run", "hi"],
        "codex exec": CODEX,
    }
    variables = subscription(f"https://127.0.0.1:{ports.tls}")
    samples = {label: [] for label in commands}
    for _ in range(16):
        for label, command in commands.items():
            out, *times = spawn(command, **variables)
            assert "tok tok tok" in out or command[-1] != "hi", (label, out)
            samples[label].append(times)
    stats(ports)
    # The first round creates each program's state.
    cpu, wall = ({label: median(each[at] for each in samples[label][1:]) for label in commands} for at in (0, 1))
    print("\n| Start to exit | CPU (ms) | Wall (ms) | Wall against | Target |\n|---|--:|--:|---|--:|")
    targets = {"fabrica --help": ("python -c pass", 5), "fabrica run": ("codex exec", 1.2)}
    for label in commands:
        verdict = " | "
        if label in targets:
            base, most = targets[label]
            ratio = wall[label] / wall[base]
            verdict = f"{ratio:.2f}x `{base}` | at most {most}x{'' if ratio <= most else ' MISSED'}"
        print(f"| `{label}` | {cpu[label]:.0f} | {wall[label]:.0f} | {verdict} |")


@contextmanager
def serving(script, *arguments):
    """Yields the port that the script prints."""
    with subprocess.Popen([sys.executable, HERE / script, *map(str, arguments)], stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.terminate()


def main():
    wanted = sys.argv[2:] or [*SCENARIOS, "uplink", "commands"]
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n")
    (HOME / "project").mkdir()
    tls.write_certificates(HOME)
    with LoopbackBackend() as backend:
        backend.login(HOME / "login")
    with ExitStack() as servers:
        plain = servers.enter_context(serving("server.py", backend.account.id))
        secure = servers.enter_context(tls.nginx(HOME, plain))
        ports = Ports(plain, secure, servers.enter_context(serving("link.py", secure)))
        if runtimes := [name for name in wanted if name in SCENARIOS]:
            compare_runtimes(runtimes, ports)
        if "uplink" in wanted:
            compare_uplink(ports)
        if "commands" in wanted:
            compare_commands(ports)


if __name__ == "__main__":
    main()
