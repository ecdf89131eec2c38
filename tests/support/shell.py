"""Running commands as a model does, in one conversation."""

import asyncio
import uuid
from pathlib import Path
from types import SimpleNamespace

from fabrica import Agent
from fabrica.core.messages import ToolCallResult
from fabrica.core.threads import iterate_sync
from fabrica.testing import Reply, ScriptedModel
from fabrica.tools.shell.running import Command, Commands
from fabrica.tools.workspace import coding_tools
from tests.support import processes, wait_until


class Shell:
    """The coding agent's tools. Everything inside the sandbox is granted unless `options` say otherwise."""

    def __init__(self, root=".", **options):
        self.commands = Commands()
        self._tools = coding_tools(root, **{"approved": ["write", "shell"], "commands": self.commands, **options})

    def call(self, tool, /, **arguments):
        """The `status` and `result_text` that the model gets, and the `details` that a program does."""
        model = ScriptedModel(Reply(calls=[(tool, arguments)]), "done")
        events = list(iterate_sync(Agent(model=model, tools=self._tools).run_stream("go")))
        (details,) = [event.result.details for event in events if event.event_type == "tool" and event.result]
        (result,) = [item for item in model.requests[-1].items if isinstance(item, ToolCallResult)]
        return SimpleNamespace(status=result.status, result_text=result.result_text, details=details)

    def run(self, command, **arguments):
        return self.call("run_command", command=command, **arguments)

    def succeeding(self, *commands):
        """Those of the commands that succeed."""
        script = "\n".join(f"({command}) >/dev/null 2>&1 && echo {at}" for at, command in enumerate(commands))
        result = self.run(f"{script}\ntrue")
        assert result.status == "success", result.result_text
        return [commands[int(number)] for number in result.details.output.split()]


def sleeper():
    """A marker, and a command with it that sleeps. The marker is spelled out only in that process."""
    first, second = uuid.uuid4().hex, uuid.uuid4().hex
    return first + second, f"sh -c 'sleep 60; :' {first}''{second}"


def is_running(marker):
    return bool(processes(lambda process: marker.encode() in (process / "cmdline").read_bytes()))


def start_timeouts_at(file, monkeypatch):
    """A command's time runs only once it has made `file`, however slowly it starts."""
    wait = Command.wait

    async def wait_for_the_file_first(*arguments):
        await asyncio.to_thread(wait_until, Path(file).exists)
        await wait(*arguments)

    monkeypatch.setattr(Command, "wait", wait_for_the_file_first)
