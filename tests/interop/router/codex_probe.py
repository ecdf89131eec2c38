"""Drives the real Codex CLI against a scripted model that asks for spawns, and reports what came of them."""

import json
import os
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from fabrica.system.app_server import AppServer
from fabrica.system.process import run_process

# The parent's model decides the shape of the spawn tool.
SHAPES = {"v1": ("gpt-5.5", "multi_agent_v1"), "v2": ("gpt-5.6-sol", "collaboration")}
BLOCKED = "blocked by PreToolUse hook"


@dataclass
class Turn:
    told: list = field(default_factory=list)  # the result of each of the root's spawns
    children_told: list = field(default_factory=list)
    root_input: str = ""
    children: list = field(default_factory=list)  # the first request of each

    @property
    def routes(self):
        return [(child["model"], child["reasoning"]["effort"]) for child in self.children]

    @property
    def child_input(self):
        return json.dumps([child["input"] for child in self.children])


@dataclass
class Codex:
    program: str
    home: Path

    def server(self):
        return AppServer(self.home, executable=self.program)

    def hooks(self):
        with self.server() as server:
            return self._hooks(server)

    def trust(self, **settings):
        """Trust every hook, by the call that Codex's own review screen makes."""
        with self.server() as server:
            state = {hook["key"]: {"trusted_hash": hook["currentHash"], **settings} for hook in self._hooks(server)}
            edit = {"keyPath": "hooks.state", "mergeStrategy": "upsert", "value": state}
            server.call("config/batchWrite", {"edits": [edit]})

    def roles(self):
        """Fails if Codex cannot load its config."""
        with self.server() as server:
            agents = server.call("config/read", {})["config"]["agents"] or {}
        return {name for name, value in agents.items() if isinstance(value, dict)}

    def spawn(self, shape, *overrides, by_child=None, cwd=None):
        """One turn in which the model asks for all these spawns at once. Each is an allowed one, with overrides."""
        script = _Script([_call(shape, number, each) for number, each in enumerate(overrides or [{}])])
        script.child_calls = [] if by_child is None else [_call(shape, 99, by_child)]
        with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server, tempfile.TemporaryDirectory() as scratch:
            server.script = script
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/v1"
            command = [self.program, "exec", "--skip-git-repo-check", "--model", SHAPES[shape][0]]
            for setting in (
                'model_provider="probe"',
                f'model_providers.probe={{name="probe",wire_api="responses",base_url="{url}",stream_max_retries=0}}',
                "analytics.enabled=false",
                "check_for_update_on_startup=false",
                "features.plugins=false",
                "features.shell_snapshot=false",
            ):
                command += ["-c", setting]
            environment = {"PATH": os.environ["PATH"], "HOME": scratch, "CODEX_HOME": str(self.home)}
            result = run_process([*command, "Delegate."], cwd=cwd or scratch, env=environment, timeout=90)
            server.shutdown()
        assert script.turn.told, result.stderr.decode()
        return script.turn

    def _hooks(self, server):
        (entry,) = server.call("hooks/list", {"cwds": [str(self.home)]})["data"]
        assert not entry["errors"]
        return entry["hooks"]


def _call(shape, number, overrides):
    arguments = {"message": "Review it.", "agent_type": "reviewer", "model": "gpt-5.6-sol", "reasoning_effort": "high"}
    if shape == "v2":
        arguments |= {"task_name": f"task_{number}", "fork_turns": "none"}
    names = {"call_id": f"call_{number}", "namespace": SHAPES[shape][1], "name": "spawn_agent"}
    return {"type": "function_call", **names, "arguments": json.dumps(arguments | overrides)}


class _Script:
    def __init__(self, calls):
        self.calls, self.child_calls, self.turn = calls, [], Turn()
        self._changed = threading.Condition()

    def reply(self, request, from_child):
        turn = self.turn
        results = [str(item["output"]) for item in request["input"] if item.get("type") == "function_call_output"]
        with self._changed:
            self._changed.notify_all()
            if from_child and self.child_calls and results:
                turn.children_told = results
            elif from_child:
                turn.children.append(request)
                if self.child_calls and len(turn.children) == 1:
                    return self.child_calls
            elif not results:
                return self.calls
            else:  # Codex exits with the root's turn, so that waits for the children which were promised
                turn.told, turn.root_input = results, json.dumps(request["input"])
                promised = sum(result.startswith("{") for result in results)
                self._changed.wait_for(
                    lambda: len(turn.children) >= promised and (turn.children_told or not self.child_calls), 30
                )
                self._changed.wait(0.2)  # and a little for any that was not
        return [{"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "ok"}]}]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        items = self.server.script.reply(request, "x-openai-subagent" in self.headers)
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        events = [
            {"type": "response.created", "response": {"id": "r"}},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": {"id": "r", "usage": usage}},
        ]
        with suppress(ConnectionError):  # Codex may exit before it reads a child's reply
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(
                "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events).encode()
            )
