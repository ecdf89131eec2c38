"""A batch against a backend that stops answering."""

import threading
import time

import pytest

from fabrica import Agent
from fabrica.batch import run_batch
from fabrica.testing import Fault, Reply
from tests.support.batches import assert_one_right_result_per_id, prompt_of, results, write_prompts


@pytest.fixture(autouse=True)
def quick_probes(quick_retries, monkeypatch):
    monkeypatch.setattr("fabrica.models.retry.OUTAGE_SECONDS", 300)
    monkeypatch.setattr("fabrica.models.retry._MAX_BACKOFF", 0.01)
    monkeypatch.setattr("fabrica.batch.outage._LOOK_SECONDS", 0.005)
    monkeypatch.setattr("fabrica.batch.outage._LONGEST_WAIT", 0.01)


class Failing:
    """After `answers` answers, it refuses `refusals` requests, and notes how many were in it at once each time."""

    def __init__(self, backend, fault, answers, refusals):
        self.fault = fault
        self.answers = answers
        self.refusals = refusals
        self.crowds = []
        self._inside = 0
        self._lock = threading.Lock()
        backend.script(then=self)

    def __call__(self, request):
        with self._lock:
            self.answers -= 1
            if self.answers >= 0 or len(self.crowds) >= self.refusals:
                return Reply(f"answer to {prompt_of(request)}")
            self._inside += 1
            self.crowds.append(self._inside)
        time.sleep(0.01)
        with self._lock:
            self._inside -= 1
        return self.fault


@pytest.mark.parametrize("fault", [Fault.http(503, "down"), Fault.cut("")], ids=["5xx", "network"])
async def test_it_pauses_as_a_whole_and_probes_with_one_request(backend, caplog, fault):
    failing = Failing(backend, fault, answers=20, refusals=70)
    report = await run_batch(Agent(), write_prompts("in.jsonl", 60), "out.jsonl")
    assert (report.status, len(failing.crowds), set(failing.crowds[40:])) == ("success", 70, {1})
    assert "The batch is paused" in caplog.text
    assert_one_right_result_per_id(60)


@pytest.mark.parametrize("limit", ["patience", "max_retries", "timeout"])
def test_when_it_gives_up_no_row_has_failed(cli, backend, monkeypatch, limit):
    flags = ("--timeout", 3) if limit == "timeout" else ()
    if limit == "patience":
        monkeypatch.setattr("fabrica.models.retry.OUTAGE_SECONDS", 0.3)
    elif limit == "max_retries":
        monkeypatch.setenv("FABRICA_MAX_RETRIES", "4")
    failing = Failing(backend, Fault.http(502, "down"), answers=10, refusals=10**6)
    arguments = ("batch", write_prompts("in.jsonl", 40), "-o", "out.jsonl", "-j", 4, *flags)
    ran = cli(*arguments)
    assert (ran.exit_code, "no longer answers" in ran.stderr) == (1, True)
    assert sorted(line["status"] for line in results()) == ["pending"] * 30 + ["success"] * 10
    failing.refusals = 0
    assert cli(*arguments).exit_code == 0
    assert_one_right_result_per_id(40)


@pytest.mark.parametrize(("bad", "concurrency"), [({3}, 2), ({2, 3, 5}, 4), ({29}, 1), ({29}, 8)])
async def test_a_row_that_always_gets_a_5xx_fails_and_holds_up_no_other(backend, bad, concurrency):
    def answer(request):
        if int(prompt_of(request).split()[1]) in bad:
            return Fault.http(500, "this row")
        return Reply(f"answer to {prompt_of(request)}", delay=0.01)

    backend.script(then=answer)
    report = await run_batch(Agent(), write_prompts("in.jsonl", 30), "out.jsonl", concurrency=concurrency)
    assert (report.status, report.failed, report.succeeded) == ("rows_failed", len(bad), 30 - len(bad))
    assert "this row" in report.error and "Waiting" not in report.error
