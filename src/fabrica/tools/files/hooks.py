"""The files of a project that Git or a hook manager runs, outside any sandbox, when the user next commits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fabrica.system.paths import names_in, project_folders
from fabrica.system.process import child_environment, run_process, search_path

_GIT_SECONDS = 10
_MAX_HOOK_BYTES = 2**16
_COMMON_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit", "pre-push", "post-checkout")
# By a word that the manager's installed hooks hold: the files and folders that tell it what to run.
_MANAGERS = {
    "husky.sh": (".huskyrc", ".huskyrc.json", ".huskyrc.js", "husky.config.js"),
    "pre_commit": (".pre-commit-config.yaml",),
    "prek": ("prek.toml", ".pre-commit-config.yaml", ".pre-commit-config.yml"),
    "lefthook": (
        *("lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", ".lefthook.yml", ".lefthook.yaml"),
        *("lefthook-local.yml", ".lefthook-local.yml", ".lefthook", ".lefthook-local"),
    ),
    "lint-staged": (
        *(".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.yaml", ".lintstagedrc.yml", ".lintstagedrc.js"),
        *(".lintstagedrc.mjs", ".lintstagedrc.cjs", "lint-staged.config.js", "lint-staged.config.mjs"),
        "lint-staged.config.cjs",
    ),
    "overcommit": (".overcommit.yml", ".git-hooks"),
    "captainhook": ("captainhook.json",),
    "grumphp": ("grumphp.yml", "grumphp.yml.dist"),
    "hk run": ("hk.pkl",),
}
HOOK_NAMES = frozenset({".husky", ".githooks", *(name for names in _MANAGERS.values() for name in names)})


def hook_paths(root: Path) -> list[Path]:
    """The files and folders inside `root` that decide what runs at a commit, with links resolved.

    They are the folder in `core.hooksPath`, what hooks link to, files that Git's configuration includes or runs, and
    the settings of hook managers. A path that does not exist is listed if creating it would be enough to have it run.
    """
    top = project_folders(root)[-1]
    settings = _git_settings(top)
    folders = [top / ".husky", top / ".git/hooks", *_git_hooks_folder(top)]
    named = [folder / name for folder in folders for name in names_in(folder) if "." not in name]
    hooks = [path for path in named if not os.path.isdir(path)]
    found = [*folders, *hooks, *_named_by(settings, top)]
    found += [folder / name for folder in folders if root.is_relative_to(folder) for name in _COMMON_HOOKS]
    found += [folder / name for folder in {top, root} for name in HOOK_NAMES if os.path.lexists(folder / name)]
    scripts = "".join(map(_text_of, hooks))
    found += [top / name for word, names in _MANAGERS.items() if word in scripts for name in names]
    real = {Path(os.path.realpath(path)) for path in found}
    inside = {path for path in real if root in path.parents and ".git" not in path.relative_to(root).parts}
    return sorted(path for path in inside if inside.isdisjoint(path.parents))


def _git_hooks_folder(top: Path) -> list[Path]:
    """Git itself is asked, since `core.hooksPath` can come from any file of its configuration."""
    answer = _git(top, "rev-parse", "--git-path", "hooks").removesuffix("\n")
    return [Path(os.path.realpath(top / answer))] if answer else []


def _git_settings(top: Path) -> Iterator[tuple[Path, str, str]]:
    """Each setting's file, key and value."""
    fields = _git(top, "config", "--list", "--show-origin", "-z").split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        yield top / origin.removeprefix("file:"), key, value


def _named_by(settings: Iterator[tuple[Path, str, str]], top: Path) -> Iterator[Path]:
    for file, key, value in settings:
        if key.startswith("include") and key.endswith(".path"):
            yield file.parent / os.path.expanduser(value)
        elif key.endswith((".fsmonitor", ".clean", ".smudge", ".process", ".textconv", ".driver", ".command")):
            programs = [top / word.strip("\"'") for word in value.split()]
            yield from filter(os.path.isfile, programs)


def _git(top: Path, *arguments: str) -> str:
    """These commands read the configuration, and run nothing that it names."""
    if not os.path.lexists(top / ".git"):
        return ""
    command = ["git", "-c", "safe.directory=*", *arguments]
    try:
        result = run_process(command, cwd=top, env=child_environment(PATH=search_path()), timeout=_GIT_SECONDS)
    except OSError:  # without Git, no hook runs
        return ""
    return os.fsdecode(result.stdout)


def _text_of(hook: Path) -> str:
    with suppress(OSError):
        if hook.is_file():
            with hook.open(errors="replace") as file:
                return file.read(_MAX_HOOK_BYTES)
    return ""
