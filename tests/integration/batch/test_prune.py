"""Checkpoints in the data folder hold paid answers, so they go only when the user names an age."""

import json
import os
import time

from fabrica import Agent
from fabrica.batch import evaluate, run_batch
from fabrica.batch.checkpoint import SUBMISSION, open_checkpoint
from fabrica.system import paths
from fabrica.testing import Fault, ScriptedModel


def kept():
    return sorted(paths.data_dir().glob("*/*.checkpoint*"))


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


async def unfinished_batch(prompt):
    before = kept()
    await run_batch(Agent(model=ScriptedModel("ok", Fault.usage_limit())), [prompt, "later"], concurrency=1)
    [path] = set(kept()) - set(before)
    return path


async def test_prune_removes_only_old_checkpoints_that_nothing_needs(cli):
    await evaluate({"one": Agent(model=ScriptedModel(then="yes"))}, [{"q": "a", "e": "yes"}], prompt="{q}", expect="e")
    [evaluation] = kept()
    old, recent, in_use, on_temporal = [await unfinished_batch(prompt) for prompt in "abcd"]
    with open_checkpoint(on_temporal.with_suffix("")) as checkpoint:
        checkpoint.set_fact(SUBMISSION, {"address": "somewhere"})
    with open_checkpoint(in_use.with_suffix("")):
        for path in kept():
            age(path, 29 if path == recent else 31)
        size = evaluation.stat().st_size + old.stat().st_size
        assert json.loads(cli("sessions", "prune", "--json").stdout)["freed_bytes"] == 0
        assert json.loads(cli("sessions", "prune", "--older-than", 30, "--json").stdout)["freed_bytes"] == size
    assert kept() == sorted([recent, in_use, on_temporal])
