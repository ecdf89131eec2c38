"""A batch across an outage of two minutes, with the real clock."""

import time

from fabrica.testing import Fault
from tests.support.batches import Echo, assert_one_right_result_per_id, write_prompts


def test_200_rows_finish_across_an_outage_of_two_minutes(cli, backend):
    echo = Echo(backend)
    refusals = []

    def answer(request):
        if echo.answers < 50 or (refusals and time.monotonic() > refusals[0] + 120):
            return echo(request)
        refusals.append(time.monotonic())
        return Fault.http(503, "down")

    backend.script(then=answer)
    ran = cli("batch", write_prompts("in.jsonl", 200), "-o", "out.jsonl")
    print(ran.stderr, len(refusals), "requests were refused")
    assert (ran.exit_code, echo.answers, len(refusals) < 50) == (0, 200, True)
    assert_one_right_result_per_id(200)
