import pytest

from tests.support.typist import check_typing


@pytest.mark.parametrize("seed", range(2, 22))
def test_text_typed_at_any_moment_is_delivered_once_and_approves_nothing(backend, seed):
    check_typing(backend, seed, messages=20)
