"""What the menu below the prompt offers: commands, `@` paths, or the options of a question."""

import re
from collections.abc import Callable, Iterator, Sequence

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from fabrica.app.conversation import Conversation
from fabrica.core.text import printable

_OPEN_MENTION = re.compile(r'(?<![^\s(])@("[^"\n]*|[^\s"]*)\Z')
_MAX_MENTION_CHARS = 500
_EXIT = {"/exit": "Leave."}


class Completions(Completer):
    def __init__(self, conversation: Callable[[], Conversation]) -> None:
        self.options: Sequence[str] | None = None  # while a question is being answered
        self._conversation = conversation

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        yield from self.at(document)

    def at(self, document: Document) -> list[Completion]:
        typed = document.text_before_cursor
        if self.options is not None:
            return [Completion(each, -len(typed)) for each in self.options if typed.casefold() in each.casefold()]
        if mention := _OPEN_MENTION.search(typed[-_MAX_MENTION_CHARS:]):
            paths = map(printable, self._conversation().mentions.completions(mention[1].lstrip('"')))
            return [Completion(_as_typed(path), -len(mention[1]), path) for path in paths]
        effects = {name: command.effect for name, command in self._conversation().commands.items()} | _EXIT
        names = [name for name in effects if typed and name.startswith(typed)]
        return [Completion(f"{name} ", -len(typed), name, printable(effects[name])) for name in names]


def _as_typed(path: str) -> str:
    """A folder stays open, so that completion can go on inside it."""
    quote = '"' if " " in path else ""
    return quote + path if path.endswith("/") else f"{quote}{path}{quote} "
