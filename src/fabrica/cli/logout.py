"""`fabrica logout`."""

import asyncio

import click

from fabrica.cli.output import say
from fabrica.cli.provider_setting import remove_provider
from fabrica.models.chatgpt.flow import sign_out
from fabrica.models.chatgpt.store import SignInStore
from fabrica.models.providers import uses_sign_in
from fabrica.system.settings import load_settings, user_file


@click.command("logout")
@click.option("--forget-account", is_flag=True, help="Also forget whose sign-in it was, so that another can sign in.")
def command(forget_account: bool) -> None:
    """Sign out of ChatGPT: revoke and delete the tokens. The Codex CLI's own login is left alone.

    \b
    fabrica logout
    fabrica logout --forget-account
    """
    was_signed_in = asyncio.run(sign_out(SignInStore(), forget_account=forget_account))
    say("Signed out of ChatGPT." if was_signed_in else "You were not signed in with ChatGPT.")
    load_settings()  # a config file that cannot be read is reported, not edited
    if remove_provider(user_file()):
        say(f'Removed provider = "chatgpt" from {user_file()}.')
    settings = load_settings()
    if uses_sign_in(settings):
        say(f"The provider is still chatgpt ({settings.sources['provider']}), so runs will ask you to sign in.")
