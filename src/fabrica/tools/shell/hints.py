"""What the sandbox kept from a command that failed, and how to open it. Without that, a model guesses."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fabrica.system.paths import resolved
from fabrica.system.sandbox.bubblewrap import Sandbox

_MAX_CHARS = 20_000  # of each end of the output
_MAX_PATHS = 200
_MAX_NAMED = 5
_PATH = re.compile(r"(?<![\w./:-])(?:~|\$HOME|[\w.-]*+)(?:/[\w.@+-]+)+")
_WORD = re.compile(r"[\w.@+-]+")
_NO_NETWORK = re.compile(
    r"(?i)could not resolve|couldn't resolve|name resolution|name or service not known|network is unreachable"
    r"|getaddrinfo|EAI_AGAIN|ENETUNREACH|dns error|no such host|unknown ?host|dial tcp: lookup"
)
_REFUSED = re.compile(r"(?i)connection refused|ECONNREFUSED|couldn't connect|failed to connect")
_READ_ONLY = re.compile(r"(?i)read-only file system|EROFS|resource busy")
_DENIED = re.compile(r"(?i)permission ?(denied|error)|EACCES|AccessDenied|operation not permitted")
_SETTINGS = "in Fabrica's config.toml"


def hints(sandbox: Sandbox, line: str, output: str, *, has_failed: bool, may_ask: bool) -> list[str]:
    """A sentence for each kind of hidden thing that the command line or its output points to.

    `pytest | tail` does not fail, so a withheld file that was denied is named after a success too.
    """
    output = f"{output[:_MAX_CHARS]}\n{output[_MAX_CHARS:][-_MAX_CHARS:]}"
    text = f"{line}\n{output}"
    words = {word.rstrip(".") for word in _WORD.findall(text)}
    is_denied = bool(_DENIED.search(output))
    found = []
    if (has_failed or is_denied) and (withheld := _withheld(sandbox, text, words, guess=has_failed and is_denied)):
        found.append(f"{withheld}: withheld as secret or excluded. The user can list a secret in `sandbox_paths`.")
    if not has_failed:
        return found
    if absent := _listed(_absent(sandbox, text)):
        found.append(f"{absent}: outside the sandbox. The user can open a path with `sandbox_paths` {_SETTINGS}.")
    unset = (name for name in sorted(words & os.environ.keys() - sandbox.env.keys()) if "_" in name.strip("_"))
    if variables := _listed(unset):
        found.append(f"{variables}: not passed in. The user can pass a variable with `sandbox_variables` {_SETTINGS}.")
    if not sandbox.network and (_NO_NETWORK.search(output) or _REFUSED.search(output)):
        fix = 'Ask for it with access="network".' if may_ask else "The user can allow it with --allow-network."
        found.append(f"There is no network, and localhost has only the servers that you started. {fix}")
    if _READ_ONLY.search(output) and sandbox.read_only:
        found.append("The workspace is read-only for this command.")
    elif _READ_ONLY.search(output):
        fix = ' Ask with access="unsandboxed".' if may_ask else ""
        found.append(f"Git's files and hooks, Fabrica's settings and all outside the workspace are read-only.{fix}")
    return found


def _withheld(sandbox: Sandbox, text: str, words: set[str], *, guess: bool) -> str:
    """Those that are named: in the workspace by their name alone. If none is, `guess` gives all in the workspace."""
    root = os.path.join(sandbox.working_directory, "")
    text = text.replace("~/", os.path.expanduser("~/"))
    paths = [str(path) for path in sandbox.hide]
    paths += [str(path) for path in sandbox.stand_ins if path.name != "index" and path.exists()]
    mentioned = [path for path in paths if os.path.basename(path) in words]
    named = [path for path in mentioned if path.startswith(root) or path in text]
    if not named and guess:
        named = [path for path in map(str, sandbox.hide) if path.startswith(root)]
    return _listed(path.removeprefix(root) for path in named)


def _absent(sandbox: Sandbox, text: str) -> Iterator[str]:
    """The paths in `text` that exist, but not for the command. A link, such as `.venv/bin/python`, is followed."""
    known = set(resolved([*sandbox.hide, *sandbox.blank]))
    for written in islice(dict.fromkeys(_PATH.findall(text)), _MAX_PATHS):
        spelled = os.path.expanduser(written.replace("$HOME", "~").rstrip("."))
        path = os.path.realpath(sandbox.working_directory / spelled)
        is_own = path in known or path == "/tmp" or path.startswith(("/dev", "/proc"))
        leads_in = sandbox.working_directory.is_relative_to(Path(path))
        if not is_own and not leads_in and os.path.exists(path) and not sandbox.shows(path):
            known.add(path)
            yield path


def _listed(names: Iterator[str]) -> str:
    first = list(islice(names, _MAX_NAMED + 1))
    return ", ".join(first[:_MAX_NAMED]) + (" and more" if first[_MAX_NAMED:] else "")
