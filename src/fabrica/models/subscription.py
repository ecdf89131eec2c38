"""What the routes to a ChatGPT subscription share: settings read at first use, and a default model that may move."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fabrica.core.errors import ConfigurationError, ModelError
from fabrica.core.ports import ModelRequest, ModelSettings
from fabrica.core.usage import Rate
from fabrica.models import catalog
from fabrica.models.account import Account
from fabrica.models.dialects.base import Dialect
from fabrica.models.rates import RATES
from fabrica.models.remote import RemoteModel
from fabrica.system.routes import parse_url
from fabrica.system.settings import Settings, load_settings

_log = logging.getLogger("fabrica")


class SubscriptionAccount(Account):
    """An account with a login. A subclass gives `provider`, `configure`, `headers` and `renew`."""

    provider: str  # as in `--provider`
    catalog_path = "models"  # under the base URL
    rates: Mapping[str, Rate] = RATES  # for the catalogue's relative costs

    def __init__(self) -> None:
        self._chosen: list[str] = []  # the models that we chose, not the user. The last is the current one
        self._refused: set[str] = set()
        self._model_defaults: dict[str, catalog.Defaults] = {}

    def configure(self, settings: Settings) -> None:
        """Take from the settings whatever the constructor was not given. Called once, before the first request."""

    def url(self, path: str) -> str:
        address = parse_url(self.base_url)
        if address.scheme != "https" and not address.is_loopback:
            variable = f"FABRICA_{self.provider.upper()}_BASE_URL"
            raise ConfigurationError(f"The login goes only over HTTPS or to loopback. Correct {variable}.")
        return super().url(path)

    def default_model(self) -> str:
        self._chosen.append(catalog.default_model(self.base_url))
        return self._chosen[-1]

    async def models(self) -> list[catalog.ModelInfo]:
        # The version is Codex's; a low one gets an empty list.
        models = catalog.listed_models(await self.get(f"{self.catalog_path}?client_version=999.0.0"), self.rates)
        catalog.remember_defaults(models, self.base_url)
        self._model_defaults |= {
            each.name: catalog.Defaults(each.default_effort, each.default_verbosity) for each in models
        }
        return models

    async def with_defaults(self, request: ModelRequest, model: str) -> ModelRequest:
        if not self._model_defaults:
            self._model_defaults = catalog.known_defaults(self.base_url)
        if model not in self._model_defaults:
            with suppress(ModelError):  # the request can go without them
                await self.models()
        defaults = self._model_defaults.setdefault(model, catalog.Defaults())
        settings = _verbosity(defaults.verbosity) | request.settings
        return replace(request, effort=request.effort or defaults.effort, settings=settings)

    async def replace_model(self, refused: str, error: ModelError) -> str:
        try:
            models = await self.models()
        except ModelError:
            raise ModelError(f"{error} See `fabrica models`, and choose with --model.", code=error.code) from None
        self._refused.add(refused)
        others = [model for model in models if model.name not in self._refused]
        if refused not in self._chosen or not others:
            names = ", ".join(model.name for model in others)
            choice = f"Choose one of these with --model: {names}." if others else "It lists no other."
            raise ModelError(f"This account cannot use the model {refused}. {choice}", code=error.code)
        if self._chosen[-1] == refused:  # else a concurrent run has chosen already
            substitute = catalog.substitute(others)
            self._chosen.append(substitute)
            catalog.remember_default(substitute, self.base_url)
            _log.warning("This account cannot use %s, so the default model is now %s.", refused, substitute)
        return self._chosen[-1]


class SubscriptionModel(RemoteModel):
    """A remote model that takes from the settings every attribute that was neither passed nor assigned."""

    account: SubscriptionAccount
    has_socket = True
    prefers_socket = True
    name = catalog.DEFAULT_MODEL
    context_window = 272_000  # the smallest of any model in the catalogue

    def __init__(
        self,
        account: SubscriptionAccount,
        dialect: Dialect,
        settings: Settings | None,
        model_settings: ModelSettings | None = None,
        **given: object,
    ) -> None:
        super().__init__(account, dialect, model_settings, **given)
        self._settings = settings
        self._prepared = False
        if settings:
            self._fill_from(settings)

    def prepare(self) -> None:
        if not self._prepared:
            settings = self._settings or load_settings()
            self._fill_from(settings)
            self.account.configure(settings)
            self._set_up_billing(settings)
            self.account.rates = {**RATES, **self.rates}
            self.account.url("")  # refuses a base URL that the login must not go to
            if "name" not in vars(self):
                self.name = self.account.default_model()
            self._prepared = True
        super().prepare()

    async def available_models(self) -> list[catalog.ModelInfo]:
        """The account's models, best first."""
        self.prepare()
        return await self.account.models()

    def _fill_from(self, settings: Settings) -> None:
        if settings.provider != self.account.provider:  # then these describe another provider's model
            settings = replace(settings, model=None, context_window=None)
        self.model_settings = _verbosity(settings.verbosity) | self.model_settings
        for key in ("model", "reasoning_effort", "context_window", "idle_timeout", "transport"):
            if (value := getattr(settings, key)) is not None:
                vars(self).setdefault("name" if key == "model" else key, value)
        if settings.chosen_max_retries is not None:
            vars(self).setdefault("max_retries", settings.max_retries)


def _verbosity(level: Any) -> ModelSettings:
    return {"verbosity": level} if level else {}
