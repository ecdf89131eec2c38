"""The program that runs a script."""

import logging
import os
import re
import shutil
import sys
from pathlib import Path

from fabrica.skills.skill import SkillError
from fabrica.system.process import run_process

Choice = str | os.PathLike[str] | None
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?)?(\S+)(?:[ \t]+(-[eufxv]+)(?!\S))?")
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)


def python_command(chosen: Choice) -> list[str]:
    program = _find(chosen) if chosen else sys.executable
    if Path(program).parent.name == "shims":  # pyenv, asdf and mise choose a Python from what a sandbox hides
        asked = run_process([program, "-I", "-c", "import sys; print(sys.executable)"], timeout=30)
        program = _find(os.fsdecode(asked.stdout).strip() or program)
    return [program, "-u"]  # unbuffered, so that a timeout loses no output


def shell_command(chosen: Choice, script: bytes) -> list[str]:
    """The shell that the first line asks for; with no such line, bash where there is one."""
    if b"\r\n" in script:
        logging.getLogger("fabrica").warning("The script has Windows line ends, which a shell misreads. Convert it.")
    if chosen:
        return [_find(chosen)]
    if not (shebang := _SHEBANG.match(script)):
        return [_find("bash" if shutil.which("bash") else "/bin/sh")]
    shell = os.path.basename(shebang[1].decode(errors="replace"))
    if shell not in ("bash", "sh"):
        raise SkillError(
            f"The script asks for {shell[:40]!r}, not bash or sh. To allow that, name it with --interpreter.",
            code="unsupported_interpreter",
        )
    return [_find("/bin/sh" if shell == "sh" else shell), *([shebang[2].decode()] if shebang[2] else [])]


def imports_from(folder: Path, script: bytes) -> bool:
    """Whether a Python script imports by a path from `folder`, as in `from scripts.util import x`."""
    modules = {path.stem for path in folder.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))}
    return any(name.decode() in modules for name in _IMPORT.findall(script))


def _find(program: str | os.PathLike[str]) -> str:
    """Absolute but not resolved: a virtual environment's Python is a link."""
    if not (found := shutil.which(os.path.expanduser(program))):
        raise SkillError(
            f"The interpreter {os.path.basename(program)!r} was not found. Give its path with --interpreter.",
            code="unsupported_interpreter",
        )
    return os.path.abspath(found)
