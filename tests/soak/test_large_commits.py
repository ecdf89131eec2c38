import json
import subprocess
import sys

import pytest

from benchmarks.commit import CHANGES
from tests.support import ROOT


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", CHANGES)
def test_calls_processes_and_memory_stay_bounded(name):
    # From a small process: Linux starts a child's peak memory at its parent's, and pytest's may be large by now.
    script = f"import json, benchmarks.commit as b; print(json.dumps(b.measure(*b.CHANGES[{name!r}])))"
    calls, git_processes, megabytes, _ = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT))
    assert calls <= 12 and git_processes <= 7 and megabytes < 200
