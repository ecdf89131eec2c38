"""Messages that arrive while a run is under way."""

import threading

from fabrica.core.errors import InputError
from fabrica.core.messages import Message, TextMessage


class Inbox:
    """Steers a run. What you send reaches the model at the next step, after the calls that are running.

        inbox = Inbox()
        running = asyncio.create_task(agent.run("Tidy the docs.", inbox=inbox))
        inbox.send("Leave the changelog alone.")
        result = await running

    A `steering` event says that a message was delivered. A run does not end with an answer while one waits. Any thread
    may send.
    """

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._notes: dict[str, TextMessage] = {}
        self._lock = threading.Lock()

    def send(self, message: str | Message) -> None:
        """Add a message from the user."""
        if not isinstance(message, str | Message):
            raise InputError("An inbox takes text, a TextMessage, an ImageMessage or a FileMessage.")
        with self._lock:
            self._messages.append(TextMessage(message) if isinstance(message, str) else message)

    def note(self, topic: str, text: str) -> None:
        """Tell the model a standing fact, such as the date, unless that is the last thing it was told on this topic.

        A note is a new message, so the prompt cache holds, which it does not after a change of instructions. The
        latest note on each topic outlasts a compaction. Empty text withdraws what was said on the topic.
        """
        with self._lock:
            self._notes[topic] = note_on(topic, text)

    def take(self) -> list[Message]:
        """Remove and return the messages that have not been delivered, for example after you stopped the run."""
        with self._lock:
            messages = self._messages
            self._messages = []
        return messages

    def remove(self, message: Message) -> bool:
        """Take one message out. False if it has been taken already."""
        with self._lock:
            is_waiting = message in self._messages
            if is_waiting:
                self._messages.remove(message)
        return is_waiting

    @property
    def messages(self) -> list[Message]:
        """Those that wait, the oldest first."""
        with self._lock:
            return list(self._messages)

    @property
    def notes(self) -> list[TextMessage]:
        """The latest note on each topic."""
        with self._lock:
            return list(self._notes.values())


def note_on(topic: str, text: str) -> TextMessage:
    return TextMessage(f"[{topic}]\n{text or 'What was said on this no longer holds.'}", "developer")


def topic_of(item: object) -> str | None:
    """None if the item is not a note."""
    if not isinstance(item, TextMessage) or item.role != "developer" or not item.text.startswith("["):
        return None
    heading = item.text.partition("\n")[0]
    return heading[1:-1] if heading.endswith("]") else None
