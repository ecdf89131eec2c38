import asyncio
import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from fabrica.system.files import replacing, write_atomic
from fabrica.system.process import run_process, run_process_async
from tests.support import wait_until


def is_gone(pid):
    state = run_process(["ps", "-o", "stat=", "-p", str(int(pid))]).stdout.strip()
    return state[:1] in (b"", b"Z")


def test_output_is_bounded_while_large_input_is_fed():
    result = run_process(["cat"], stdin=b"x" * 3_000_000, max_output=10)
    assert (result.returncode, result.stdout, result.stdout_truncated, result.timed_out) == (0, b"x" * 10, True, False)


@pytest.fixture
def clock(monkeypatch):
    """The time that `run_process` sees, which passes only when the test moves `now`."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("fabrica.system.process.time", clock)
    return clock


@pytest.mark.parametrize("ending", ["wait", "exit"])
def test_no_descendant_is_left(clock, ending):
    def run_out_of_time(pid):
        clock.now = 10 if Path("up").exists() else 0
        return True

    command = ["sh", "-c", f"sleep 60 & echo $!; touch up; {ending}"]
    result = run_process(command, timeout=10, watch=run_out_of_time if ending == "wait" else None)
    assert result.timed_out == (ending == "wait")
    wait_until(lambda: is_gone(result.stdout))


def test_what_a_process_wrote_before_it_was_stopped_is_kept():
    def stop(pid):
        wait_until(Path("up").exists)
        return False

    result = run_process(["sh", "-c", "echo out; echo error >&2; touch up; sleep 60"], watch=stop)
    assert (result.stdout, result.stderr, result.timed_out) == (b"out\n", b"error\n", False)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_reader_that_falls_behind_the_timeout_loses_nothing(clock, has_ended):
    chunks = []

    def fall_behind(chunk):
        chunks.append(chunk)
        Path("go").touch()
        wait_until(lambda: is_gone(chunks[0]) if has_ended else Path("up").exists())
        clock.monotonic = itertools.count(10, 10).__next__  # from now on, every step takes too long
        return True

    ending = "exit" if has_ended else "sleep 60"
    script = f"echo $$; until [ -e go ]; do sleep 0.01; done; echo last; touch up; {ending}"
    result = run_process(["sh", "-c", script], timeout=10, on_stdout=fall_behind)
    assert (chunks[1:], result.timed_out) == ([b"last\n"], not has_ended)


async def test_cancelling_kills_the_process():
    task = asyncio.create_task(run_process_async(["sh", "-c", "echo $$ > tmp; mv tmp pid; sleep 60"]))
    await asyncio.to_thread(wait_until, Path("pid").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert is_gone(Path("pid").read_text())


def test_a_child_never_sees_the_api_key(monkeypatch):
    monkeypatch.setenv("FABRICA_API_KEY", "canary")
    environment = run_process(["env"]).stdout
    assert b"HOME=" in environment and b"canary" not in environment


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = Path("file")
    write_atomic(path, b"old", mode=0o640)
    with pytest.raises(ZeroDivisionError), replacing(path) as file:
        file.write(b"new" * (1 // 0))
    assert (path.read_bytes(), list(Path().iterdir())) == (b"old", [path])
    write_atomic(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)


def test_a_replaced_file_keeps_its_owner_and_group():
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    path = Path("file")
    path.touch()
    os.chown(path, *owner)
    write_atomic(path, b"new", mode=0o2750)
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o7777) == (*owner, 0o2750)
