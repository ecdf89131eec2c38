"""Where the user types: line editing, history, completion, and the status line."""

import re
from collections.abc import Callable, Iterable, Iterator

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import is_searching
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.shortcuts import CompleteStyle
from prompt_toolkit.styles import Style

from fabrica.core.text import printable

KEYS = {
    "/exit": "Leave.",
    "!COMMAND": "Run a command yourself. The model sees its output.",
    "@PATH": "In a message: attach that file of the workspace.",
    "Enter": "Send.",
    "Alt-Enter, Ctrl-J": "Start a new line. So does \\ before Enter.",
    "Tab": "Complete a command or an @path.",
    "Up, Ctrl-R": "Recall or search earlier prompts.",
    "Esc, Ctrl-C": "Stop the turn. Ctrl-C also drops what is typed.",
    "Ctrl-D": "Leave.",
}
_OPEN_MENTION = re.compile(r'(?<![^\s(])@("[^"\n]*|[^\s"]*)\Z')
_STYLE = Style.from_dict({"prompt": "bold ansicyan", "bottom-toolbar": "noreverse ansibrightblack"})


def line_editor(
    commands: Iterable[str], paths: Callable[[str], list[str]], history: Iterable[str], status: Callable[[], str]
) -> PromptSession[str]:
    """`paths` gives the completions of what is typed after an `@`."""
    return PromptSession(
        [("class:prompt", "› ")],
        multiline=True,
        prompt_continuation="  ",
        history=InMemoryHistory(list(history)),
        completer=_Completer(commands, paths),
        complete_style=CompleteStyle.READLINE_LIKE,  # a menu would hold empty lines open below the prompt
        key_bindings=_keys(),
        bottom_toolbar=lambda: printable(status()),
        style=_STYLE,
        enable_suspend=True,
    )


class _Completer(Completer):
    def __init__(self, commands: Iterable[str], paths: Callable[[str], list[str]]) -> None:
        self._commands = list(commands)
        self._paths = paths

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if mention := _OPEN_MENTION.search(typed):
            for path in self._paths(mention[1].lstrip('"')):
                yield Completion(_quoted(printable(path)), -len(mention[1]))
        elif typed:
            yield from (Completion(name, -len(typed)) for name in self._commands if name.startswith(typed))


def _quoted(path: str) -> str:
    """A folder's quotation stays open, so that completion can go on inside it."""
    if " " not in path:
        return path
    return f'"{path}' if path.endswith("/") else f'"{path}"'


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.char_before_cursor == "\\" and buffer.document.is_cursor_at_the_end:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif buffer.text.strip():
            buffer.validate_and_handle()

    @keys.add("escape", "enter", filter=~is_searching)
    @keys.add("c-j", filter=~is_searching)
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    @keys.add("c-c", filter=~is_searching)
    @keys.add("<sigint>")
    def drop(event: KeyPressEvent) -> None:
        event.current_buffer.append_to_history()  # Up brings it back
        event.app.exit(result="", style="class:aborting")

    return keys
