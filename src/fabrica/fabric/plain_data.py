"""What `AgenticData` stands on when vendor-fabric is not installed: the value, and no providers."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NoReturn, Self

from fabrica.core.errors import MissingExtraError
from fabrica.system.extras import install_command


class PlainData:
    def __init__(self, value: Any = None, *, fabric: Any = None, logger: Any = None, **_: Any) -> None:
        self.fabric, self.logging = fabric, logger
        self.cast(value)

    def cast(self, value: Any) -> Self:
        self.value: Any = value.copy() if isinstance(value, dict | list | set) else value
        return self

    def as_builtin(self) -> Any:
        return deepcopy(self.value)

    def capabilities(self, provider_id: str | None = None, *, include_unavailable: bool = True) -> list[Any]:
        return []

    def open(self, provider_id: str, *, strict: bool = True, **_: Any) -> Self:
        return self.provider_info(provider_id) if strict else self

    def call(self, operation: str, provider_id: str | None = None, *arguments: Any, **keywords: Any) -> NoReturn:
        self.provider_info(provider_id or operation)

    def provider_info(self, provider_id: str) -> NoReturn:
        raise MissingExtraError(f"{provider_id} needs the `vendor` extra. Run: {install_command('vendor')}")

    def __len__(self) -> int:
        return len(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __iter__(self) -> Iterator[Any]:
        yield from self.value

    def __contains__(self, item: object) -> bool:
        return item in self.value

    def __getitem__(self, key: Any) -> Any:
        return self.value[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.value[key] = value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value!r})"
