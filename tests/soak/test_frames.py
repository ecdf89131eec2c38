"""A frame of a million rows, each through the whole agent loop, and back into a frame."""

import subprocess
import sys

ROWS = 1_000_000
PROGRAM = """
import sys, time
import pandas as pd
from fabrica import Agent
from fabrica.batch import run_batch_sync
from fabrica.testing import ScriptedModel

def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024

def shout(request):
    model.requests.clear()
    return request.items[0].text.upper()

def run(count):
    frame = pd.DataFrame({"prompt": [f"review {n}" for n in range(count)]}, index=range(count, 0, -1))
    result = run_batch_sync(Agent(model=model), frame).to_frame()
    assert result["answer"].equals(frame["prompt"].str.upper())

model = ScriptedModel(then=shout)
run(10)  # loads the libraries
seconds, memory = time.process_time(), peak()
run(int(sys.argv[1]))
print(time.process_time() - seconds, peak() - memory)
"""


def cost_of_a_row(count):
    """In seconds of CPU, and in bytes of peak memory."""
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, str(count)], text=True)
    seconds, memory = (float(figure) / count for figure in printed.split())
    print(f"{count:,} rows: {seconds * 1e6:.0f} µs and {memory:.0f} bytes a row")
    return seconds, memory


def test_a_million_rows_take_linear_time_and_memory():
    few_seconds, few_bytes = cost_of_a_row(ROWS // 20)
    seconds, memory = cost_of_a_row(ROWS)
    assert seconds < 1.6 * few_seconds
    assert memory < 1.6 * few_bytes
