"""100,000 steps in one process, with faults, leave memory, sockets and threads flat."""

import asyncio
import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

from fabrica import Agent
from fabrica.models import CodexModel

BACKEND = """
import pathlib, random, sys
from fabrica.testing import Fault, LoopbackBackend, Reply

rng = random.Random(1)
faults = [Fault.http(500), Fault.rate_limit(), Fault.cut("Half"), Fault.failed("slow_down"), Fault.http(200, "data:{")]

def answer(request):
    backend.requests.clear()
    if rng.random() < 0.05:
        return Fault.silence("Half") if rng.random() < 0.01 else rng.choice(faults)
    done = request.body.count(b"function_call_output")
    return "done" if done == 19 else Reply(calls=[(["sync_tool", "async_tool"][done % 2], {"n": done})], reasoning="")

with LoopbackBackend().script(then=answer) as backend:
    print(backend.login(pathlib.Path(sys.argv[1]))["FABRICA_CODEX_BASE_URL"], flush=True)
    sys.stdin.read()
"""


def sync_tool(n: int) -> str:
    return "x" * (1000 // (n % 10))  # fails now and then


async def async_tool(n: int) -> int:
    return n


def gauges():
    gc.collect()
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    objects = len(gc.get_objects()) + gc.get_freeze_count()
    return megabytes, len(os.listdir("/proc/self/fd")), threading.active_count(), objects


async def test_nothing_grows(home, quick_retries, caplog):
    caplog.set_level("ERROR", "fabrica")  # pytest would keep each failed tool's traceback, with all its frames
    command = [sys.executable, "-c", BACKEND, home / ".codex"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        model = CodexModel(base_url=server.stdout.readline().strip(), idle_timeout=1, max_retries=20)
        agent, steps, samples = Agent(model=model, tools=[sync_tool, async_tool]), 0, []
        while steps < 100_000:
            runs = [asyncio.create_task(agent.run("go")) for _ in range(21)]
            await asyncio.sleep(0.02)
            runs.pop().cancel()
            for result in await asyncio.gather(*runs):
                assert result.status in ("success", "idle_timeout")
                steps += result.steps
            if steps // 10_000 > len(samples):
                await asyncio.sleep(0.2)
                samples.append(gauges())
                print(f"{steps:>7} steps: {samples[-1][0]:.1f} MB, descriptors, threads, objects: {samples[-1][1:]}")
    (memory, descriptors, threads, objects), last = samples[0], samples[-1]
    assert last[0] < memory + 5 and last[1] <= descriptors + 21 and last[2] <= threads and last[3] < objects * 1.02
