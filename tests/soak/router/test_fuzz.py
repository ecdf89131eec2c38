import os
import time
from collections import Counter

import pytest

from tests.unit.router.mutations import check_config, check_hook_input

SECONDS = float(os.environ.get("SOAK_SECONDS", "60"))


@pytest.mark.timeout(0)
@pytest.mark.parametrize("check", [check_hook_input, check_config])
def test_fuzz(check):
    outcomes, seed, deadline = Counter(), 0, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        outcomes[check(seed := seed + 1)] += 1
    print(outcomes)
    assert len(outcomes) > 1
