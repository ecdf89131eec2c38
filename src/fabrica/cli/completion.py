"""`fabrica completion`."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a shell completion script. Put one of these in the shell's start-up file:

    \b
      eval "$(fabrica completion bash)"
      eval "$(fabrica completion zsh)"
      fabrica completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(ctx.find_root().command, {}, "fabrica", "_FABRICA_COMPLETE").source())
