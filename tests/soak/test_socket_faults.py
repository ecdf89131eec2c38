"""Each fault of a WebSocket, at each frame of a run."""

import pytest

from tests.support.relay import FAULTS, check_several_faults, run_with_faults, two_steps

pytestmark = pytest.mark.usefixtures("quick_retries")


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_at_any_frame_changes_nothing(backend, fault):
    backend.script(then=two_steps)
    clean, _, _ = await run_with_faults(backend, {}, "http")
    _, _, frames = await run_with_faults(backend, {})
    assert frames > 25 and clean[-1][1] == "Both are done."
    for at in range(frames):
        assert (await run_with_faults(backend, {at: fault}))[:2] == (clean, [0, 1]), at


async def test_several_faults_in_one_run_change_nothing(backend):
    await check_several_faults(backend, runs=300)
