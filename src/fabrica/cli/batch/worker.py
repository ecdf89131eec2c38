"""`fabrica worker`."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import click

from fabrica.app.batch_job import BATCH_KEYS, SKILL_KEYS, BatchJob
from fabrica.app.spec import AgentSpec
from fabrica.batch.temporal.server import Temporal
from fabrica.cli.agent_options import agent_options
from fabrica.cli.batch.options import (
    allow_tool_option,
    concurrency_option,
    refuse,
    require_approvals,
    share_mcp_option,
    temporal_options,
)
from fabrica.cli.options import model_options
from fabrica.cli.output import note
from fabrica.cli.signals import leave_terminal, stop_signals
from fabrica.system.settings import Settings

_OF_THE_BATCH = [*BATCH_KEYS, *SKILL_KEYS, "instructions_file", "max_credits"]


@click.command("worker")
@temporal_options
@concurrency_option
@model_options
@agent_options
@share_mcp_option
@click.option(
    "--fabric-agent",
    "fabric_agents",
    multiple=True,
    metavar="[PACKAGE/]NAME",
    help="A fabric agent that batches may name. Repeatable.",
)
@allow_tool_option
def command(
    temporal: Temporal | None,
    concurrency: int,
    settings: Settings,
    spec: AgentSpec,
    share_mcp: bool,
    fabric_agents: tuple[str, ...],
    allow_tools: tuple[str, ...],
) -> None:
    """Serve batches from a Temporal server, with this machine's login. A batch gets only the --tools allowed here.

    \b
      fabrica worker --temporal localhost:7233
      fabrica worker --temporal localhost:7233 --tools read --workspace ~/corpus
    """
    if temporal is None:
        raise click.UsageError("Name the server with --temporal ADDRESS, such as localhost:7233.")
    refuse(_OF_THE_BATCH, "comes with each batch. Give it to `fabrica batch`.")
    if not fabric_agents:
        refuse(["allow_tools"], "needs --fabric-agent. For other agents, see --tools.")
    require_approvals(spec)
    allowed = BatchJob(spec, settings, fabric_agents, allow_tools)
    if share_mcp:
        allowed = allowed.sharing_mcp()
    allowed.check_background()
    temporal.require_sdk()
    from fabrica.batch.temporal.worker import GRACE, serve

    def announce() -> None:
        tools = ", ".join([*spec.tools, *(["MCP"] if spec.mcp_config else [])]) or "none"
        note(f"Serving {temporal.task_queue!r} at {temporal.address}, {concurrency} rows at once. Tools: {tools}.")

    allowed.check()
    farewell = f"Stopping. Rows in flight have {GRACE.seconds} s to finish; Ctrl-C leaves them to another worker."
    serving = serve(temporal, allowed.admit, concurrency, announce)
    if asyncio.run(allowed.closing(_until_signalled(serving, farewell))) == signal.SIGINT:
        raise KeyboardInterrupt


async def _until_signalled(serving: Coroutine[Any, Any, None], farewell: str) -> int | None:
    task = asyncio.create_task(serving)
    received: list[int] = []

    def stop(number: int) -> None:
        leave_terminal()
        if not received:
            note(farewell)
        received.append(number)
        task.cancel()

    for number in (signal.SIGINT, *stop_signals()):
        task.get_loop().add_signal_handler(number, stop, number)
    with suppress(asyncio.CancelledError):
        await task
    return received[-1] if received else None


for _parameter in command.params:
    if _parameter.name in _OF_THE_BATCH and isinstance(_parameter, click.Option):
        _parameter.hidden = True
