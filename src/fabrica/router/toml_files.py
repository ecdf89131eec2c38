"""TOML as Codex reads it."""

import tomllib
from typing import Any

from fabrica.core.errors import InputError
from fabrica.system.files import read_text

MAX_FILE_BYTES = 4 * 2**20


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        complaint = str(error)

    import tomlkit.exceptions  # tomlkit knows TOML 1.1, as Codex does

    try:
        return tomlkit.parse(text.replace("\r\n", "\n")).unwrap()
    except tomlkit.exceptions.UnexpectedCharError as error:  # tomllib may have stopped earlier, at valid TOML 1.1
        complaint = str(error)
    except Exception:  # on broken text it raises more than its own errors
        pass
    raise InputError(f"{name} is not valid TOML: {complaint}. Correct it there.")


def read_toml(path: str) -> dict[str, Any]:
    return parse_toml(read_text(path, max_bytes=MAX_FILE_BYTES), path)
