"""One fact from the head of a GGUF file. The `gguf` package takes seconds, as it decodes the whole vocabulary."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

from fabrica.core.errors import InputError

_SIZES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}  # by type
_STRING, _ARRAY = 8, 9
_MAX_KEY_BYTES = 65_535
_MAX_ENTRIES = 4_000_000  # keys, or strings in a list; the largest vocabularies have a tenth of this


def trained_window(path: Path) -> int:
    """The number of tokens that the model was trained to hold."""
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF" and _number(file, "<I") in (2, 3):
                file.seek(8, os.SEEK_CUR)  # the number of tensors
                for _ in range(_count(file, _MAX_ENTRIES)):
                    key, kind = file.read(_count(file, _MAX_KEY_BYTES)), _number(file, "<I")
                    if key.endswith(b".context_length") and (window := _number(file, "<I")):
                        return window
                    _skip(file, kind)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.", code="invalid_model") from None
    except (struct.error, KeyError, ValueError, OverflowError, OSError):
        pass
    raise InputError(f"{path} is not a language model in GGUF form, or is damaged.", code="invalid_model")


def _skip(file: BinaryIO, kind: int) -> None:
    count = 1
    if kind == _ARRAY:
        kind, count = _number(file, "<I"), _count(file, _MAX_ENTRIES)
    if kind != _STRING:
        file.seek(_SIZES[kind] * count, os.SEEK_CUR)
        return
    for _ in range(count):
        file.seek(_number(file, "<Q"), os.SEEK_CUR)


def _count(file: BinaryIO, limit: int) -> int:
    if (count := _number(file, "<Q")) > limit:
        raise ValueError
    return count


def _number(file: BinaryIO, form: str) -> int:
    return int(struct.unpack(form, file.read(struct.calcsize(form)))[0])
