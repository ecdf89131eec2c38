"""The conversation itself needs a terminal: see tests/interop/terminal."""

import pytest


@pytest.mark.parametrize(("flags", "advice"), [([], "fabrica run --session"), (["-c", "--session", "s"], "not both")])
def test_bad_usage_says_what_to_do(cli, flags, advice):
    result = cli("chat", *flags, input="Hello")
    assert result.exit_code == 2 and advice in result.stderr
