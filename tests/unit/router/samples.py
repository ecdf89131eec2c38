"""Hook documents captured from the Codex CLI, and the files that the router's tests start from."""

import json
import stat
from pathlib import Path

CAPTURES = json.loads((Path(__file__).parent / "captures.json").read_text())
ULTRA = "child reasoning effort 'ultra' is prohibited"
OMIT = object()
POLICY = 'routine = [{ model = "gpt-5.6-sol", effort = "high" }, { model = "gpt-6-luna", effort = "low" }]\n'
ROLES = {"researcher", "reviewer", "architecture_explorer", "interface_designer"}

CONFIGS = {
    "empty": b"",
    "comments": b'# mine\nmodel = "gpt-5.5"  # why\n\n[tui]\nanimations = false\n# the end',
    "crlf": b'model = "gpt-5.5"\r\n\r\n[agents]\r\nmax_depth = 2\r\n',
    "bom": '\ufeff# настройки\nmodel = "gpt-5.5"\n'.encode(),
    "bom alone": b"\xef\xbb\xbf",
    "dotted": b'agents.max_depth = 2\nagents.mine.description = "Mine."\n[tui]\nanimations = false\n',
    "inline": b'agents = { max_depth = 2, mine = { description = "Mine." } }  # short\nmodel = "gpt-5.5"\n',
    "empty inline": b'"agents" = {}\r\n',
    "toml 1.1": b"features = {\n  plugins = false, # off\n}\n",
    "toml 1.1 inline": b"\xef\xbb\xbfagents = {\n  max_depth = 2, # deep\n}\n",
    "toml 1.1 inline, no comma": b"agents = {\n  max_depth = 2 # deep\n}\n",
    "out of order": b'[agents.mine]\ndescription = "Mine."\n[tui]\nanimations = false\n[agents]\nmax_depth = 2\n',
    "header in a string": b'developer_instructions = """\n[agents.reviewer]\ndescription = "no"\n"""\n',
    "own reviewer": b'[agents.reviewer]\ndescription = "My reviewer."\n',
}


def event(name, **changes):
    """A captured document of the current Codex, such as `event("PreToolUse-v2")`."""
    return _without_omitted(CAPTURES[f"0.177.3-{name}"] | changes)


def spawn(shape="v2", envelope=None, **arguments):
    document = event(f"PreToolUse-{shape}", **(envelope or {}))
    return document | {"tool_input": _without_omitted(document["tool_input"] | arguments)}


def role_file(name, settings=""):
    return f'name = "{name}"\ndescription = "Mine."\ndeveloper_instructions = "Speak like a pirate."\n{settings}\n'


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def snapshot(folder):
    """Every name under `folder`, with its mode and bytes."""
    return {
        str(path.relative_to(folder)): (stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def _without_omitted(fields):
    return {key: value for key, value in fields.items() if value is not OMIT}
