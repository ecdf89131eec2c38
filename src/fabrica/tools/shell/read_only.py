"""Whether a command line plainly only reads, so that it needs no question. In doubt, it does not.

Such a command runs with the workspace read-only. So a wrong yes makes it fail, and changes nothing.
"""

import re
import shlex
from collections.abc import Sequence

# Bash only splits, unquotes and globs these words. Nothing in them is substituted.
# The groups are atomic, since Python before 3.11.5 gets a possessive group wrong.
_WORD = r"""(?>(?:[\w@%+=:,./^~*?\[\]-]|\\[^\n]|'[^']*+'|"(?>(?:[^"$`\\]|\\[^\n]|\$(?="))*)")+)"""
_QUIET = r"(?:2>&1|[12&]?>[ ]?/dev/null)(?![^\s|&;])"
_TOKEN = re.compile(rf"[ \t]*+(?:(?P<quiet>{_QUIET})|(?P<word>{_WORD})|&&|\|\||[|;\n])")
_READERS = (
    *("ls", "cat", "head", "tail", "wc", "nl", "tac", "cut", "tr", "paste", "column", "fold", "rev", "comm", "cmp"),
    *("grep", "egrep", "fgrep", "diff", "jq", "stat", "du", "df", "od", "hexdump", "strings", "md5sum", "sha256sum"),
    *("cd", "pwd", "echo", "true", "false", "which", "type", "basename", "dirname", "realpath", "readlink", "seq"),
    *("uname", "whoami", "id", "nproc"),
)
# Programs that read unless an argument matches: one with which they write a file, or run another program.
_READERS_UNLESS = {
    "rg": r"--pre(=.*)?|--hostname-bin.*",
    "find": r"-(exec|ok)(dir)?|-delete|-fprint.*|-fls",
    "fd": r"--exec.*|-[A-Za-z]*[xX].*",
    "sort": r"--(o|co).*|-[A-Za-z]*o.*",
    "tree": r"-[A-Za-z]*[oR].*",
    "file": r"--co.*|-[A-Za-z]*C.*",
    "uniq": r"[^-].*|--?",  # its second file is written
}
_GIT_READERS = (
    *("status", "diff", "log", "show", "blame", "grep", "shortlog", "describe", "ls-files", "ls-tree", "cat-file"),
    *("rev-parse", "rev-list", "merge-base", "show-ref", "for-each-ref", "check-ignore", "name-rev", "diff-tree"),
)
_GIT_LISTS = re.compile(  # subcommands that can also write
    r"(branch|tag|remote)( (-[arv]+|--all|--list|--show-current|--merged|--no-merged))*|(stash|worktree) list|reflog"
)
_GIT_OTHER_JOB = re.compile(r"--(ou|op|ext).*|-[A-Za-z]*O.*")
_SED_ADDRESS = r"(?:\d+|\$|/[^/\\\[\n]*/)"
_SED_PRINT = re.compile(rf"(?:{_SED_ADDRESS}(?:,\+?{_SED_ADDRESS})?[pq](?:; ?|\Z))+")


def is_read_only(line: str) -> bool:
    """True for a pipeline or a list of programs that are known only to read, such as `git log | head`."""
    commands: list[list[str]] = [[]]
    line = line.strip(" \t\n")
    position = 0
    while position < len(line):
        token = _TOKEN.match(line, position)
        if not token:
            return False
        if token["word"]:
            commands[-1] += shlex.split(token["word"])
        elif not token["quiet"]:
            commands.append([])
        position = token.end()
    return any(commands) and all(_only_reads(words[0], words[1:]) for words in commands if words)


def _only_reads(program: str, arguments: Sequence[str]) -> bool:
    if program in _READERS_UNLESS:
        return not any(re.fullmatch(_READERS_UNLESS[program], each, re.DOTALL) for each in arguments)
    if program == "git":
        return _git_only_reads(list(arguments))
    if program == "sed":
        options = [each for each in arguments if each.startswith("-")]
        scripts = [each for each in arguments if not each.startswith("-")]
        return options == ["-n"] and bool(scripts and _SED_PRINT.fullmatch(scripts[0]))
    return program in _READERS


def _git_only_reads(arguments: list[str]) -> bool:
    while arguments and arguments[0] in ("--no-pager", "-C"):
        del arguments[: 2 if arguments[0] == "-C" else 1]
    if _GIT_LISTS.fullmatch(" ".join(arguments)):
        return True
    return bool(arguments) and arguments[0] in _GIT_READERS and not any(map(_GIT_OTHER_JOB.match, arguments))
