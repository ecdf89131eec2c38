"""TOML as Codex reads it."""

import tomllib
from typing import Any

from fabrica.core.errors import InputError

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
    return parse_toml(_decode(_read_bytes(path), path), path)


# `system.files` is slow to import, so it is asked only about unusual text.
def _read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES:,} bytes. Make it smaller.")
            return data
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _decode(data: bytes, name: str) -> str:
    if data.isascii() and b"\r" not in data and b"\0" not in data:
        return data.decode()

    from fabrica.system.files import decode_text

    return decode_text(data, name)
