"""`fabrica login`."""

import asyncio
import sys
import textwrap
import threading
import webbrowser
from contextlib import suppress

import click

from fabrica.cli.output import note, say
from fabrica.cli.provider_setting import add_provider
from fabrica.core.errors import AuthenticationError, InputError
from fabrica.models.chatgpt import terms
from fabrica.models.chatgpt.callback import Callback
from fabrica.models.chatgpt.flow import SignInAttempt
from fabrica.models.chatgpt.login import ChatGPTLogin
from fabrica.models.providers import uses_sign_in
from fabrica.system.settings import load_settings, user_file

_MAX_PASTE_BYTES = 2**16
no_browser_option = click.option(
    "--no-browser", is_flag=True, help="Only print the link, and accept a pasted answer. For SSH."
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    metavar="SECONDS",
    help="Stop after this long.  [default: 600]",
)


@click.command("login")
@no_browser_option
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="PORT", help="Listen here.  [default: 1455, or any if it is busy]"
)
@timeout_option
@click.option("--allow-background", is_flag=True, help=f"Agree that {terms.BACKGROUND_USE}")
@click.option("--revoke-background", is_flag=True, help="Take that consent back, and stay signed in.")
def command(
    no_browser: bool, port: int | None, timeout: float, allow_background: bool, revoke_background: bool
) -> None:
    """Continue with ChatGPT: sign in, so that Fabrica can use your plan.

    \b
    fabrica login
    fabrica login --no-browser
    fabrica login --allow-background
    """
    if allow_background and revoke_background:
        raise click.UsageError("Give --allow-background or --revoke-background, not both.")
    login = ChatGPTLogin(load_settings().chatgpt_issuer)
    if revoke_background:
        terms.revoke_background_consent(login.store)
        say("Background use is not allowed. A running worker stops before its next row.")
        return
    if not (allow_background and _is_signed_in(login)):
        _sign_in(login, no_browser=no_browser, port=port, timeout=timeout)
        _choose_provider()
    if allow_background:
        terms.grant_background_consent(login)
        say(f"{terms.BACKGROUND_USE}\nTo take this back, run `fabrica login --revoke-background`.")


def _is_signed_in(login: ChatGPTLogin) -> bool:
    try:
        login.read()
    except AuthenticationError:
        return False
    return True


def _sign_in(login: ChatGPTLogin, *, no_browser: bool, port: int | None, timeout: float) -> None:
    with Callback(port) as callback:
        attempt = SignInAttempt(login.issuer, login.store, callback)
        note(f"{textwrap.fill(terms.PRIVACY_NOTICE, 79)}\n\nContinue with ChatGPT at this link:")
        say(attempt.url)
        # On a thread, because some browsers do not return until they are closed.
        threading.Thread(target=lead_user, args=(attempt.url, callback, no_browser), daemon=True).start()
        answer = callback.wait(timeout)
    asyncio.run(attempt.finish(answer))
    sign_in, _ = login.read()
    note()
    if attempt.is_first:
        say("You're using your ChatGPT plan. What Fabrica does counts against its limits.")
    say(f"{terms.plan_in_use(sign_in)}\n{terms.MANAGE_USAGE}")


def lead_user(url: str, callback: Callback, no_browser: bool) -> None:
    if not no_browser and webbrowser.open(url):
        return
    note(
        "\nOpen it in a browser. If that is on another computer, it ends on a page that\n"
        "does not load: paste that page's address here, and press Enter."
    )
    # Unbuffered, since Python cannot exit while a thread waits on sys.stdin. With no input, the port still listens.
    with suppress(OSError, AttributeError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keyboard:
        while line := keyboard.readline(_MAX_PASTE_BYTES):
            if line.strip() and _take_pasted(line.decode(errors="replace"), callback):
                return


def _take_pasted(line: str, callback: Callback) -> bool:
    try:
        callback.deliver(callback.parse(line))
    except InputError as error:
        note(str(error))
        return False
    return True


def _choose_provider() -> None:
    try:
        if add_provider(user_file()):
            say(f'Set provider = "chatgpt" in {user_file()}. `fabrica logout` undoes that.')
    except OSError as error:
        note(f"Warning: Cannot change {user_file()}: {error.strerror}.")
    settings = load_settings()
    if not uses_sign_in(settings):
        source = settings.sources.get("provider", "the default")
        say(f"The provider is still {settings.provider} ({source}). To use this sign-in, pass `--provider chatgpt`.")
