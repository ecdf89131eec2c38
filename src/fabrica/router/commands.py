"""`fabrica-router-hook`: one JSON document from Codex on stdin, and at most one on stdout.

It starts once for every spawn, so it imports little, and only the standard library.
"""

import faulthandler
import gc
import os
import sys
from typing import NoReturn

EVENTS = {"pre-tool-use": "PreToolUse", "session-start": "SessionStart", "subagent-start": "SubagentStart"}
TIMEOUT_SECONDS = 10
_USAGE = f"""\
usage: fabrica-router-hook {{{",".join(EVENTS)}}} [--codex-home PATH]

Answer one Codex hook event from stdin. With --codex-home, apply the policy installed there,
check role files, count children and log; without it, apply the packaged policy to the event alone."""


def main() -> NoReturn:
    gc.disable()
    # A hook that gives up blocks the spawn. One that Codex times out may let it through.
    faulthandler.dump_traceback_later(TIMEOUT_SECONDS - 2, exit=True)
    status = run(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # the interpreter's own shutdown takes a quarter as long as its start


def run(arguments: list[str]) -> int:
    match arguments:
        case [command] if command in EVENTS:
            return _answer(EVENTS[command], None)
        case [command, "--codex-home", home] if command in EVENTS and home.strip():
            return _answer(EVENTS[command], os.path.abspath(home))
        case ["-h" | "--help"]:
            print(_USAGE)
            return 0
    print(_USAGE, file=sys.stderr)
    return 2


def _answer(event_name: str, codex_home: str | None) -> int:
    from fabrica.core.errors import FabricaError
    from fabrica.router.hook import InstalledHook, answer_alone
    from fabrica.router.protocol import MAX_DOCUMENT_BYTES, encode_hook_output, parse_event

    try:
        event = parse_event(sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), (event_name,), strict=False)
        output = answer_alone(event) if codex_home is None else InstalledHook(codex_home).answer(event)
        if output is not None:
            print(encode_hook_output(output))
    except (FabricaError, OSError) as error:
        print(f"fabrica-router-hook: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    main()
