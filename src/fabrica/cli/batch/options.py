"""The flags of `batch` and `worker`."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import wraps
from typing import Any

import click
from click.core import ParameterSource

from fabrica.app.batch_job import BatchJob
from fabrica.app.spec import AgentSpec
from fabrica.batch.batch import DEFAULT_CONCURRENCY, MAX_CONCURRENCY
from fabrica.batch.tables.attachments import Attachments
from fabrica.batch.tables.rows import Rows
from fabrica.batch.tables.template import Template
from fabrica.batch.temporal.server import Temporal
from fabrica.cli.options import Command, stack
from fabrica.core.errors import InputError

_PEM = click.Path(exists=True, dir_okay=False)
_SERVER_KEYS = [field.name for field in fields(Temporal) if field.name not in ("address", "api_key")]

concurrency_option = click.option(
    "--concurrency",
    "-j",
    type=click.IntRange(1, MAX_CONCURRENCY),
    default=DEFAULT_CONCURRENCY,
    metavar="N",
    show_default=True,
    help="The most rows that run at once.",
)
allow_tool_option = click.option(
    "--allow-tool", "allow_tools", multiple=True, metavar="REF", help="A tool that a fabric agent may use. Repeatable."
)


share_mcp_option = click.option(
    "--share-mcp", is_flag=True, help="Start the MCP servers once for all rows. The rows then share their state."
)


@dataclass(frozen=True)
class Input:
    """The flags that say what the rows are."""

    source: str
    prompt: str | None
    attach: tuple[str, ...]
    sheet: str | None
    encoding: str | None
    skip_empty: bool
    seed: int

    def rows(self, template: Template, job: BatchJob, limit: int | None = None) -> Rows:
        return Rows(
            self.source,
            template,
            sheet=self.sheet,
            encoding=self.encoding,
            limit=limit,
            skip_empty=self.skip_empty,
            attachments=Attachments(job.spec.workspace, job.settings),
        )


def input_options(command: Command) -> Command:
    """Add the flags. The command gets them as `given`."""

    @wraps(command)
    def with_input(*arguments: Any, **values: Any) -> Any:
        given = Input(**{field.name: values.pop(field.name) for field in fields(Input)})
        return command(*arguments, given=given, **values)

    return stack(
        click.argument("source", metavar="INPUT"),
        click.option("--prompt", "-p", metavar="TEXT", help="The prompt, with {column} placeholders."),
        click.option("--attach", multiple=True, metavar="COLUMN", help="A column of image or PDF paths. Repeatable."),
        click.option("--sheet", metavar="NAME", help="The workbook's sheet.  [default: the first that fits]"),
        click.option("--encoding", metavar="NAME", help="The encoding of a file that is not UTF-8, such as cp1252."),
        click.option("--skip-empty", is_flag=True, help="Skip the rows whose prompt's cells are all empty."),
        click.option("--seed", type=int, default=0, metavar="N", help="Draw another --sample.  [default: 0]"),
    )(with_input)


def temporal_options(command: Command) -> Command:
    """Add the flags. The command gets them as `temporal`, which is None without an address."""

    @wraps(command)
    def with_temporal(*arguments: Any, address: str | None, **values: Any) -> Any:
        options = {key: values.pop(key) for key in _SERVER_KEYS}
        if address is None:
            refuse(_SERVER_KEYS, "needs --temporal ADDRESS.")
            return command(*arguments, temporal=None, **values)
        try:
            temporal = Temporal(address, **options)
        except InputError as error:
            raise click.UsageError(str(error)) from None
        return command(*arguments, temporal=temporal, **values)

    return stack(
        click.option("--temporal", "address", metavar="ADDRESS", help="A Temporal server, as HOST:PORT."),
        click.option(
            "--namespace", default=Temporal.namespace, metavar="NAME", show_default=True, help="The Temporal namespace."
        ),
        click.option(
            "--task-queue",
            default=Temporal.task_queue,
            metavar="NAME",
            show_default=True,
            help="The queue that joins a batch to its workers.",
        ),
        click.option("--tls", is_flag=True, help="Use TLS. The options below, and TEMPORAL_API_KEY, imply it."),
        click.option("--tls-ca", type=_PEM, help="The authority that signed the server's certificate."),
        click.option("--tls-cert", type=_PEM, help="A client certificate."),
        click.option("--tls-key", type=_PEM, help="Its private key."),
        click.option("--tls-server-name", metavar="NAME", help="The name in the server's certificate."),
    )(with_temporal)


def refuse(names: Collection[str], why: str) -> None:
    """End with a usage error if the user has given one of these parameters."""
    context = click.get_current_context()
    for parameter in context.command.params:
        if parameter.name in names and context.get_parameter_source(parameter.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{parameter.opts[0]} {why}")


def require_approvals(spec: AgentSpec) -> None:
    if unapproved := [name for name in ("write", "shell") if name in spec.tools and name not in spec.approve]:
        raise click.UsageError(f"Nobody is there to ask during a batch. Add --approve {','.join(unapproved)}.")
