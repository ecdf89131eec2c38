"""From settings to a model."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fabrica.core.errors import ConfigurationError
from fabrica.core.ports import Model

if TYPE_CHECKING:
    from fabrica.system.settings import Settings


def load_model(model: Model | str | None = None, settings: "Settings | None" = None) -> Model:
    """The model that the settings describe; a name replaces only theirs. A `Model` is returned as it is."""
    loaded = model if isinstance(model, Model) else _from_settings(model, settings)
    loaded.prepare()
    return loaded


def needs_model_name(settings: "Settings") -> bool:
    """Whether the settings name no model, and their provider has no default."""
    return settings.model is None and takes_base_url(settings.provider)


def takes_base_url(provider: str) -> bool:
    """Whether the provider is any server that the user names."""
    return provider in ("responses", "chat")


def uses_codex_login(settings: "Settings") -> bool:
    return settings.provider == "codex"


def uses_sign_in(settings: "Settings") -> bool:
    """Whether the provider is reached with the sign-in that `fabrica login` makes. It cannot read its quota."""
    return settings.provider == "chatgpt"


def subscription_url(settings: "Settings") -> str | None:
    """Where the subscription is reached. None if the provider is no subscription."""
    return {"codex": settings.codex_base_url, "chatgpt": settings.chatgpt_base_url}.get(settings.provider)


def runs_locally(settings: "Settings") -> bool:
    """Whether a model's name stands for a file or a download on this machine."""
    return settings.provider == "local"


def quota_refusal(settings: "Settings") -> str | None:
    """Why the provider can neither keep a quota reserve nor wait for a reset, if that is so."""
    return load_model(None, settings).quota_refusal if settings.provider == "chatgpt" else None


def require_login(settings: "Settings") -> None:
    """Raise now if the Codex login is needed and cannot be read."""
    if settings.provider == "codex":
        from fabrica.models.codex.login import Login

        Login(settings.codex_auth_file).read()


def require_unattended_use(settings: "Settings") -> None:
    """Raise if the provider's terms ask for consent to work that nobody attends, and the user has not given it."""
    if settings.provider == "chatgpt":
        from fabrica.models.chatgpt.terms import require_background_consent

        require_background_consent(settings)


def _from_settings(model: str | None, settings: "Settings | None") -> Model:
    from fabrica.system.settings import load_settings

    settings = settings or load_settings()
    if model is not None:
        settings = replace(settings, model=model)
    if takes_base_url(settings.provider):
        return _endpoint_model(settings)
    if settings.sources.get("base_url") == "--base-url":
        raise ConfigurationError("--base-url is for the providers responses and chat. Add --provider with one of them.")
    if settings.provider == "local":
        from fabrica.models.local import LocalModel

        return LocalModel(settings.model, context_window=settings.context_window)
    if settings.provider == "chatgpt":
        from fabrica.models.chatgpt.model import ChatGPTModel

        return ChatGPTModel(settings=settings)
    from fabrica.models.codex.model import CodexModel

    return CodexModel(settings=settings)


def _endpoint_model(settings: "Settings") -> Model:
    from fabrica.models.endpoint import ChatModel, ResponsesModel

    if settings.model is None:
        raise ConfigurationError(
            f"The provider {settings.provider} has no default model. Name one with --model or FABRICA_MODEL."
        )
    if settings.base_url is None and settings.api_key is None:
        raise ConfigurationError(
            f"The provider {settings.provider} needs --base-url (FABRICA_BASE_URL), or FABRICA_API_KEY for OpenAI."
        )
    keys = ("base_url", "api_key", "reasoning_effort", "verbosity", "context_window", "idle_timeout", "transport")
    options: dict[str, Any] = {key: value for key in keys if (value := getattr(settings, key)) is not None}
    options["max_retries"] = settings.chosen_max_retries
    model = (ChatModel if settings.provider == "chat" else ResponsesModel)(settings.model, **options)
    model.settings = settings
    return model
