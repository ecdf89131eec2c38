"""Which later commands an "always" answer to one command covers. In doubt, it covers less."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

# Words that Bash only splits, unquotes and globs: no operator, substitution, redirection, comment or second line.
_WORD = r"""(?>(?:[\w@%+=:,./^~*?\[\]-]|'[^'\n]*+'|"[^"\n$`\\!]*+")+)"""
_SIMPLE_COMMAND = re.compile(rf"\s*+{_WORD}(?>(?:[ \t]++{_WORD})*)\s*+", re.ASCII)
_NAME = re.compile(r"[a-z][\w:.-]*")
_PYTHON = re.compile(r"python[\d.]*")
_ONE_JOB = (
    *("pytest", "unittest", "mypy", "pyright", "flake8", "pylint", "black", "isort"),
    *("jest", "vitest", "mocha", "tsc", "eslint", "prettier", "rspec", "rubocop", "phpunit", "ctest"),
    *("ls", "cat", "head", "tail", "wc", "grep", "rg", "diff", "tree", "pwd", "echo", "which", "mkdir"),
)
_NODE_JOBS = ("test", "build", "lint", "typecheck", "install", "ci", "add", "ls", "list", "outdated", "audit", "why")
_PYTHON_JOBS = ("test", "build", "check", "install", "add", "sync", "lock", "list", "show", "freeze", "tree")
# Not those whose arguments decide the job: `git clean -n` is not `git clean -fdx`, nor `make test` `make test deploy`.
_SUBCOMMANDS = {
    "git": ("status", "diff", "log", "show", "blame", "grep", "ls-files", "ls-tree", "rev-parse", "describe"),
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), _NODE_JOBS),
    **dict.fromkeys(("uv", "poetry", "pdm", "hatch", "pip"), _PYTHON_JOBS),
    **dict.fromkeys(("go", "cargo", "dotnet", "swift"), ("test", "build", "check", "clippy", "vet", "fmt", "format")),
    "ruff": ("check", "format"),
    "mix": ("test", "compile", "format"),
}
_RUN_A_COMMAND = ("uv run", "poetry run", "pdm run", "pnpm exec", "npm exec", "yarn exec", "bundle exec", "hatch run")
_RUN_A_SCRIPT = ("npm run", "pnpm run", "yarn run", "bun run", "uv pip")
# Options with which a job runs another program, or writes over or clears a path that it is given.
_OTHER_JOB = re.compile(
    r"--?(?:pre|hostname-bin|exec|toolexec|vettool|script-shell|node-options|call|config|basetemp|output|o|O.*|open.*)"
    r"(?:=.*)?"
)


@dataclass(frozen=True)
class Prefix:
    """The first words of a command; with `is_whole`, all of them. They keep their quotes: `rm '*'` is not `rm *`."""

    words: tuple[str, ...]
    is_whole: bool

    def covers(self, command: str) -> bool:
        words = _words(command)
        if self.is_whole:
            return words == self.words
        return words[: len(self.words)] == self.words and not _names_another_job(words)

    def __str__(self) -> str:
        return "this exact command" if self.is_whole else f"commands that start with `{' '.join(self.words)}`"


def prefix_of(command: str) -> Prefix | None:
    """None for a compound command. A program that we do not know may run its arguments, so it is taken whole."""
    words = _words(command)
    if not words:
        return None
    length = 0 if _names_another_job(words) else _job_length(words)
    return Prefix(words[:length], is_whole=False) if length else Prefix(words, is_whole=True)


def _words(command: str) -> tuple[str, ...]:
    return tuple(re.findall(_WORD, command, re.ASCII)) if _SIMPLE_COMMAND.fullmatch(command) else ()


def _names_another_job(words: Sequence[str]) -> bool:
    return any(map(_OTHER_JOB.fullmatch, shlex.split(" ".join(words))))


def _job_length(words: Sequence[str]) -> int:
    """How many words say which job this is, as `git status` or `uv run pytest` do. 0 if that is not known."""
    program = words[0].rpartition("/")[2]
    if "=" in words[0]:  # it sets a variable, and the program comes later
        return 0
    if program in _ONE_JOB:
        return 1
    if len(words) > 2:
        start = f"{program} {words[1]}"
        if start in _RUN_A_COMMAND or (_PYTHON.fullmatch(program) and words[1] == "-m"):
            inner = _job_length(words[2:8])
            return inner and 2 + inner
        if start in _RUN_A_SCRIPT:
            return 3 if _NAME.fullmatch(words[2]) else 0
    return 2 if len(words) > 1 and words[1] in _SUBCOMMANDS.get(program, ()) else 0
