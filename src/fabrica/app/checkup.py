"""Whether this machine is ready for a run."""

import platform
import shutil
import time
from typing import Any, Literal

from fabrica.core.checks import Check
from fabrica.core.errors import FabricaError
from fabrica.core.version import __version__
from fabrica.models.catalog import default_model
from fabrica.models.chatgpt.login import ChatGPTLogin
from fabrica.models.chatgpt.terms import plan_in_use
from fabrica.models.codex.login import Login
from fabrica.models.failures import reset_time
from fabrica.models.providers import load_model, runs_locally, subscription_url, uses_codex_login, uses_sign_in
from fabrica.system.extras import EXTRAS, has_extra, require_extra
from fabrica.system.process import run_process
from fabrica.system.sandbox.runners import runner, why_no_commands
from fabrica.system.settings import KEYS, Settings, load_settings, user_file


def check_up(**flags: Any) -> tuple[list[Check], Settings | None]:
    """The findings, and the settings if they could be read. It sends no request, and refreshes nothing."""
    checks = [Check("fabrica", "ok", f"{__version__} on Python {platform.python_version()}")]
    try:
        settings = load_settings(**flags)
    except FabricaError as error:
        return [*checks, Check("settings", "problem", str(error))], None
    return [
        *checks,
        Check("settings", "ok", f"{user_file()}{'' if user_file().exists() else ' (not created)'}"),
        _provider(settings),
        *_logins(settings),
        _program("git", "The commit commands need it."),
        _sandbox(settings),
        Check("extras", "ok", ", ".join(filter(has_extra, EXTRAS)) or "none installed"),
    ], settings


def _sandbox(settings: Settings) -> Check:
    if settings.no_sandbox:
        return Check("sandbox", "warning", f"turned off by {settings.sources['no_sandbox']}: commands run unconfined")
    if problem := why_no_commands(settings):
        return Check("sandbox", "warning", problem)
    confined = "scripts and commands" if runner().has_namespaces else "commands"
    return Check("sandbox", "ok", f"{runner().name} isolates {confined}")


def setting_rows(settings: Settings) -> dict[str, dict[str, Any]]:
    values = {key: getattr(settings, key) for key in KEYS}
    values["api_key"] = settings.api_key and "(set)"
    values["base_url"] = settings.shown_base_url
    if url := subscription_url(settings):
        values["model"] = settings.model or default_model(url)
    return {key: {"value": value, "source": settings.sources.get(key, "default")} for key, value in values.items()}


def _provider(settings: Settings) -> Check:
    try:
        if runs_locally(settings):
            require_extra("local", "The local provider")
        load_model(settings=settings)
    except FabricaError as error:
        return Check("provider", "problem", str(error))
    return Check("provider", "ok", settings.provider)


def _logins(settings: Settings) -> list[Check]:
    sign_in = _chatgpt_login(settings)
    if uses_sign_in(settings):
        return [sign_in]
    codex = _program("codex", "Only the provider codex needs it: npm install -g @openai/codex")
    checks = [_codex_login(settings, can_renew=codex.level == "ok"), codex]
    if sign_in.level == "ok":
        checks.append(Check("chatgpt", "ok", "You are signed in. To use that, pass `--provider chatgpt`."))
    return checks


def _chatgpt_login(settings: Settings) -> Check:
    try:
        sign_in, _ = ChatGPTLogin(settings.chatgpt_issuer).read()
    except FabricaError as error:
        return Check("login", "problem", str(error))
    consent = "not allowed" if sign_in.background_consent_at is None else "allowed"
    return Check("login", "ok", f"{plan_in_use(sign_in)}; background use is {consent}")


def _codex_login(settings: Settings, *, can_renew: bool) -> Check:
    failed: Literal["problem", "warning"] = "problem" if uses_codex_login(settings) else "warning"
    login = Login(settings.codex_auth_file)
    try:
        credentials = login.read()
    except FabricaError as error:
        return Check("login", failed, str(error))
    place = login.file if login.file.exists() else "the keyring"
    what = f"ChatGPT ({credentials.plan or 'plan unknown'}), in {place}"
    if not credentials.expired:
        return Check("login", "ok", f"{what}; its token expires {reset_time(credentials.expires_at)}")
    what += f"; its token expired on {time.strftime('%d %b %Y', time.localtime(credentials.expires_at))}"
    if can_renew and login.is_codex_file():
        return Check("login", "warning", f"{what}, and the next run will have Codex renew it")
    return Check("login", failed, f"{what}, and Codex cannot renew it here. Run `codex login`.")


def _program(name: str, why: str) -> Check:
    path = shutil.which(name)
    try:
        answer = run_process([path, "--version"], timeout=20) if path else None
    except OSError:
        answer = None
    if answer is None or answer.returncode:
        return Check(name, "warning", f"{'not found' if path is None else f'{path} does not run'}. {why}")
    return Check(name, "ok", f"{answer.stdout.decode(errors='replace').strip()[:80]} ({path})")
