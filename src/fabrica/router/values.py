"""Frozen values for the hook's path, where importing `dataclasses` would cost more than all the rest."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(frozen_default=True)
class Value:
    """Annotate the fields as in a dataclass. Values compare, hash and print by their fields."""

    def __init__(self, *positional: object, **named: object) -> None:
        kind, fields = type(self), list(type(self).__annotations__)
        given = dict(zip(fields, positional, strict=False), **named)
        values = {name: getattr(kind, name) for name in fields if hasattr(kind, name)} | given
        if len(given) != len(positional) + len(named) or values.keys() != set(fields):
            raise TypeError(f"{kind.__name__} takes {', '.join(fields)}")
        vars(self).update((name, values[name]) for name in fields)
        self._check()

    def _check(self) -> None:
        """Raise if the fields make no sense."""

    def __setattr__(self, name: str, value: object = None) -> None:
        raise AttributeError(f"{type(self).__name__} is frozen")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


def shown(value: object) -> str:
    """A value from outside, short and harmless enough for a message."""
    text = repr(value[:200] if isinstance(value, str) else value)
    return text if len(text) <= 80 else f"{text[:79]}…"
