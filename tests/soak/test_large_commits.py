import pytest

from benchmarks.commit import CHANGES, measure


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", CHANGES)
def test_calls_processes_and_memory_stay_bounded(name):
    calls, git_processes, megabytes, _ = measure(*CHANGES[name])
    assert calls <= 12 and git_processes <= 7 and megabytes < 200
