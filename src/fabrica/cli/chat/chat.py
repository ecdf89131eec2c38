"""A chat's state: its session, its agent, and what it has used."""

import os
import shlex
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from fabrica.app.agents import AgentSpec, build_agent, session_for
from fabrica.app.spec import CODING_SETS
from fabrica.cli.chat.changes import summarised
from fabrica.cli.chat.mentions import Mentions
from fabrica.cli.output import global_flag, note, say
from fabrica.cli.terminal.lines import aside, fitted
from fabrica.cli.terminal.questions import ask_user, terminal_approvals
from fabrica.cli.terminal.render import show_run, show_sources
from fabrica.coding.tools import question_tool
from fabrica.coding.undo.snapshots import Snapshots
from fabrica.core.errors import FabricaError
from fabrica.core.events import Event, UsageEvent
from fabrica.core.messages import Message, TextMessage
from fabrica.core.ports import Model
from fabrica.core.tools import RegisteredTool
from fabrica.core.usage import Quota, UsageTally
from fabrica.models.providers import load_model
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings


class Chat:
    def __init__(self, name: str | None, spec: AgentSpec, settings: Settings) -> None:
        self.spec = spec
        self.settings = settings
        self.model = load_model(None, settings)
        self.mentions = Mentions(spec.workspace, settings)
        self.usage = UsageTally()
        self.quota: Quota | None = None
        self._mcp_tools: Sequence[RegisteredTool] = ()
        self.start_session(name)

    @property
    def command_name(self) -> str:
        return "code" if self.spec.coding else "chat"

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.session.folder, Path(self.spec.workspace), self.settings)

    def start_session(self, name: str | None) -> None:
        """What was approved for always ends with the session."""
        self.name = new_session_name(self.command_name) if name is None else name
        self.context_tokens = 0  # as the backend last counted
        self.unsent: list[Message] = []  # goes with the next message
        self.is_mid_turn = False  # the latest turn has begun and has not finished
        self._approvals = terminal_approvals()
        self._build(self.settings, self.model)

    def use_mcp_tools(self, tools: Sequence[RegisteredTool]) -> None:
        self._mcp_tools = tools
        self._build(self.settings, self.model)

    def change_setting(self, key: str, value: str) -> None:
        """As if its flag had been given."""
        sources = {**self.settings.sources, key: f"--{key.replace('_', '-')}"}
        settings = replace(self.settings, **{key: value}, sources=sources)  # type: ignore[arg-type]
        self._build(settings, load_model(None, settings))

    async def send(self, text: str) -> None:
        paths = self.mentions.paths_in(text)
        attachments = [await self.mentions.attachment(path) for path in paths]
        for path in paths:
            aside(fitted(f"  └ attached {path}"))
        await self.run_turn([TextMessage(text), *attachments])

    async def run_turn(self, messages: Sequence[Message] = ()) -> None:
        """With no messages, go on from where the session stopped."""
        if messages:
            messages = [*self.unsent, *messages]
            self.unsent = []
        note()
        self.is_mid_turn = True
        live = self.spec.output_schema is None
        with summarised(self.snapshots, "/diff shows it, /undo takes it back.") if self.spec.coding else nullcontext():
            events = self.agent.run_stream(messages or None)
            result = await show_run(events, live=live, observe=self._observe, stop_key="Esc")
            if not result.succeeded:
                raise FabricaError(f"{result.error}{' /resume goes on from here.' if result.steps else ''}")
            self.is_mid_turn = False
            if not live:
                say(result.output_text)
            show_sources(result)

    def status(self) -> str:
        effort = self.settings.reasoning_effort or self.model.reasoning_effort
        parts = [f"{self.model.name} {effort}" if effort else self.model.name]
        if self.context_tokens:
            parts.append(f"context {self.context_tokens / self.model.context_window:.0%} full")
        parts += [f"{each.label} {each.used_percent:.0f}% used" for each in (self.quota or Quota()).windows]
        parts.append(f"{self.usage.total.total_tokens:,} tokens")
        return " · ".join(parts)

    def say_where_it_is_kept(self) -> None:
        with Store() as store:
            if not store.has(self.session.name):
                return
        # Without these flags, the conversation would go to another provider, or the tools reach another folder.
        spec = self.spec
        settings = self.settings
        route = {"--provider": settings.provider, "--model": settings.model, "--base-url": settings.shown_base_url}
        flags = {
            "--session": self.name,
            **{flag: value for flag, value in route.items() if flag in settings.sources.values()},
            "--tools": ",".join(name for name in spec.tools if not (spec.coding and name in CODING_SETS)),
            "--workspace": None if spec.workspace == os.getcwd() else spec.workspace,
            "--mcp-config": spec.mcp_config,
        }
        words = [word for flag, value in flags.items() if value for word in (flag, value)]
        words += [word for folder in spec.add_dirs for word in ("--add-dir", folder)]
        words += [word for tool in spec.mcp_tools for word in ("--mcp-tool", tool)]
        aside(f"To come back: fabrica {self.command_name} {shlex.join(words)}", wrap=False)

    def _build(self, settings: Settings, model: Model) -> None:
        session = session_for(self.name, self.spec, settings)
        self.agent = build_agent(
            self.spec,
            settings,
            ask=self._approvals,
            session=session,
            model=model,
            verbose=global_flag("verbose_diagnostics"),
            extra_tools=[question_tool(ask_user)] if self.spec.coding else [],
            mcp_tools=self._mcp_tools,
        )
        self.model = model
        self.session = session
        self.settings = settings

    def _observe(self, event: Event) -> None:
        if isinstance(event, UsageEvent):
            self.usage.add(event.model, event.usage)
            self.quota = event.quota or self.quota
            if not event.delegated:
                self.context_tokens = event.usage.total_tokens


def new_session_name(command_name: str) -> str:
    return f"{command_name}-{time.strftime('%Y%m%d')}-{os.urandom(3).hex()}"
