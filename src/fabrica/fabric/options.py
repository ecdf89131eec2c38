"""What the caller decides about a fabric agent, as opposed to what its manifest asks for."""

import logging
import os
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypedDict

from fabrica.core.ports import Model
from fabrica.fabric.documents import located
from fabrica.models.providers import load_model, runs_locally, subscription_url
from fabrica.system.settings import Settings

if TYPE_CHECKING:
    from fabrica.fabric.vendor import VendorCalls

_NOT_ON_CODEX = re.compile(r"(?i)/|claude|deepseek|gemini|llama|mistral|qwen|^(?:haiku|sonnet|opus|gpt-[34]|o[134]\b)")


class FabricOptions(TypedDict, total=False):
    """The keyword arguments of a runner and of the facade. `compose_fabric_agent` describes each."""

    model: Model | str | None
    settings: Settings | None
    allow_tools: Collection[str]
    ask: Callable[[str, str], bool] | None
    workspace: str | os.PathLike[str] | None
    mcp_config: str | os.PathLike[str] | None
    vendor_data: "VendorCalls | None"
    timeout: float | None
    quota_reserve: float | None
    wait_for_quota: bool


def choose_model(llm: str, chosen: Model | str | None, settings: Settings) -> Model:
    """The caller's model, a flag's or the environment's; else the manifest's `llm`; else the configured one."""
    if chosen or not llm or settings.sources.get("model") in ("--model", "FABRICA_MODEL"):
        return load_model(chosen, settings)
    on_subscription = subscription_url(settings) is not None
    name = llm.removeprefix("openai/") if on_subscription else str(llm)
    # For the local provider a name is a download or a file to load, which is the user's choice alone.
    if runs_locally(settings) or (on_subscription and _NOT_ON_CODEX.search(name)):
        model = load_model(None, settings)
        message = f"the {settings.provider} provider does not take `llm: {llm}`. Using {model.name}."
        logging.getLogger("fabrica").warning("%s", located(llm, message))
        return model
    return load_model(str(name), settings)
