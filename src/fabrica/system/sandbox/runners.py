"""Which program confines a model's commands on this system: bubblewrap, or on macOS sandbox-runtime."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from fabrica.system.process import ProcessResult
from fabrica.system.sandbox import srt
from fabrica.system.sandbox.bubblewrap import Sandbox, sandbox_problem
from fabrica.system.settings import Settings


class Runner(NamedTuple):
    name: str
    problem: Callable[[], str | None]  # why it does not work here, and the fix
    run: Callable[..., ProcessResult]  # takes a `Sandbox`, a command line, and the options of `run_process`
    has_namespaces: bool  # so it can give the network, show a folder at another path, and see all its processes


BUBBLEWRAP = Runner("bubblewrap", sandbox_problem, Sandbox.run, has_namespaces=True)
SRT = Runner("sandbox-runtime", srt.problem, srt.run, has_namespaces=False)


def runner() -> Runner:
    return SRT if sys.platform == "darwin" else BUBBLEWRAP


def why_no_commands(settings: Settings, *, network: bool = False) -> str | None:
    """Why a model's commands cannot run here as the user's settings ask, and the ways out; None if they can."""
    if settings.no_sandbox:
        return None
    problem = runner().problem()
    if not problem and network and not runner().has_namespaces:
        problem = f"{runner().name} cannot give a command the whole network."
    return problem and f"{problem}\nIn a container that you throw away, --no-sandbox runs commands without one."
