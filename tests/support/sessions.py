"""Crashes and long runs. The suite runs them small, and tests/soak at full size."""

import json
import random
import subprocess
import sys
import time
from collections import Counter

from fabrica import Agent, RegisteredTool, ToolDefinition
from fabrica.models import CodexModel
from fabrica.sessions import Session
from fabrica.testing import Reply
from tests.support import FABRICA, wait_until

STEPS = 20
# A program whose tool has an effect, with time to die on either side of it. It prompts only if the session is new.
PROGRAM = """
import sys, time
from fabrica import Agent, RegisteredTool, ToolDefinition

def effect(arguments):
    time.sleep(0.002)
    with open(sys.argv[1], "a") as file:
        print(arguments["n"], file=file)
    time.sleep(0.002)
    return "done"

agent = Agent(tools=[RegisteredTool(ToolDefinition("effect"), effect)], session=sys.argv[1])
result = agent.run_sync()
print((agent.run_sync("Go") if result.status == "invalid_input" else result).output)
"""


class PythonRuns:
    def call(self, name, n):
        return Reply(calls=[("effect", {"n": n})], reasoning="Next.")

    def start(self, name):
        return [sys.executable, "-c", PROGRAM, name]

    resume = start


class CommandRuns:
    def call(self, name, n):
        return Reply(calls=[("run_command", {"command": f"echo {n} >> {name}"})], reasoning="Next.")

    def start(self, name):
        return [*FABRICA, "run", "--session", name, "--tools", "shell", "--approve", "shell", "Go"]

    def resume(self, name):
        try:
            Session(name).export()
        except ValueError:  # killed before anything was stored
            return self.start(name)
        return [*FABRICA, "sessions", "resume", name]


def kill_and_resume(backend, runs, kills):
    """Kill runs at seeded random moments, resume each, and check it. Returns where the kills landed."""
    name = "undisturbed"

    def reply(request):  # the model goes by the history alone, so whatever the journal forgets is done twice
        done = len(request.tool_outputs)
        return runs.call(name, done + 1) if done < STEPS else "Finished."

    def finish(command):
        process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        assert (process.returncode, process.stdout) == (0, "Finished.\n"), process.stderr

    backend.script(then=reply)
    started = time.monotonic()
    finish(runs.start(name))
    step_seconds = (time.monotonic() - started) / STEPS
    landings = Counter()
    for seed in range(2 * kills + 10):
        name, dice = f"run{seed}", random.Random(seed)
        backend.requests.clear()
        with subprocess.Popen(runs.start(name), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            try:
                requests = dice.randrange(STEPS)
                wait_until(lambda: len(backend.requests) >= requests)  # noqa: B023
                time.sleep(dice.uniform(0, step_seconds if requests else 8 * step_seconds))
            finally:
                process.kill()
        finish(runs.resume(name))

        with open(name) as file:
            effects = [int(line) for line in file]
        items = Session(name).export()["items"]
        results = [item["status"] for item in items if item["type"] == "tool_result"]
        assert len(results) == STEPS and results.count("success") >= STEPS - 1, results
        assert len(effects) == len(set(effects)), f"seed {seed}: an effect happened twice"
        assert {n for n, status in enumerate(results, 1) if status == "success"} <= set(effects)
        assert backend.refusals == []
        if process.returncode == 0:  # it ended before the kill, which does not count
            step_seconds *= 0.7  # the machine is less busy than when this was measured
            continue
        if "interrupted" in results:
            landings["in a tool, after its effect" if len(effects) == STEPS else "in a tool, before its effect"] += 1
        else:
            landings["outside a tool"] += 1
        if landings.total() == kills:
            break
    return landings


async def long_run(backend, store, steps, *, known_window):
    """Tool results of 10 KB against a backend with a context limit. Returns stored bytes per step, by quarter."""
    called, sizes = [], []

    def reply(request):
        del backend.requests[:-1]
        if not request.json.get("tools"):
            return "A summary of the work so far. " * 20
        return Reply.call("read", n=len(called) + 1) if len(called) < steps else "Finished."

    def read(arguments):
        called.append(arguments["n"])
        return f"{arguments['n']:09} " * 1000

    backend.script(then=reply)
    model = CodexModel(context_window=backend.context_window if known_window else 10**7)
    for quarter in range(1, 5):  # a budget ends each quarter, so that every one starts from the stored journal
        budget = steps // 4 + 1 + (quarter == 4) * 10
        tools = [RegisteredTool(ToolDefinition("read"), read)]
        agent = Agent(model=model, tools=tools, max_steps=budget, session=Session("long", store=store))
        result = await agent.run("Read it all" if quarter == 1 else None)
        assert result.status == ("success" if quarter == 4 else "max_steps"), result.error
        sizes.append(store.stat().st_size / len(called))

    items = Session("long", store=store).export()["items"]
    assert called == list(range(1, steps + 1))
    assert [item["result_text"] for item in items if item["type"] == "tool_result"] == [
        f"{n:09} " * 1000 for n in called
    ]
    assert any(item["type"] == "compaction" for item in items)
    assert "Read it all" in json.dumps(backend.requests[-1].items[0])
    assert backend.refusals == []
    return sizes
