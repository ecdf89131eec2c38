"""A task done by another program, such as the Codex CLI."""

import logging
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

from fabrica.core import threads
from fabrica.core.errors import InputError
from fabrica.core.records import to_json
from fabrica.fabric.capabilities import AgentCapabilityProviderMixin, runtime_capability
from fabrica.fabric.documents import Fields
from fabrica.fabric.errors import NotFoundError, RunnerError, RuntimeUnavailableError, choices
from fabrica.fabric.fabric_agent import FabricAgent
from fabrica.fabric.knowledge import offer_knowledge, read_knowledge
from fabrica.fabric.options import FabricOptions
from fabrica.fabric.output_files import with_granted_files
from fabrica.fabric.run import Turn
from fabrica.fabric.runners.base import BaseRunner
from fabrica.fabric.runners.profiles import MAX_TIMEOUT, load_profiles, parse_profile
from fabrica.fabric.team import Team
from fabrica.fabric.toolkit import Toolkit, workspace_of
from fabrica.system.process import run_process_async
from fabrica.system.secrets import mask_secrets

MAX_OUTPUT_BYTES = 16 * 2**20
_ERROR_CHARS = 2000


class LocalCLIRunner(AgentCapabilityProviderMixin):
    """Hands a task to another program, as its profile says. `get_cli_runner` makes one."""

    def __init__(self, profile: str | Mapping[str, Any], model: str | None = None) -> None:
        if not isinstance(profile, str):
            self.profile = parse_profile(Fields(profile, None, "the profile"))
        elif profile in (profiles := load_profiles()):
            self.profile = profiles[profile]
        else:
            raise NotFoundError(f"There is no CLI runner `{profile}`. {choices(profile, profiles)}")
        self.runner_name, self.model = profile if isinstance(profile, str) else self.profile.name, model

    @runtime_capability("is_available", description="Whether the program is installed.")
    def is_available(self) -> bool:
        """Whether the program is installed."""
        return shutil.which(self.profile.command[0]) is not None

    @runtime_capability("required_env_vars", description="The environment variables that the program needs.")
    def get_required_env_vars(self) -> list[str]:
        """The environment variables that the program needs."""
        return list(self.profile.auth_env)

    @runtime_capability("run", description="Do one task and return what the program printed.")
    def run(self, task: str, working_dir: str | os.PathLike[str] | None = None, **options: Any) -> str:
        """`run_async` for sync code."""
        return threads.run_sync(self.run_async(task, working_dir, **options))

    async def run_async(
        self,
        task: str,
        working_dir: str | os.PathLike[str] | None = None,
        *,
        auto_approve: bool = False,
        structured_output: bool = False,
        model: str | None = None,
        timeout: float | None = None,
    ) -> str:
        """Do one task in `working_dir`, and return what the program printed.

        Args:
            auto_approve: Let the program act without asking. Some do not start without it.
            structured_output: Ask the program for its own JSON.
            timeout: Seconds, in place of the profile's.
        """
        profile, folder = self.profile, os.path.abspath(working_dir or ".")
        timeout = profile.timeout if timeout is None else timeout
        if not task.strip():
            raise InputError("The task is blank. Give it with -i TEXT or -f FILE.", code="missing_input")
        if not 0 < timeout <= MAX_TIMEOUT:
            raise InputError(f"The timeout of a CLI runner is above 0 and at most {MAX_TIMEOUT} seconds.")
        _, *arguments = profile.arguments(
            task, folder, model or self.model, approve=auto_approve, structured=structured_output
        )
        try:
            result = await run_process_async(
                [self.program(), *arguments],
                cwd=folder,
                stdin=task.encode(errors="replace") if profile.stdin else b"",
                timeout=timeout,
                max_output=MAX_OUTPUT_BYTES,
            )
        except OSError as error:
            raise RunnerError(f"Cannot start {profile.name} in {folder}: {error.strerror}.") from None
        if result.timed_out:
            raise RunnerError(f"{profile.name} timed out after {timeout:g} s. Raise --timeout.", code="timeout")
        if result.returncode:
            said = mask_secrets((result.stderr or result.stdout)[-8 * _ERROR_CHARS :].decode(errors="replace"))[0]
            message = f"{profile.name} exited with status {result.returncode}.\n{said[-_ERROR_CHARS:].strip()}"
            raise RunnerError(message.strip())
        if result.stdout_truncated:
            raise RunnerError(f"{profile.name} printed more than {MAX_OUTPUT_BYTES >> 20} MiB. Ask it for less.")
        return result.stdout.decode(errors="replace").strip()

    def program(self) -> str:
        """Its absolute path: a relative one would be looked up in the working folder. Raises if it cannot run."""
        if not (path := shutil.which(self.profile.command[0])):
            raise RuntimeUnavailableError(self.profile.name, self.profile.install_cmd)
        if unset := [name for name in self.profile.auth_env if not os.environ.get(name)]:
            raise RunnerError(f"{self.profile.name} needs {', '.join(unset)} in the environment.")
        return os.path.abspath(path)


class ProgramRunner(BaseRunner):
    """A task graph with one call of the program for each task. The program brings its own model and tools."""

    def __init__(
        self, program: LocalCLIRunner, *, auto_approve: bool = False, **options: Unpack[FabricOptions]
    ) -> None:
        super().__init__(**options)
        self.framework_name, self._program, self._auto_approve = program.runner_name, program, auto_approve

    def prepare(self, team: Team) -> FabricAgent:
        self._program.profile.check_approval(self._auto_approve)
        self._program.program()
        knowledge, search = offer_knowledge(read_knowledge(team.knowledge, team.folder, self.settings))
        if search or any(each.tools or each.allow_delegation for each in team.members.values()):
            logging.getLogger("fabrica").warning(
                "%s uses its own tools: the manifest's tools, delegation and knowledge search are not passed on.",
                self.framework_name,
            )
        members = {name: replace(each, tools=(), allow_delegation=False) for name, each in team.members.items()}
        toolkit = Toolkit(list(members.values()), team.folder, self.options, self.settings)
        return FabricAgent(
            self,
            with_granted_files(replace(team, members=members), toolkit, self.options),
            {},
            toolkit,
            "" if search else knowledge,
        )

    async def answer(self, turn: Turn, prompt: str) -> str:
        folder, timeout = workspace_of(turn.run.team.folder, self.options), self.options.get("timeout")
        if turn.output_type:
            prompt += f"\n\nPrint only JSON that fits this schema: {to_json(turn.output_type.schema)}"
        return await self._program.run_async(
            f"{turn.instructions}\n\nYour task: {prompt}",
            folder,
            auto_approve=self._auto_approve,
            timeout=timeout and min(timeout, MAX_TIMEOUT),
        )
