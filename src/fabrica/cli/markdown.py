"""Markdown drawn on the terminal while it is still being written."""

from typing import Self

from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from fabrica.core.text import printable


class LiveMarkdown:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._console = Console()
        self._live = Live(console=self._console, get_renderable=self._draw, transient=True, refresh_per_second=12)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        final = self._draw() if self._pieces else None
        self.discard()
        self._live.stop()
        if final:
            self._console.print(final)

    def add(self, text: str) -> None:
        self._pieces.append(text)

    def discard(self) -> None:
        self._pieces = []

    def _draw(self) -> Markdown:
        return Markdown(printable("".join(self._pieces)), hyperlinks=False)
