import subprocess
import sys

IN_A_FINALISER = """
import asyncio, signal
from fabrica.cli.signals import Terminated, unwinding_on_signals

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

async def main():
    Garbage()
    await asyncio.sleep(5)

try:
    with unwinding_on_signals():
        asyncio.run(main())
except Terminated as stop:
    raise SystemExit(stop.exit_status)
"""


def test_a_signal_that_arrives_in_a_finaliser_is_not_lost():
    done = subprocess.run([sys.executable, "-c", IN_A_FINALISER], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (143, b"")
