"""A batch that a release sent to Temporal survives an upgrade of its workers and of its client."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.worker import Replayer

from fabrica.batch import Temporal
from fabrica.batch.temporal.workflow import LegWorkflow
from fabrica.testing import Reply
from tests.released import tour
from tests.released.samples import LATEST, RELEASES, lines_of, move_in
from tests.support import program
from tests.support.batches import start, temporal_server

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=str)


def histories(release):
    stored = release.stored("temporal/histories.json")
    return [WorkflowHistory.from_json(id, history) for id, history in stored.items()]


async def test_todays_workflow_replays_the_histories(release):
    for history in histories(release):
        replay = await Replayer(workflows=[LegWorkflow]).replay_workflow(history, raise_on_replay_failure=False)
        assert replay.replay_failure is None


async def send_as_the_release_did(release, address):
    client = await Temporal(address).connect()
    for history in histories(release):
        started = history.events[0].workflow_execution_started_event_attributes
        leg = RawValue(started.input.payloads[0])
        await client.start_workflow(started.workflow_type.name, leg, id=history.workflow_id, task_queue="fabrica")


def restore_checkpoint(release, address):
    checkpoint = release.restore("temporal/moods.jsonl.checkpoint", "moods.jsonl.checkpoint")
    with closing(sqlite3.connect(checkpoint)) as database, database:
        database.execute("UPDATE facts SET value = replace(value, '127.0.0.1:7233', ?)", (address,))


def test_todays_worker_and_client_finish_a_detached_batch(release, backend, cli, home, monkeypatch):
    move_in(home, monkeypatch)
    tour.write_receipts()
    backend.script(then=Reply.json({"mood": "new"}))
    with temporal_server(program("temporal")) as address, start("worker", "--temporal", address) as worker:
        try:
            asyncio.run(send_as_the_release_did(release, address))
            restore_checkpoint(release, address)
            result = cli(*release.stored("temporal/command.json"), "--temporal", address, "--json")
        finally:
            worker.kill()
    assert json.loads(result.stdout)["status"] == "success", result.output
    assert [line["output"] for line in lines_of("moods.jsonl")] == [{"mood": "new"}] * 5
    assert [request.json["model"] for request in backend.requests] == ["gpt-5.6-sol"] * 5
    assert b"Be brief." in backend.requests[0].body
    with_files = [each for each in backend.requests if b"input_image" in each.body or b"input_file" in each.body]
    assert len(with_files) == (4 if release is LATEST else 0)
