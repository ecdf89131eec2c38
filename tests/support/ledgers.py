"""Many processes at one ledger."""

import subprocess
import sys

from fabrica import Usage
from fabrica.system import ledger
from fabrica.testing import Reply

# Each has a model of its own, so that the ledger tells them apart. It prints a dot for each answer that it got.
WRITER = """
import sys
from fabrica import Agent

agent = Agent(model=sys.argv[1])
for _ in range(int(sys.argv[2])):
    assert agent.run_sync("Hi").succeeded
    print(end=".", flush=True)
"""


def write_at_once(backend, *, processes, killed, requests):
    names = [f"model-{number}" for number in range(processes)]
    backend.account.models = names
    backend.script(then=Reply("Hello", usage=Usage(100, 7)))
    writers = {}
    for name in names:
        count = 10**9 if len(writers) < killed else requests
        writers[name] = subprocess.Popen([sys.executable, "-c", WRITER, name, str(count)], stdout=subprocess.PIPE)
    completed = dict.fromkeys(names, 0)
    try:
        for name in names[:killed]:
            completed[name] = len(writers[name].stdout.read(requests // 2))
            writers[name].kill()
        for name, writer in writers.items():
            completed[name] += len(writer.stdout.read())
    finally:
        for writer in writers.values():
            writer.kill()
            writer.communicate()

    totals = ledger.totals(ledger.ledger_file(), "model")
    for name in names:
        unprinted = (0, 1) if name in names[:killed] else (0,)  # it may have died between the answer and its dot
        assert totals[name].requests - completed[name] in unprinted
        assert totals[name].input_tokens == 100 * totals[name].requests
    assert [completed[name] for name in names[killed:]] == [requests] * (processes - killed)
    assert len(ledger.ledger_file().read_bytes().splitlines()) == sum(total.requests for total in totals.values())
