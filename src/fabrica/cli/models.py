"""`fabrica models`."""

import asyncio

import click

from fabrica.app.account import listed_models, model_row
from fabrica.cli.options import json_option, model_options
from fabrica.cli.output import note, print_json, say_table
from fabrica.models.providers import load_model, needs_model_name
from fabrica.system.settings import Settings


@click.command("models")
@json_option
@model_options
def command(as_json: bool, settings: Settings) -> None:
    """List the models that the provider offers you. A star marks the one that a run would use.

    On a subscription, each has its estimated relative cost, and its reasoning efforts with the default in brackets.

    \b
    fabrica models
    fabrica models --provider chat --base-url http://localhost:11434/v1
    """
    model = load_model("" if needs_model_name(settings) else None, settings)
    listed = asyncio.run(listed_models(model))
    if as_json:
        print_json({"models": [{**info.model_dump(), "selected": info.name == model.name} for info in listed]})
        return
    say_table(model_row(info, model.name) for info in listed)
    if any(info.relative_cost for info in listed):
        note("\nCost is an estimate, from OpenAI's credit rates, with gpt-6.2-sol as 1.")
    if not listed:
        note("The provider lists no models.")
