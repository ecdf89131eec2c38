"""Our table of errors, against the codes that OpenAI's SDK says a response can fail with."""

from typing import get_args

import pytest
from openai.types.responses import ResponseError

from fabrica.core.errors import ContentError
from fabrica.models.failures import failure

MAY_PASS = {"server_error", "rate_limit_exceeded", "vector_store_timeout"}


@pytest.mark.parametrize("code", get_args(ResponseError.model_fields["code"].annotation))
def test_only_what_may_pass_is_retried_and_a_refused_image_is_known_as_content(code):
    error = failure({"code": code, "message": "No."})
    assert error.retryable == (code in MAY_PASS)
    assert isinstance(error, ContentError) or "image" not in code
