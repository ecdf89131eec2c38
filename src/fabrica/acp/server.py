"""The agent's side of the protocol. Files and commands stay with our own tools, so the sandbox and undo hold."""

import asyncio
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

import acp
from acp import RequestError, schema

from fabrica.acp.session import SIGNED_OUT, EditorSession
from fabrica.app.conversation import new_session_name
from fabrica.app.sessions import flags_of, stored_settings, stored_spec
from fabrica.app.spec import AgentSpec
from fabrica.core.errors import FabricaError, InputError
from fabrica.core.version import __version__
from fabrica.models.providers import load_model
from fabrica.models.remote import RemoteModel
from fabrica.sessions.headers import Header
from fabrica.sessions.session import find
from fabrica.sessions.store import Store
from fabrica.system.settings import Settings, load_settings
from fabrica.tools.mcp import McpServer

_MAX_MESSAGE_BYTES = 64 * 2**20
_SIGN_IN = {"id": "chatgpt", "name": "Continue with ChatGPT"}


async def serve(spec: AgentSpec, settings: Settings) -> None:
    """Serve one editor until it closes stdin."""
    reader, writer = await acp.stdio_streams(limit=_MAX_MESSAGE_BYTES)
    # The streams have their own copies, so no stray print and no child process can get into the protocol.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    server = Server(spec, settings)
    try:
        await acp.run_agent(cast(acp.Agent, server), writer, reader)
    finally:
        for session_id in list(server.sessions):
            await server.close_session(session_id)


class Server:
    def __init__(self, spec: AgentSpec, settings: Settings) -> None:
        self.sessions: dict[str, EditorSession] = {}
        self._spec = spec
        self._flags = flags_of(settings)

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        sign_in: dict[str, Any] = _SIGN_IN
        if client_capabilities and client_capabilities.auth and client_capabilities.auth.terminal:
            sign_in = {**_SIGN_IN, "type": "terminal", "args": ["--login"]}
        capabilities = {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "additionalDirectories": {}},
        }
        return schema.InitializeResponse.model_validate(
            {
                "protocolVersion": 1,
                "agentCapabilities": capabilities,
                "authMethods": [sign_in],
                "agentInfo": {"name": "fabrica", "title": "Fabrica", "version": __version__},
            }
        )

    async def authenticate(self, **_: Any) -> None:
        """Sign in through the browser. The tokens never pass through the editor."""
        login = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", "fabrica", "login")
        try:
            status = await login.wait()
        finally:
            if login.returncode is None:
                login.terminate()
        if status:
            raise RequestError(-32000, "The sign-in did not finish. Run `fabrica login` in a terminal.")

    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        name = new_session_name(self._spec)
        session = await self._open(name, None, **request)
        return schema.NewSessionResponse(session_id=name, modes=session.modes(), config_options=session.options())

    async def resume_session(self, session_id: str, **request: Any) -> schema.ResumeSessionResponse:
        with _as_protocol_errors(), Store() as store:
            is_unused = session_id in self.sessions and not store.has(session_id)
            header = None if is_unused else find(store, session_id)
        session = await self._open(session_id, header, **request)
        return schema.ResumeSessionResponse(modes=session.modes(), config_options=session.options())

    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        resumed = await self.resume_session(session_id, **request)
        await self.sessions[session_id].replay()
        return schema.LoadSessionResponse(modes=resumed.modes, config_options=resumed.config_options)

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        listed = []
        with _as_protocol_errors(), Store() as store:
            for header in store.headers():
                spec = stored_spec(header)
                if spec and spec.coding and (cwd is None or os.path.realpath(cwd) == os.path.realpath(spec.workspace)):
                    moment = datetime.fromtimestamp(header.updated_at, UTC).isoformat()
                    title = header.setup.title
                    listed.append(
                        schema.SessionInfo(session_id=header.name, cwd=spec.workspace, title=title, updated_at=moment)
                    )
        return schema.ListSessionsResponse(sessions=listed)

    async def close_session(self, session_id: str, **_: Any) -> None:
        if session := self.sessions.pop(session_id, None):
            await session.close()

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        with _as_protocol_errors():
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self.sessions:
            self.sessions[session_id].cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self.set_config_option(session_id, "mode", mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        with _as_protocol_errors():
            await session.set_option(config_id, str(value))
        return schema.SetSessionConfigOptionResponse(config_options=session.options())

    def _session(self, session_id: str) -> EditorSession:
        if session_id not in self.sessions:
            raise RequestError.session_not_found(session_id)
        return self.sessions[session_id]

    async def _open(
        self,
        name: str,
        stored: Header | None,
        cwd: str,
        mcp_servers: Sequence[Any] | None = None,
        additional_directories: Sequence[str] | None = None,
        **_: Any,
    ) -> EditorSession:
        with _as_protocol_errors():
            added = (*self._spec.add_dirs, *(additional_directories or ()))
            for folder in (cwd, *added):
                if not (os.path.isabs(folder) and os.path.isdir(folder)):
                    raise InputError(f"{folder} is not the absolute path of a folder.")
            os.chdir(cwd)  # for the project's settings
            settings = load_settings(**self._flags)  # afresh, since a sign-in may have chosen another provider
            if stored and stored_spec(stored):
                settings = stored_settings(stored, settings)
            model = load_model(None, settings)
            if isinstance(model, RemoteModel):
                await model.account.headers(None)  # raises if the user is signed out
            await self.close_session(name)  # only now, so that a refused request leaves it open
            session = EditorSession(self._editor, name, replace(self._spec, workspace=cwd, add_dirs=added), settings)
            await session.open({each.name: _mcp_server(each, cwd) for each in mcp_servers or ()})
        self.sessions[name] = session
        return session


def _mcp_server(given: Any, cwd: str) -> McpServer:
    if isinstance(given, schema.McpServerStdio):
        variables = {each.name: each.value for each in given.env}
        return McpServer(given.command, given.args, variables, cwd, required=False)
    headers = {each.name: each.value for each in given.headers}
    return McpServer(url=given.url, headers=headers, transport=given.type, required=False)


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    try:
        yield
    except FabricaError as error:
        number = -32602 if isinstance(error, InputError) else -32603
        if error.code in SIGNED_OUT:
            number = -32000  # the editor offers to sign in
        raise RequestError(number, str(error), {"code": error.code}) from None
    except OSError as error:  # such as a folder that has gone
        raise RequestError(-32603, str(error), {"code": "system_error"}) from None
