"""What the keys do. Line editing, history and search are prompt_toolkit's own."""

import re
from typing import Protocol

from prompt_toolkit.filters import is_searching
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyBindingsBase, KeyPressEvent
from prompt_toolkit.keys import Keys

from fabrica.cli.chat.prompt import Prompt

KEYS = {
    "!COMMAND": "Run a command yourself. The model sees its output.",
    "@PATH": "In a message: attach that file of the workspace.",
    "Enter": "Send. During a turn, the model gets it at its next step.",
    "Tab": "Complete. During a turn, queue the message for afterwards.",
    "Esc": "Stop the turn. What was not delivered returns to the prompt.",
    "Shift-Tab": "Switch to the next mode.",
    "Shift-Enter": "Start a new line. So do Alt-Enter, Ctrl-J, and \\ before Enter.",
    "Up, Ctrl-R": "Recall or search earlier prompts.",
    "Ctrl-G": "Write the message in $VISUAL or $EDITOR.",
    "Ctrl-C": "Drop what is typed, or else stop the turn.",
    "Ctrl-D, /exit": "Leave.",
}
# Enter with a modifier: from Konsole; from kitty, foot, WezTerm and iTerm2; from xterm, tmux and Ghostty.
_MODIFIED_ENTER = re.compile(r"\x1b(OM|\[13;\d+(:\d)?u|\[27;\d+;13~|\[13;\d+~)")
_SEQUENCE_END = re.compile(r"[@-~]")


class Listener(Protocol):
    prompt: Prompt

    def submit(self, line: str, *, for_later: bool = False) -> None: ...
    def stop(self) -> bool: ...
    def next_mode(self) -> None: ...


def key_bindings(chat: Listener) -> KeyBindingsBase:
    keys = KeyBindings()

    @keys.add("enter")
    def enter(event: KeyPressEvent) -> None:
        prompt = chat.prompt
        buffer = prompt.buffer
        chosen = buffer.complete_state and buffer.complete_state.current_completion
        if _MODIFIED_ENTER.fullmatch(event.data) or (prompt.answer and event.key_processor.input_queue):
            buffer.insert_text("\n")  # a line end with more behind it is part of pasted text, and answers nothing
        elif buffer.document.char_before_cursor == "\\" and buffer.document.is_cursor_at_the_end:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif prompt.answer and not prompt.answer.done():
            prompt.answer.set_result(buffer.text)
            buffer.reset()
        elif chosen and not buffer.text.startswith("/"):
            buffer.complete_state = None
        elif buffer.text.strip():
            if re.fullmatch(r"/[\w-]+", buffer.text) and len(only := prompt.completions.at(buffer.document)) == 1:
                buffer.apply_completion(only[0])
            chat.submit(prompt.take())

    @keys.add("tab")
    def tab(event: KeyPressEvent) -> None:
        prompt = chat.prompt
        buffer = prompt.buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif completions := prompt.completions.at(buffer.document):
            buffer.apply_completion(completions[0])
        elif chat.prompt.is_busy and buffer.text.strip():
            chat.submit(prompt.take(), for_later=True)

    @keys.add(Keys.BracketedPaste)
    def paste(event: KeyPressEvent) -> None:
        prompt = chat.prompt
        if prompt.answer and prompt.is_approving and not prompt.buffer.text and not prompt.answer.done():
            prompt.answer.set_result(None)  # pasted text is a message, whatever it says
            prompt.answer = None
        prompt.buffer.insert_text(event.data.replace("\r\n", "\n").replace("\r", "\n"))

    @keys.add("escape", "[", eager=True)
    @keys.add("escape", "O", eager=True)
    def unknown_sequence(event: KeyPressEvent) -> None:
        """Take the whole sequence, so that none of it is typed."""
        rest = ""
        pending = event.key_processor.input_queue
        while pending and not _SEQUENCE_END.search(rest):
            rest += pending.popleft().data
        if _MODIFIED_ENTER.fullmatch(f"\x1b{event.data}{rest}"):
            event.current_buffer.insert_text("\n")

    @keys.add("escape")
    @keys.add("escape", "escape")
    def escape(event: KeyPressEvent) -> None:
        event.current_buffer.cancel_completion()
        chat.stop()

    @keys.add("c-c")
    @keys.add("<sigint>")
    def interrupt(event: KeyPressEvent) -> None:
        if not chat.prompt.take() and not chat.stop():
            print("Ctrl-D or /exit leaves the chat.")

    @keys.add("c-d")
    def leave(event: KeyPressEvent) -> None:
        if event.current_buffer.text:
            event.current_buffer.delete()
        elif not chat.prompt.is_busy:
            chat.submit("/exit")

    keys.add("c-j")(_new_line)
    keys.add("escape", "enter")(_new_line)
    keys.add("s-tab")(lambda _: chat.next_mode())
    keys.add("c-o")(lambda _: chat.prompt.set_aside())
    keys.add("c-g")(_open_editor)
    keys.add("c-z")(lambda event: event.app.suspend_to_background())
    return ConditionalKeyBindings(keys, ~is_searching)


def _new_line(event: KeyPressEvent) -> None:
    event.current_buffer.insert_text("\n")


def _open_editor(event: KeyPressEvent) -> None:
    event.current_buffer.open_in_editor()
