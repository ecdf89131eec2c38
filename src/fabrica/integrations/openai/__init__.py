"""Real OpenAI SDK clients whose Responses and Chat Completions calls run on a Fabrica model, in this process.

The efforts `none` and `minimal` become `low`. A failure is the SDK's own exception, with Fabrica's error code as its
`code`, and the SDK's `timeout` holds.
"""

from typing import TYPE_CHECKING

from fabrica.core.ports import Model
from fabrica.system.extras import require_extra

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

__all__ = ["async_client", "client"]

_BASE_URL = "http://fabrica.invalid/v1"  # a name that can never resolve: nothing is sent to it
_API_KEY = "unused"


def client(model: Model | str | None = None) -> "OpenAI":
    """An `openai.OpenAI` for any library that takes one. It opens no port.

        answer = client().responses.create(model="default", input="Name a fruit.").output_text

    Args:
        model: The model that answers every call, whatever the call names. Without it, a call's `model` is a name
            for the configured provider, and "default" is the one that the settings choose.
    """
    require_extra("openai", "The OpenAI SDK client")
    import httpx2
    from openai import OpenAI

    from fabrica.integrations.openai.transport import Transport

    http_client = httpx2.Client(transport=Transport(model), trust_env=False)
    return OpenAI(api_key=_API_KEY, base_url=_BASE_URL, http_client=http_client, max_retries=0)  # the model retries


def async_client(model: Model | str | None = None) -> "AsyncOpenAI":
    """`client` as an `openai.AsyncOpenAI`.

    agents.set_default_openai_client(async_client("gpt-6.2-sol"), use_for_tracing=False)
    """
    require_extra("openai", "The OpenAI SDK client")
    import httpx2
    from openai import AsyncOpenAI

    from fabrica.integrations.openai.transport import Transport

    http_client = httpx2.AsyncClient(transport=Transport(model), trust_env=False)
    return AsyncOpenAI(api_key=_API_KEY, base_url=_BASE_URL, http_client=http_client, max_retries=0)
